"""Routes as public apps write them: their bodies, cookies, resume URLs, redirects and TLS."""

import asyncio
import json
import socket
import ssl
import uuid

import aiohttp
import pytest
from aiohttp import web

from rxaisdk import ChatConnectionError, ChatController, ChatRequest, Reconnect, Retry
from rxaisdk.protocol.wire.error_text import without_address
from rxaisdk.transports import HttpChatTransport, WebSocketChatTransport

from ..support.sockets import RawServer, response, send_reply, serving, socket_route, tls
from ..support.streams import HEADERS, reply, sse, texts

NO_CONTENT = b"HTTP/1.1 204 No Content\r\n\r\n"


async def test_a_route_with_ai_chatbots_rules():
    history, sessions = {}, ["first/+=="]

    async def route(request):
        if request.headers.get("cookie") != f"authjs.session-token={sessions[-1]}":
            return web.json_response({"code": "unauthorized:chat"}, status=401)
        body = await request.json()
        try:
            uuid.UUID(body["id"]), uuid.UUID(body["message"]["id"])
            assert body.keys() == {"id", "message", "selectedChatModel", "selectedVisibilityType"}
        except (ValueError, KeyError, AssertionError):
            return web.json_response({"code": "bad_request:api"}, status=400)
        said = history.setdefault(body["id"], [])
        said.append(body["message"]["parts"][0]["text"])
        sessions.append(f"rolled/{len(said)}==")
        cookie = f"authjs.session-token={sessions[-1]}; Path=/; HttpOnly; Secure; SameSite=Lax"
        return web.Response(
            body=sse(*reply("+".join(said))), headers=HEADERS | {"set-cookie": cookie}
        )

    def body(request):
        fields = {"selectedChatModel": "chat-model", "selectedVisibilityType": "private"}
        return {"id": request.conversation_id, "message": request.messages[-1], **fields}

    async with serving([web.post("/api/chat", route)]) as origin:
        url, cookies = f"{origin}/api/chat", {"authjs.session-token": sessions[0]}
        for options, status in ({"body": body}, 401), ({"cookies": cookies}, 400):
            refused = await ChatController(HttpChatTransport(url, **options)).send_text("a")
            assert refused.error.status_code == status
        chat = ChatController(HttpChatTransport(url, body=body, cookies=cookies))
        await chat.send_text("a")
        assert texts((await chat.send_text("b")).raise_for_error()) == ["a", "a", "b", "a+b"]


async def test_a_route_that_resumes_by_a_run_id_and_a_start_index():
    chunks, asked = reply(*"abcdef"), []

    async def four_chunks(request, start, headers):
        answer = web.StreamResponse(headers=HEADERS | headers)
        await answer.prepare(request)
        await answer.write(sse(*chunks[start : start + 4]))
        if start + 4 < len(chunks):
            request.transport.close()
        return answer

    async def start(request):
        return await four_chunks(request, 0, {"X-Workflow-Run-Id": "run-7"})

    async def resume(request):
        asked.append(request.path_qs)
        return await four_chunks(request, int(request.query["startIndex"]), {})

    def resume_url(request):
        if run := request.response_headers.get("x-workflow-run-id"):
            return f"/api/chat/{run}/stream?startIndex={request.events_received}"

    routes = [web.post("/api/chat", start), web.get("/api/chat/run-7/stream", resume)]
    async with serving(routes) as origin:
        transport = HttpChatTransport(f"{origin}/api/chat", resume_url=resume_url)
        chat = ChatController(transport, reconnect=Reconnect(delay=0))
        assert (await chat.resume_stream()).raise_for_error().messages == ()
        assert texts((await chat.send_text("Hi")).raise_for_error()) == ["Hi", "abcdef"]
    assert asked == [f"/api/chat/run-7/stream?startIndex={index}" for index in (4, 8)]


@pytest.mark.parametrize("body", [{"model": "a", "n": 1}, lambda: {"model": "a", "n": 1}])
async def test_fields_are_merged_in_under_those_of_the_send(body):
    async with RawServer.answering() as server:
        chat = ChatController(HttpChatTransport(server.url, body=body), id="chat")
        await chat.send_text("Hi", extra_body={"n": 2})
    sent = json.loads(server.requests[0].body)
    assert (sent["model"], sent["n"], sent["id"], len(sent["messages"])) == ("a", 2, "chat", 1)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"body": {"id": "mine"}}, "the chat sets 'id'"),
        ({"body": '{"a": 1}'}, "mapping or a function"),
        ({"cookies": "a=b"}, "must be a mapping"),
        ({"cookies": {"a": "b; admin=1"}}, "cookie 'a'"),
        ({"resume_url": "/stream"}, "must be a function"),
        ({"ssl": "ca.pem"}, "SSLContext"),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_once(options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        HttpChatTransport("http://127.0.0.1/", **options)


async def test_the_jar_keeps_cookies_as_a_browser_does():
    def setting(cookie, status=200, **headers):
        return response(None, status, HEADERS | headers | {"set-cookie": cookie})

    answers = [
        setting('given="a b"; Domain=localhost'),
        setting("elsewhere=1; Path=/other"),
        setting('hop={"a":1}; Path=/', 307, location="/api/chat"),
        setting("hop=; Path=/; Max-Age=0"),
    ]
    async with RawServer.answering(*answers) as server:
        url = server.origin.replace("127.0.0.1", "localhost") + "/api/chat"
        transport = HttpChatTransport(url, cookies={"given": "x=="}, headers={"Cookie": "own=1"})
        for _ in range(4):
            (await ChatController(transport).send_text("Hi")).raise_for_error()
    known = 'own=1; given="a b"'
    assert [request.headers["cookie"] for request in server.requests] == [
        "own=1; given=x==",
        known,
        known,
        known + '; hop={"a":1}',
        known,
    ]


@pytest.mark.parametrize(
    ("attributes", "is_kept"),
    [
        ("Max-Age=3600.0; Path=/", True),
        ("Max-Age; Max-Age=; Expires=soon; Expires=Thu, 01 Foo 1970 00:00:00 GMT", True),
        ("Path=", True),
        ("Path=api", True),
        ("Path=/other; Path", True),
        ("Version=1; Port=1; Domain; SameSite", True),
        ("Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", True),
        ("Max-Age=1.5; Expires=Thu, 01 Jan 1970 00:00:00 GMT", False),
        ("Max-Age=60; Max-Age=0", False),
    ],
)
@pytest.mark.parametrize("old", [{"login": "old"}, {}])
async def test_an_attribute_that_cannot_be_read_is_ignored_alone(attributes, is_kept, old):
    lines = ["other=1; Max-Age=0" if old else "login=old", f"login=new; {attributes}"]
    answers = [response(headers=HEADERS | {"set-cookie": line}) for line in lines]
    async with RawServer.answering(*answers) as server:
        chat = ChatController(HttpChatTransport(server.url, cookies=old))
        for question in "123":
            await chat.send_text(question)
    sent = [request.headers.get("cookie") for request in server.requests[1:]]
    assert sent == ["login=old", "login=new" if is_kept else None]


async def test_cookies_of_one_name_all_go_out_until_the_server_sets_that_name():
    lines = ["b=wide; Path=/", "b=narrow; Path=/chat", "a=3"]
    answers = [response(headers=HEADERS | {"set-cookie": line}) for line in lines]
    async with RawServer.answering(*answers) as server:
        options = {"cookies": [("a", "1"), ("a", "2")], "headers": {"cookie": "c=1; c=2"}}
        chat = ChatController(HttpChatTransport(server.url, **options))
        for question in "1234":
            await chat.send_text(question)
    assert [request.headers["cookie"] for request in server.requests[2:]] == [
        "c=1; c=2; a=1; a=2; b=narrow; b=wide",
        "c=1; c=2; b=narrow; b=wide; a=3",
    ]


async def test_an_empty_mapping_starts_a_jar():
    async with RawServer.answering(response(headers=HEADERS | {"set-cookie": "a=b"})) as server:
        chat = ChatController(HttpChatTransport(server.url, cookies={}))
        await chat.send_text("1"), await chat.send_text("2")
    assert [request.headers.get("cookie") for request in server.requests] == [None, "a=b"]


async def test_a_resume_takes_credentials_to_another_origin_only_when_asked():
    async with (
        RawServer.answering(NO_CONTENT) as home,
        RawServer.answering(NO_CONTENT, NO_CONTENT) as other,
        aiohttp.ClientSession(headers={"x-session": "SECRET"}) as session,
    ):
        targets = iter(["runs/1?a=%2F", other.url, (other.url, {"X-Asked": "yes"}), "ftp://a/"])
        transport = HttpChatTransport(
            home.url.replace("//", "//me:SECRET@") + "?key=SECRET",
            headers={"x-key": "SECRET"},
            cookies={"id": "SECRET"},
            session=session,
            resume_url=lambda request: next(targets),
        )
        request = ChatRequest("chat", extra_headers={"x-extra": "SECRET"})
        assert [await transport.reconnect(request) for _ in range(3)] == [None] * 3
        assert "resume_url" in str((await ChatController(transport).resume_stream()).error)
    credentials = {"authorization", "x-key", "cookie", "x-session", "x-extra"}
    assert home.requests[0].target == "/runs/1?a=%2F"
    assert credentials <= home.requests[0].headers.keys()
    assert [credentials & request.headers.keys() for request in other.requests] == [set()] * 2
    assert other.requests[1].headers["x-asked"] == "yes"


async def test_a_signed_url_goes_out_as_given():
    path, query = "/arn%3Aaws%2Fchat%7e", "?sig=a%2Fb%3A%2b+c&flag"
    moved = response(b"", 307, {"location": f"{path}/2{query}"})
    async with RawServer.answering(moved, response(), NO_CONTENT) as server:
        chat = ChatController(HttpChatTransport(server.origin + path + query), id="c")
        await chat.send_text("Hi"), await chat.resume_stream()
        await ChatController(HttpChatTransport(f"{server.origin}/é a?b=é c#d")).send_text("Hi")
    assert [request.target for request in server.requests] == [
        path + query,
        f"{path}/2{query}",
        f"{path}/c/stream{query}",
        "/%C3%A9%20a?b=%C3%A9%20c",
    ]


async def test_headers_are_read_up_to_64_kib_and_never_quoted():
    answers = [response(headers=HEADERS | {"set-cookie": "a=" + "S" * n}) for n in (65000, 66000)]
    async with RawServer.answering(*answers, b"HTTP/1.1 200 OK\r\nSSSS\0SSSS\r\n\r\n") as server:
        chat = ChatController(HttpChatTransport(server.url))
        fine, large, bad = [str((await chat.send_text("Hi")).error) for _ in range(3)]
    assert (fine, "over 64 KiB" in large, "SSS" in large + bad) == ("None", True, False)


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (response(b"No POST here", 405), "HTTP 405 Method Not Allowed: No POST here"),
        (response(b"\n<html>Log in", headers={"content-type": "text/html"}), "HTML"),
        (response(b'{"user":null}', headers={"content-type": "application/json"}), "JSON"),
    ],
    ids=range(3),
)
async def test_a_failure_after_a_redirect_names_the_redirect(answer, named):
    moved = response(b"", 307, {"location": "/login?next=SECRET"})
    async with RawServer.answering(moved, answer) as server:
        error = str((await ChatController(HttpChatTransport(server.url)).send_text("Hi")).error)
    assert named in error
    assert error.endswith(f"(after a 307 redirect to {server.origin}/login)")
    assert without_address(error).endswith("(after a 307 redirect to elsewhere)")


async def test_a_stream_that_is_served_as_html_is_read_after_a_redirect():
    answers = response(b"", 308, {"location": "/"}), response(headers={"content-type": "text/html"})
    async with RawServer.answering(*answers) as server:
        snapshot = await ChatController(HttpChatTransport(server.url)).send_text("Hi")
    assert texts(snapshot.raise_for_error()) == ["Hi", "Fine"]


async def test_a_busy_route_behind_a_redirect_is_retried():
    moved = response(b"", 307, {"location": "/chat/"})
    async with RawServer.answering(moved, response(b"Busy", 503), moved) as server:
        chat = ChatController(HttpChatTransport(server.url), retry=Retry(delay=0))
        assert texts((await chat.send_text("Hi")).raise_for_error()) == ["Hi", "Fine"]
    assert [request.target for request in server.requests] == ["/chat", "/chat/"] * 2


@pytest.mark.parametrize(("kind", "tries"), [(HttpChatTransport, 1), (WebSocketChatTransport, 3)])
async def test_a_cut_is_retried_only_if_it_came_before_the_request(kind, tries):
    async with RawServer.answering(*[b""] * 9) as server:
        attempts = []
        option = "headers" if kind is HttpChatTransport else "handshake_headers"
        transport = kind(server.url, **{option: lambda: attempts.append(1)})
        chat = ChatController(transport, retry=Retry(attempts=2, delay=0))
        assert isinstance((await chat.send_text("Hi")).error, ChatConnectionError)
    assert len(attempts) == tries


both_kinds = pytest.mark.parametrize("kind", [HttpChatTransport, WebSocketChatTransport])


async def hidden_error(transport):
    """The text of a connection error, as a relay would pass it on."""
    error = (await ChatController(transport).send_text("Hi")).error
    assert isinstance(error, ChatConnectionError)
    text = without_address(str(error))
    assert not [word for word in ("127.0.0.1", "localhost", "::1", "/socket") if word in text]
    return text


@both_kinds
async def test_an_own_ca_and_a_client_certificate(kind):
    authority, server, client = tls()
    server.verify_mode = ssl.CERT_REQUIRED

    async def post(request):
        return web.Response(body=sse(*reply("Fine")), headers=HEADERS)

    async with serving([web.post("/socket", post), socket_route(send_reply)], server) as origin:
        url = f"{origin}/socket"
        assert "certificate verify failed: " in await hidden_error(kind(url))
        assert "the server" in await hidden_error(kind(url, ssl=client))
        authority.issue_cert("client").configure_cert(client)
        misnamed = kind(url.replace("127.0.0.1", "localhost"), ssl=client)
        assert "Hostname mismatch" in await hidden_error(misnamed)
        assert texts(await ChatController(kind(url, ssl=client)).send_text("Hi")) == ["Hi", "Fine"]


@both_kinds
@pytest.mark.parametrize(
    ("answer", "named"),
    [(b"", "closed the connection during the TLS handshake"), (NO_CONTENT, "TLS failed: ")],
)
async def test_a_failed_tls_handshake_is_named(kind, answer, named):
    async def handle(reader, writer):
        await reader.read(65536)
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        assert named in await hidden_error(kind(f"https://127.0.0.1:{port}/socket"))


@both_kinds
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_refused_connection_can_be_told_without_its_address(kind, host):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        text = await hidden_error(kind(f"http://{host}:{unused.getsockname()[1]}/socket"))
    assert text == "cannot connect to the server: Connection refused"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("timed out: wss://[::1]:8/a(b)c sent nothing", "timed out: the server sent nothing"),
        ("HTTP 302: a redirect to /in/side (only a", "HTTP 302: a redirect to elsewhere (only a"),
        (
            "Cannot connect to host db.internal:443 ssl:default [failed ('10.0.0.7', 443)]",
            "Cannot connect to the server ssl:default [failed the server]",
        ),
        ("Event 3: a/b is not 1:2", "Event 3: a/b is not 1:2"),
    ],
)
def test_without_address(text, expected):
    assert without_address(text) == expected
