import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import attrs
import pytest
from aiohttp import web

from rxaisdk import (
    ChatConnectionError,
    ChatController,
    ChatProtocolError,
    ChatRequest,
    ChatResponse,
    Reconnect,
    read_message,
)
from rxaisdk import operators as ai
from rxaisdk.relay import Relay, serve
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.browser import chromium
from ..support.relay import chunks, read, redact, relayed, use_chat
from ..support.sockets import RawServer, response, serving
from ..support.streams import (
    FINISH,
    HEADERS,
    START,
    STEP,
    USER,
    Wire,
    delta,
    reply,
    settle,
    sse,
    start,
    text,
    texts,
)

POSTED = {"id": "chat", "messages": [USER]}
APP = "https://app.example"


@asynccontextmanager
async def served(transport=None, **options):
    transport = transport or ScriptedTransport(lambda request: reply("Yes"))
    async with serve(transport, **options) as url, aiohttp.ClientSession() as http:
        yield transport, url, http


def test_a_request_comes_back_from_its_json():
    request = ChatRequest("chat", [USER], "regenerate-message", "m", {"model": {"size": 1}})
    body = request.to_json()
    for form in body, json.dumps(body), json.dumps(body).encode():
        assert ChatRequest.from_json(form) == attrs.evolve(request, is_from_client=True)


def test_the_last_message_alone_is_a_request_that_keeps_its_form():
    request = ChatRequest.from_json({"message": USER, "messageId": None})
    assert (texts(request), request.extra_body) == (["Hi"], {"message": USER})
    assert request.conversation_id != ChatRequest.from_json({"messages": []}).conversation_id


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"\xff{", "not JSON"),
        ("", "not JSON"),
        pytest.param("[" * 100_000, "too deeply", id="deep"),
        ([USER], "JSON object"),
        ({}, "`messages` must be a list"),
        ({"messages": "Hi"}, "`messages` must be a list"),
        ({"message": "Hi"}, "message 1"),
        ({"messages": [USER, {"id": "a", "role": "user"}]}, "message 2: .*`parts`: missing"),
        (POSTED | {"id": 7}, "`id` must be a string"),
        (POSTED | {"messageId": []}, "`messageId` must be a string"),
        (POSTED | {"trigger": ["x"]}, "`trigger` must be"),
    ],
)
async def test_a_bad_body_is_refused_with_its_cause(body, cause):
    with pytest.raises(ChatProtocolError, match=cause) as raised:
        ChatRequest.from_json(body)
    async with served() as (_, url, http):
        got = await http.post(url, data=body if isinstance(body, str | bytes) else json.dumps(body))
        assert (got.status, await got.text()) == (400, str(raised.value))


async def test_a_break_reaches_the_client_which_resumes():
    cut = [START, STEP, *text("a")[:-1], ConnectionResetError()]
    transport = ScriptedTransport(lambda request: cut, resumes=[reply("a", "b")])
    async with serve(transport) as url:
        broken = await ChatController(HttpChatTransport(url)).send_text("Hi")
        assert (type(broken.error), broken.reply.text) == (ChatConnectionError, "a")
        chat = ChatController(HttpChatTransport(url), id="a/b {c}", reconnect=Reconnect())
        assert texts((await chat.send_text("Hi")).raise_for_error()) == ["Hi", "ab"]
        assert (await chat.resume_stream()).error is None
    assert [request.conversation_id for request in transport.resume_requests] == ["a/b {c}"] * 2


async def test_a_body_that_never_waits_leaves_others_their_turn():
    turns, seen = [], []

    async def flood():
        asyncio.get_running_loop().call_soon(turns.append, 1)
        for _ in range(200):
            yield b""
            yield b": more\n\n"
        seen.extend(turns)

    async with served(ScriptedTransport([ChatResponse(200, HEADERS, flood())])) as (_, url, http):
        assert await (await http.post(url, json=POSTED)).read() == b": more\n\n" * 200
    assert seen == [1]


async def test_a_transport_that_raises_is_a_502():
    async with served(ScriptedTransport([])) as (_, url, http):
        assert (await http.post(url, json=POSTED)).status == 502


async def test_no_header_of_the_client_goes_up_and_no_cookie_comes_down():
    extra = {"set-cookie": "a=b", "access-control-allow-origin": "*", "x-run-id": "7"}
    async with RawServer.answering(response(headers=HEADERS | extra)) as server:
        async with served(HttpChatTransport(server.url)) as (_, url, http):
            private = {"cookie": "c=d", "authorization": "Bearer e"}
            got = await http.post(url, json=POSTED | {"model": "small"}, headers=private)
            assert await got.read() == sse(*reply("Fine"))
    assert [name for name in extra if name in got.headers] == ["x-run-id"]
    assert not private.keys() & server.requests[0].headers.keys()
    assert json.loads(server.requests[0].body)["model"] == "small"


async def test_a_client_that_leaves_closes_the_upstream():
    wire, finished = Wire(), asyncio.Queue()
    wire.has_stream = False
    async with served(Relay(wire, on_finish=finished.put)) as (_, url, http):
        got = await http.post(url, json=POSTED)
        await wire.write(START, delta("So far"))
        await got.content.readuntil(b"So far")
        got.close()
        finish = await finished.get()
        await settle()
        assert (texts(finish), finish.is_abort, wire.open) == (["Hi", "So far"], True, [])


async def test_leaving_the_block_saves_the_responses_under_way():
    wire, finishes = Wire(), []
    wire.has_stream = False

    async def save(finish):
        await asyncio.to_thread(finishes.append, finish)

    async with aiohttp.ClientSession() as http:
        async with serve(Relay(wire, on_finish=save)) as url:
            got = await http.post(url, json=POSTED)
        got.close()
    assert ([finish.is_abort for finish in finishes], wire.open) == ([True], [])


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:80"},
        {"host": "localhost.rebound.example"},
        {"host": "rebound.example@localhost"},
        {"host": "rebound.example", "origin": "http://localhost"},
        {"origin": "https://other.example", "content-type": "text/plain"},
        {"origin": "http://127.0.0.1.other.example"},
        {"origin": "http://app.example"},
        {"origin": f"{APP}:8443"},
        {"origin": "null"},
        {"origin": "http://[bad"},
        {"sec-fetch-site": "cross-site"},
    ],
)
async def test_another_site_cannot_use_the_route(headers):
    async with served(origins=[APP]) as (transport, url, http):
        for method, path in ("POST", ""), ("OPTIONS", ""), ("GET", "/chat/stream"):
            got = await http.request(method, url + path, data=json.dumps(POSTED), headers=headers)
            assert (got.status, "access-control-allow-origin" in got.headers) == (403, False)
    assert transport.requests == transport.resume_requests == []


@pytest.mark.parametrize(
    "origin", ["http://localhost:5173", "http://[::1]:3000", "https://web.localhost", APP]
)
async def test_an_allowed_page_gets_cors_for_streams_and_errors(origin):
    async with served(origins=[f"{APP}:443/"]) as (_, url, http):
        headers = {"origin": origin, "host": origin.partition("//")[2]}
        asking = headers | {"access-control-request-headers": "content-type,x-team"}
        answers = [
            await http.options(url, headers=asking),
            await http.post(url, json=POSTED, headers=headers),
            await http.post(url, json={}, headers=headers),
            await http.post(url + "s", json=POSTED, headers=headers),
            await http.get(url + "/chat/stream", headers=headers),
        ]
        await answers[1].read()
    assert [got.status for got in answers] == [204, 200, 400, 404, 204]
    assert {got.headers["access-control-allow-origin"] for got in answers} == {origin}
    assert answers[0].headers["access-control-allow-headers"] == "content-type,x-team"
    assert "x-vercel-ai-ui-message-stream" in answers[1].headers["access-control-expose-headers"]


@pytest.mark.parametrize("origin", ["*", "app.example", f"{APP}/chat", "https://*.example"])
async def test_what_is_no_origin_is_refused(origin):
    with pytest.raises(ValueError, match="is not an origin"):
        async with serve(Wire(), origins=[origin]):
            pass


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"compress": "gzip"}])
async def test_a_large_body_is_refused(options):
    async with served(max_request_bytes=2000) as (transport, url, http):
        got = await http.post(url, json=POSTED | {"padding": "x" * 2000}, **options)
        assert (got.status, transport.requests) == (413, [])


POST_FROM_A_PAGE = """async ([url, body]) => {
  await fetch(url, {method: 'POST', body, mode: 'no-cors'}).catch(() => {});
  const headers = {'content-type': 'application/json', 'x-team': 'a'};
  return fetch(url, {method: 'POST', body, headers, credentials: 'include'})
    .then(response => response.text(), error => error.name);
}"""


@pytest.mark.browser
async def test_a_browser_lets_a_loopback_page_in_and_a_sandboxed_one_gets_nothing():
    async def pages(request):
        # A sandbox gives a page an origin that is no site's, with no name to look up.
        policy = {"content-security-policy": "sandbox allow-scripts"} if request.query else {}
        return web.Response(text="<p>App", content_type="text/html", headers=policy)

    def visit(addresses, url):
        with chromium() as browser:
            page = browser.new_page()
            for address in addresses:
                page.goto(address)
                yield page.evaluate(POST_FROM_A_PAGE, [url, json.dumps(POSTED)])

    async with serving([web.get("/", pages)]) as site, served() as (transport, url, _):
        ours, other = await asyncio.to_thread(list, visit([site, f"{site}/?sandboxed"], url))
    assert (read_message(ours.encode()).text, other) == ("Yes", "TypeError")
    assert len(transport.requests) == 2


async def test_use_chat_ends_up_with_what_on_finish_gets(node):
    async def page():
        yield b"<html>Log in</html>"

    turns = [
        reply("a se", "cret"),
        [delta("bare"), {"type": "text-end", "id": "t"}],
        [sse(START, STEP, *text("cut sec")[:-1])],
        ChatResponse(200, {"content-type": "text/html"}, page()),
    ]
    upstream = ScriptedTransport(turns, resumes=[[START, STEP, *text("cut secret"), FINISH]])
    finishes = []
    async with serve(Relay(upstream, ai.map_text(redact), on_finish=finishes.append)) as url:
        results = await use_chat(node, url, "One", "Two", "Three", "resume", "Four")
    assert [result["messages"] for result in results] == [
        [message.to_json() for message in finish.messages] for finish in finishes
    ]
    assert [bool(result["error"]) for result in results] == [False, False, True, False, True]
    assert texts(finishes[3]) == ["One", "a ***", "Two", "bare", "Three", "cut ***"]


@pytest.mark.parametrize("trigger", ["regenerate-message", "regenerate-assistant-message"])
async def test_a_regenerate_with_no_message_goes_up_as_it_came(trigger):
    posted = {"id": "chat", "trigger": trigger, "messageId": "m"}
    async with RawServer.answering() as server:
        async with served(Relay(HttpChatTransport(server.url))) as (_, url, http):
            assert read_message(await (await http.post(url, json=posted)).read()).text == "Fine"
    assert json.loads(server.requests[0].body) == posted


@pytest.mark.parametrize(("target", "kept"), [(None, 3), ("3", 3), ("2", 3), ("1", 1), ("0", 1)])
def test_a_regenerate_with_no_message_takes_the_history_before_its_reply(target, kept):
    stored = [USER | {"id": str(n), "role": ("user", "assistant")[n % 2]} for n in range(4)]
    request = ChatRequest.from_json({"trigger": "regenerate-message", "messageId": target})
    assert request.with_history(stored).to_json()["messages"] == stored[:kept]


async def test_a_large_cookie_is_let_in():
    async with served() as (_, url, http):
        got = await http.post(url, json=POSTED, headers={"cookie": "a=" + "x" * 30_000})
        assert read_message(await got.read()).text == "Yes"


async def test_a_resumes_query_goes_up_and_replaces_none_of_the_transports():
    async with RawServer.answering() as server:
        async with served(Relay(HttpChatTransport(f"{server.url}?key=a%2Fb"))) as (_, url, http):
            await (await http.get(f"{url}/run/stream?startIndex=3&key=mine&q=a%26b%3D")).read()
    assert server.requests[0].target == "/chat/run/stream?key=a%2Fb&startIndex=3&q=a%26b%3D"


@pytest.mark.parametrize("operators", [[], [ai.map_text(redact)]])
@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_client_that_resumes_at_its_own_count_gets_each_chunk_once(operators, is_stored):
    whole, finishes = [start("m"), STEP, *text("a", " se", "c", "ret ", "end"), FINISH], []
    upstream = ScriptedTransport([whole], resumes=lambda r: whole[int(r.query["startIndex"]) :])
    relay = Relay(upstream, *operators, on_finish=finishes.append if is_stored else None)
    sent = await relayed(relay)
    for count in range(len(sent)):
        resumed = await relay.reconnect(
            ChatRequest("chat", [USER], query={"startIndex": str(count)})
        )
        assert chunks(await read(resumed)) == sent[count:]
    assert {finish.message for finish in finishes} <= {read_message(sent)}
    assert len(finishes) == is_stored * (len(sent) + 1)
