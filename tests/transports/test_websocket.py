"""WebSocketChatTransport against a Node server that checks each frame with the reference."""

import asyncio
import traceback

import aiohttp
import pytest

from rxaisdk import (
    AiStreamError,
    ChatConnectionError,
    ChatController,
    ChatLimitError,
    ChatProtocolError,
    ChatRequest,
    Reconnect,
)
from rxaisdk.transports import WebSocketChatTransport

from ..support.sockets import (
    RawServer,
    deaf_listener,
    response,
    send_reply,
    serving,
    socket_route,
    tls,
)
from ..support.streams import collect, delta, texts, until


@pytest.fixture(scope="module")
def url(node):
    with node.serve("websocket.mjs") as url:
        yield url.replace("http", "ws")


@pytest.fixture
async def seen(url):
    """What the server has seen since the test began."""

    async def fetch():
        async with aiohttp.request("GET", url.replace("ws", "http")) as answer:
            return await answer.json(content_type=None)

    async def since():
        now = await fetch()
        return now["connections"] - before["connections"], now["frames"][len(before["frames"]) :]

    before = await fetch()
    yield since
    assert (await fetch())["invalid"] == 0
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_many_chats_share_one_connection(url, seen):
    async def converse(transport):
        async with ChatController(transport) as chat:
            chat.approvals.subscribe(chat.approve)
            return texts(
                await chat.send_text("pay", extra_body={"b": 2}, extra_headers={"X-B": "2"})
            )

    async with WebSocketChatTransport(
        url, headers=lambda: {"X-A": "1"}, body={"a": 1}
    ) as transport:
        assert (
            await asyncio.gather(*(converse(transport) for _ in range(10)))
            == [["pay", 'Saw ["paid"]']] * 10
        )
    connections, frames = await seen()
    assert (connections, len(frames)) == (1, 20)
    assert (frames[-1]["headers"], frames[-1]["body"]) == (
        {"x-a": "1", "x-b": "2"},
        {"a": 1, "b": 2},
    )


def test_it_works_without_async_with(url):
    chat = ChatController(WebSocketChatTransport(url))
    assert [texts(asyncio.run(chat.send_text("Hi")))[-1] for _ in range(2)] == ["Saw []"] * 2


async def test_stop_sends_an_abort_and_leaves_the_connection_open(url, seen):
    async with ChatController(WebSocketChatTransport(url)) as chat:
        turn = asyncio.create_task(chat.send_text("Hi", extra_body={"mode": "hang"}))
        await until(chat.snapshots, lambda snapshot: "Saw " in texts(snapshot))
        chat.stop()
        await turn
        (await chat.send_text("Again")).raise_for_error()
    connections, (send, abort, _) = await seen()
    assert (connections, abort) == (1, {"type": "abort", "requestId": send["requestId"]})


async def test_a_lost_connection_is_resumed_with_nothing_twice(url, seen):
    async with ChatController(WebSocketChatTransport(url), reconnect=Reconnect(delay=0)) as chat:
        assert (await chat.resume_stream()).messages == ()
        events = collect(chat.events.map(lambda event: event.type))
        assert texts(await chat.send_text("Hi", extra_body={"mode": "cut"})) == ["Hi", "Saw []"]
    assert events.count("text-delta") == 2
    assert [frame["type"] for frame in (await seen())[1]] == ["resume", "send", "resume"]


@pytest.mark.parametrize("mode", ["twice", "large"])
async def test_a_repeated_sequence_is_skipped_and_a_large_frame_is_read(url, seen, mode):
    snapshot = await ChatController(WebSocketChatTransport(url)).send_text(
        "Hi", extra_body={"mode": mode}
    )
    assert texts(snapshot.raise_for_error()) == ["Hi", "Saw []"]


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("cut", ChatConnectionError),
        ("hang", ChatConnectionError),
        ("error", AiStreamError),
        ("gap", ChatProtocolError),
        ("junk", ChatProtocolError),
        ("large", ChatLimitError),
    ],
)
async def test_a_fault_keeps_what_arrived_and_the_next_send_works(url, seen, mode, kind):
    transport = WebSocketChatTransport(url, idle_timeout=1, max_frame_bytes=10**6)
    async with ChatController(transport) as chat:
        failed = await chat.send_text("Hi", extra_body={"mode": mode})
        assert (type(failed.error), texts(failed)[1][:4]) == (kind, "Saw ")
        (await chat.send_text("Again")).raise_for_error()


@pytest.mark.parametrize(
    ("status", "named"), [(401, r"401.*\*\*\*"), (307, "redirect"), (200, "WebSockets")]
)
async def test_a_refused_handshake_is_named_and_shows_no_credential(status, named):
    async with RawServer.answering() as other:
        async with RawServer.answering(
            response(b"bad SECRET-token", status, {"location": other.url})
        ) as server:
            transport = WebSocketChatTransport(
                server.url + "?k=SECRET", handshake_headers={"x-key": "SECRET-token"}
            )
            snapshot = await ChatController(transport).send_text("Hi")
    with pytest.raises(ChatProtocolError, match=named):
        snapshot.raise_for_error()
    assert "SECRET" not in repr(transport) + "".join(traceback.format_exception(snapshot.error))
    assert other.requests == []


@pytest.mark.parametrize(
    ("body", "expected", "count"),
    [
        (lambda: {"a": 1}, {"a": 1, "b": 2}, 3),
        (lambda request=None: {"n": len(request.messages)}, {"n": 3}, 3),
        (lambda request: {"n": len(request.messages)}, {"n": 3}, 3),
        (lambda request: {"messages": request.messages[-1:]}, {}, 1),
    ],
)
async def test_a_function_adds_to_the_body_or_replaces_it(url, seen, body, expected, count):
    async with ChatController(WebSocketChatTransport(url, body=body)) as chat:
        for _ in range(2):
            (await chat.send_text("Hi", extra_body={"b": 2})).raise_for_error()
    frame = (await seen())[1][-1]
    assert (frame["body"], len(frame["messages"])) == (expected, count)


async def test_the_handshake_has_fresh_params_the_protocol_and_the_cookies():
    handshakes, tickets = [], iter(["a b", "c"])

    async def answer(socket, frame, request):
        handshakes.append((request.raw_path, socket.ws_protocol, request.headers["cookie"]))
        await send_reply(socket, frame)

    async with serving([socket_route(answer, protocols=["chat"])]) as origin:
        transport = WebSocketChatTransport(
            f"{origin}/socket?ticket=old&sig=a%2Fb%3A",
            params=lambda: {"ticket": next(tickets)},
            protocols="chat",
            cookies={"id": "7"},
        )
        for _ in range(2):
            (await ChatController(transport).send_text("Hi")).raise_for_error()
    assert handshakes == [
        ("/socket?sig=a%2Fb%3A&ticket=a+b", "chat", "id=7"),
        ("/socket?sig=a%2Fb%3A&ticket=c", "chat", "id=7; visit=1"),
    ]


@pytest.mark.parametrize(
    ("code", "kind", "tries"),
    [(1008, ChatProtocolError, 1), (4401, ChatProtocolError, 1), (1012, ChatConnectionError, 3)],
)
async def test_a_close_gives_its_reason_and_a_refusal_is_not_retried(code, kind, tries):
    frames = []

    async def answer(socket, frame, request):
        frames.append(frame)
        await socket.close(code=code, message=b"Because\x1b[2J")

    async with serving([socket_route(answer)]) as origin:
        transport = WebSocketChatTransport(f"{origin}/socket")
        chat = ChatController(transport, reconnect=Reconnect(attempts=2, delay=0))
        error = (await chat.send_text("Hi")).error
    assert (type(error), len(frames)) == (kind, tries)
    assert str(error).endswith(f"(code {code}): Because\ufffd[2J")


async def go_deaf(socket, frame, request):
    """Answer, and after "Sleep" read no more, not even pings."""
    if frame["type"] == "send":
        await send_reply(socket, frame)
        if frame["messages"][-1]["parts"][0]["text"] == "Sleep":
            request.transport.pause_reading()
            await asyncio.Future()


@pytest.mark.parametrize(
    ("size", "options", "named"),
    [
        (1, {"heartbeat": 0.5}, "heartbeat"),
        (1, {"idle_timeout": 1}, "heartbeat|idle_timeout"),
        (1, {"idle_timeout": 1, "heartbeat": None}, "idle_timeout"),
        (20_000_000, {"heartbeat": 0.5}, "heartbeat"),
        (20_000_000, {"idle_timeout": 1, "heartbeat": None}, "idle_timeout"),
    ],
)
@pytest.mark.parametrize("is_secure", [False, True])
@pytest.mark.usefixtures("quick_silence")
async def test_a_socket_that_has_gone_silent_is_replaced(size, options, named, is_secure):
    _, server, client = tls() if is_secure else [None] * 3
    async with serving([socket_route(go_deaf)], server) as origin:
        async with WebSocketChatTransport(f"{origin}/socket", ssl=client, **options) as transport:
            await ChatController(transport).send_text("Sleep")
            with pytest.raises(ChatConnectionError, match=named):
                (await ChatController(transport).send_text("x" * size)).raise_for_error()
            assert texts(await ChatController(transport).send_text("Hi")) == ["Hi", "Fine"]


@pytest.mark.usefixtures("quick_silence")
async def test_a_stop_ends_a_send_that_the_server_does_not_read():
    async with serving([socket_route(go_deaf)]) as origin:
        transport = WebSocketChatTransport(f"{origin}/socket", heartbeat=None, idle_timeout=None)
        async with ChatController(transport) as chat:
            await chat.send_text("Sleep")
            asyncio.get_running_loop().call_later(0.3, chat.stop)
            assert (await chat.send_text("x" * 20_000_000)).status == "ready"


@pytest.mark.usefixtures("quick_silence")
async def test_chats_that_wait_for_a_connection_share_one_attempt():
    with deaf_listener() as listener:
        url = f"ws://127.0.0.1:{listener.getsockname()[1]}/"
        transport = WebSocketChatTransport(url, connect_timeout=1)
        chats = [ChatController(transport) for _ in range(20)]
        asyncio.get_running_loop().call_later(0.1, chats[0].stop)
        stopped, *ends = await asyncio.gather(*(chat.send_text("Hi") for chat in chats))
        listener.setblocking(False)
        listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert stopped.error is None
    assert {str(end.error) for end in ends} == {f"connecting to {url} timed out (connect_timeout)"}


async def test_a_burst_reaches_a_slow_reader_whole_and_in_small_reads():
    is_sent = asyncio.Event()

    async def answer(socket, frame, request):
        await send_reply(socket, frame, chunks=[delta("x")] * 20_000)
        await socket.close()
        is_sent.set()

    async with serving([socket_route(answer)]) as origin:
        body = (await WebSocketChatTransport(f"{origin}/socket").send(ChatRequest("chat"))).body
        await is_sent.wait()
        reads = [read async for read in body]
    assert (b"".join(reads).count(b'"x"'), max(map(len, reads)) < 70_000) == (20_000, True)


async def test_a_close_that_came_while_the_loop_was_blocked_loses_no_message():
    peers = []

    async def answer(socket, frame, request):
        peers.append(request.transport)
        await send_reply(socket, frame)

    async with serving([socket_route(answer)]) as origin:
        async with WebSocketChatTransport(f"{origin}/socket") as transport:
            await ChatController(transport).send_text("1")
            peers[0].write_eof()
            reads = [read async for read in (await transport.send(ChatRequest("chat"))).body]
    assert b"Fine" in b"".join(reads)
