"""HttpChatTransport over real sockets: its requests, the faults that it meets, its defaults."""

import asyncio
import gzip
import json
import logging
import socket
import subprocess
import sys
import traceback

import aiohttp
import pytest

from rxaisdk import (
    ChatConnectionError,
    ChatController,
    ChatHttpError,
    ChatLimitError,
    ChatProtocolError,
    Limits,
    Reconnect,
)
from rxaisdk._http.endpoint import Endpoint
from rxaisdk.transports import HttpChatTransport, TextStreamChatTransport

from ..support.sockets import KEEP_OPEN, RawServer, chunked, head, response
from ..support.streams import DONE, FINISH, HEADERS, START, delta, reply, sse, text, texts, until


@pytest.fixture(autouse=True)
async def no_task_is_left():
    yield
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def fail_then_recover(answer, keep_open=False, limits=Limits(), **options):  # noqa: B008
    async with RawServer.answering(answer, keep_open=keep_open) as server:
        async with ChatController(HttpChatTransport(server.url, **options), limits=limits) as chat:
            first = await chat.send_text("1")
            assert texts((await chat.send_text("2")).raise_for_error())[-1] == "Fine"
    assert len(str(first.error)) < 350
    return first


async def test_the_request_has_the_protocols_headers_and_body():
    tokens = iter("ab")

    async def headers():
        return {"Authorization": next(tokens), "X-Both": "transport", "Accept": "*/*"}

    async with RawServer.answering() as server:
        chat = ChatController(HttpChatTransport(server.url, headers=headers), id="chat")
        await chat.send_text("é\ud83d", extra_headers={"x-both": "send"}, extra_body={"model": "m"})
        await chat.regenerate(chat.snapshot.messages[0].id)
    first, second = server.requests
    expected = {
        "authorization": "a",
        "x-both": "send",
        "accept": "*/*",
        "content-type": "application/json",
        "x-vercel-ai-ui-message-stream": "v1",
    }
    assert expected.items() <= first.headers.items()
    assert second.headers["authorization"] == "b"
    user = chat.snapshot.messages[0].to_json()
    assert json.loads(first.body) == {
        "model": "m",
        "id": "chat",
        "messages": [user],
        "trigger": "submit-message",
    }
    assert json.loads(second.body)["messageId"] == user["id"]


async def test_the_body_can_be_replaced():
    async with RawServer.answering() as server:
        transport = HttpChatTransport(
            server.url, body=lambda request: {"last": request.messages[-1]}
        )
        snapshot = await ChatController(transport).send_text("Hi")
    assert json.loads(server.requests[0].body) == {"last": snapshot.messages[0].to_json()}


async def test_a_resume_gets_the_chats_stream_and_204_means_none():
    async with RawServer.answering(b"HTTP/1.1 204 No Content\r\n\r\n") as server:
        chat = ChatController(HttpChatTransport(f"{server.url}/?key=a%26b"), id="a/b ?é")
        assert texts(await chat.resume_stream()) == []
        assert texts(await chat.resume_stream()) == ["Fine"]
        assert "cannot be resumed" in str(
            (await ChatController(HttpChatTransport(server.url), id="..").resume_stream()).error
        )
    assert [request[:2] for request in server.requests] == [
        ("GET", "/chat/a%2Fb%20%3F%C3%A9/stream?key=a%26b")
    ] * 2


async def test_connections_are_reused_only_inside_async_with():
    async with RawServer.answering(keep_open=True) as server:
        transport = HttpChatTransport(server.url)
        async with transport:
            for _ in range(2):
                async with ChatController(transport) as chat:
                    await chat.send_text("Hi")
        assert server.connections == 1
        await ChatController(transport).send_text("Hi")
        await server.all_closed()
        assert server.connections == 2


RUN_TWICE = """
import asyncio, sys
from rxaisdk import ChatController
from rxaisdk.transports import HttpChatTransport

chat = ChatController(HttpChatTransport(sys.argv[1]))
chat.events.subscribe(lambda event: getattr(event, "delta", "") == "Stop" and chat.stop())
for text in "12":
    print(asyncio.run(chat.send_text(text)).messages[-1].text)
"""


@pytest.mark.process
async def test_asyncio_run_twice_leaves_nothing_unclosed():
    async with RawServer.answering(
        head() + chunked(sse(delta("Stop")), end=False), keep_open=True
    ) as server:
        command = [sys.executable, "-X", "dev", "-c", RUN_TWICE, server.url]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Stop\nFine\n", "")


async def test_a_refused_connection_names_the_cause_and_is_not_resumed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        transport = HttpChatTransport(f"http://127.0.0.1:{unused.getsockname()[1]}/")
        snapshot = await ChatController(transport, reconnect=Reconnect(delay=999)).send_text("Hi")
    assert isinstance(snapshot.error, ChatConnectionError)
    assert "refused" in str(snapshot.error)
    assert texts(snapshot) == ["Hi"]


@pytest.mark.parametrize("answer", [b"", head()[:30]])
async def test_a_cut_before_the_headers(answer):
    assert isinstance((await fail_then_recover(answer)).error, ChatConnectionError)


@pytest.mark.parametrize("is_chunked", [True, False])
async def test_a_cut_at_or_inside_any_event_keeps_what_arrived(is_chunked):
    chunks = [START, *text("a", "b"), FINISH, DONE]
    for count in range(len(chunks)):
        for inside in 0, 12:
            body = sse(*chunks[:count]) + sse(chunks[count])[:inside]
            answer = head(is_chunked=is_chunked) + (
                chunked(body, end=False) if is_chunked else body
            )
            snapshot = await fail_then_recover(answer)
            assert "".join(texts(snapshot)[1:]) == "ab"[: max(count - 2, 0)]
            if FINISH in chunks[:count]:
                assert snapshot.status == "ready"
            else:
                assert isinstance(
                    snapshot.error, ChatConnectionError if is_chunked else ChatProtocolError
                )


async def test_a_large_burst_before_a_cut_is_all_kept():
    body = sse(*[delta("x" * 50)] * 20_000)
    assert len(texts(await fail_then_recover(head() + chunked(body, end=False)))[1]) == 10**6


@pytest.mark.parametrize("sent", [b"", head() + chunked(sse(delta("a")), end=False)])
@pytest.mark.usefixtures("quick_silence")
async def test_silence_ends_at_the_idle_timeout(sent):
    snapshot = await fail_then_recover(sent, keep_open=True, idle_timeout=0.3)
    assert isinstance(snapshot.error, ChatConnectionError)
    assert "idle_timeout" in str(snapshot.error)
    assert texts(snapshot)[1:] == ["a"] * bool(sent)


@pytest.mark.usefixtures("quick_silence")
async def test_comments_keep_a_stream_alive_even_past_a_borrowed_sessions_total_timeout():
    async def handle(request, writer):
        writer.write(head())
        for _ in range(24):
            await asyncio.sleep(0.05)  # The slow server is the fault under test.
            writer.write(chunked(b": alive\n", end=False))
        writer.write(chunked(sse(*reply("Fine"))))

    timeout = aiohttp.ClientTimeout(total=0.1)
    async with RawServer(handle) as server, aiohttp.ClientSession(timeout=timeout) as session:

        async def send(session):
            async with ChatController(
                HttpChatTransport(server.url, session=session, idle_timeout=0.8)
            ) as chat:
                return texts(await chat.send_text("Hi"))

        assert await asyncio.gather(send(session), send(None)) == [["Hi", "Fine"]] * 2
        assert not session.closed


async def test_gzip_is_read_and_counts_unpacked_against_the_limits():
    zipped = HEADERS | {"content-encoding": "gzip"}
    assert texts(
        await fail_then_recover(response(gzip.compress(sse(*reply("a"))), headers=zipped))
    ) == ["1", "a"]
    bomb = response(gzip.compress(b"x" * 10**7), headers=zipped)
    assert isinstance(
        (await fail_then_recover(bomb, limits=Limits(max_event_bytes=10**5))).error, ChatLimitError
    )
    assert "decoded" in str((await fail_then_recover(response(b"not gzip", headers=zipped))).error)


@pytest.mark.parametrize("status", [401, 422, 429, 500])
async def test_an_http_error_has_its_status_headers_and_the_start_of_its_body(status):
    error = (
        await fail_then_recover(response(b"Because" + b"!" * 10**6, status, {"Retry-After": "3"}))
    ).error
    assert isinstance(error, ChatHttpError)
    assert (error.status_code, error.headers["retry-after"], len(error.body)) == (
        status,
        "3",
        65536,
    )
    assert str(error).startswith(f"HTTP {status} ")
    assert "Because" in str(error)


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (response(b"<html>Log in", headers={"content-type": "text/html"}), "HTML.*Log in"),
        (response(b'0:"Hi"\n', headers={"content-type": "text/plain"}), "v4"),
        (response(sse({"choices": []}), headers={"content-type": "text/event-stream"}), "OpenAI"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", "no valid HTTP"),
    ],
    ids=range(4),
)
async def test_a_response_that_is_no_ui_stream_is_named(answer, named):
    with pytest.raises(ChatProtocolError, match=named):
        (await fail_then_recover(answer)).raise_for_error()


@pytest.mark.parametrize(
    ("content_type", "lacking"),
    [("Text/Event-Stream; charset=utf-8", "x-vercel-ai"), ("text/plain", "text/event-stream")],
)
async def test_the_head_is_checked_only_when_asked(content_type, lacking):
    async with RawServer.answering(
        *[response(headers={"content-type": content_type})] * 2
    ) as server:
        transport = HttpChatTransport(server.url)
        assert texts(await ChatController(transport).send_text("Hi")) == ["Hi", "Fine"]
        strict = ChatController(transport, require_protocol_header=True)
        assert lacking in str((await strict.send_text("Hi")).error)


@pytest.mark.parametrize("sent", [b"", head() + chunked(sse(delta("a")), end=False)])
@pytest.mark.parametrize("resume", [False, True])
async def test_stop_closes_the_connection_at_any_stage(sent, resume):
    async with (
        RawServer.answering(sent, keep_open=True) as server,
        ChatController(HttpChatTransport(server.url)) as chat,
    ):
        turn = asyncio.create_task(chat.resume_stream() if resume else chat.send_text("Hi"))
        await (
            until(chat.snapshots, lambda s: "a" in texts(s)) if sent else server.got_request.wait()
        )
        chat.stop()
        assert (await turn).status == "ready"
        await server.all_closed()


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("same_origin", [True, False])
async def test_only_a_307_or_308_within_the_origin_is_followed(status, same_origin):
    async with RawServer.answering() as other:
        location = f"{'' if same_origin else other.origin}/moved?token=secret"
        async with RawServer.answering(response(b"", status, {"location": location})) as server:
            snapshot = await ChatController(HttpChatTransport(server.url)).send_text("Hi")
    assert other.requests == []
    if same_origin and status > 303:
        first, second = server.requests
        assert (second.method, second.target, second.body) == ("POST", location, first.body)
    else:
        assert len(server.requests) == 1
        assert f"redirect to {location.split('?')[0]} " in str(snapshot.error)


async def test_a_redirect_loop_ends():
    async with RawServer.answering(*[response(b"", 307, {"location": "/chat"})] * 99) as server:
        assert (
            await ChatController(HttpChatTransport(server.url)).send_text("Hi")
        ).error.status_code == 307


ECHO = b"bad: SECRET-header SECRET-cookie SECRET-query SECRET-password SECRET-extra"


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"junk\r\n\r\n",
        head(headers={"set-cookie": "a=SECRET"})[:-2],
        head() + b"5\r\nda",
        head(401, {"set-cookie": "a=SECRET"})
        + b"".join(chunked(bytes([byte]), end=False) for byte in ECHO)
        + chunked(b""),
        response(ECHO, headers={"content-type": "application/json"}),
        response(b"", 302, {"location": "https://me:SECRET@example.com/?k=SECRET"}),
    ],
    ids=range(7),
)
async def test_no_credential_shows_in_a_repr_an_error_or_a_log(answer, caplog):
    caplog.set_level(logging.DEBUG)
    async with RawServer.answering(answer) as server:
        url = server.url.replace("//", "//me:SECRET-password@") + "?key=SECRET-query"
        transport = HttpChatTransport(
            url, headers={"Authorization": "Bearer SECRET-header", "Cookie": "id=SECRET-cookie"}
        )
        chat = ChatController(transport)
        snapshot = await chat.send_text("Hi", extra_headers={"x-api-key": "SECRET-extra"})
    error = snapshot.error
    assert (
        "SECRET"
        not in f"{transport} {chat} {snapshot} {error!r} {error.__context__!r} {caplog.text}"
    )
    assert "SECRET" not in "".join(traceback.format_exception(error))


async def test_a_header_cannot_smuggle_another():
    async with RawServer.answering() as server:
        snapshot = await ChatController(HttpChatTransport(server.url)).send_text(
            "Hi", extra_headers={"a": "SECRET\r\nb: c"}
        )
    assert (str(snapshot.error), server.requests) == (
        "the header 'a' must be a string with no line break in it",
        [],
    )


async def test_the_proxy_variables_are_honoured_and_netrc_is_not_read(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with RawServer.answering() as server, RawServer.answering() as proxy:
        for name in "http_proxy", "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        for url in "http://chat.invalid/chat", server.url:
            (await ChatController(HttpChatTransport(url)).send_text("Hi")).raise_for_error()
    (proxied,), (direct,) = proxy.requests, server.requests
    assert (proxied.target, direct.target) == ("http://chat.invalid/chat", "/chat")
    assert "authorization" not in proxied.headers | direct.headers


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost app.localhost. 127.8.0.1 [::1] 0.0.0.0 [::ffff:127.0.0.1]", "notlocalhost"),
        ("10.0.0.0/8, 192.0.2.7/24", "10.1.2.3 192.0.2.200", "192.0.3.1 10.a.test [fd00::1]"),
        ("fd00::/8 [2001:db8::1]:80,2001:db8::2:80", "[fd00::1] [2001:db8::1]", "[2001:db8::2]"),
        (".a.test,*.B.test,c.test:81", "a.test x.a.test x.b.test c.test:81", "xa.test c.test"),
        ("2.3,192.0.2.1:80", "192.0.2.1", "192.0.2.1:81 10.1.2.3"),
        ("a.test,*", "b.test 192.0.2.1", ""),
    ],
)
def test_which_hosts_go_past_the_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    expected = dict.fromkeys(direct.split()) | dict.fromkeys(
        proxied.split(), "http://proxy.test:3128"
    )
    assert {host: Endpoint(f"http://{host}/").proxy() for host in expected} == expected


async def test_no_cookie_is_kept():
    async with RawServer.answering(response(headers=HEADERS | {"set-cookie": "a=b"})) as server:
        async with HttpChatTransport(server.url.replace("127.0.0.1", "localhost")) as transport:
            for _ in range(2):
                await ChatController(transport).send_text("Hi")
    assert "cookie" not in server.requests[1].headers


async def test_more_than_a_hundred_chats_stream_at_once():
    everyone = asyncio.Barrier(120)

    async def handle(request, writer):
        await everyone.wait()
        writer.write(response())
        return KEEP_OPEN

    async with RawServer(handle) as server, HttpChatTransport(server.url) as transport:
        snapshots = await asyncio.gather(
            *(ChatController(transport).send_text("Hi") for _ in range(120))
        )
    assert {snapshot.messages[-1].text for snapshot in snapshots} == {"Fine"}


async def test_plain_text_survives_a_cut_inside_a_character_and_a_login_page_is_refused():
    plain = head(headers={"content-type": "text/plain"})
    whole = plain + chunked(b"caf\xc3", end=False) + chunked(b"\xa9\n\ndata: x")
    page = response(b"<html>", headers={"content-type": "text/html"})
    async with RawServer.answering(whole, plain + chunked(b"ca", end=False), page) as server:
        chat = ChatController(TextStreamChatTransport(server.url))
        ends = [await chat.send_text("Hi") for _ in range(3)]
    assert [(texts(end)[-1], end.status) for end in ends] == [
        ("café\n\ndata: x", "ready"),
        ("ca", "error"),
        ("Hi", "error"),
    ]
