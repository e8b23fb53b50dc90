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
    Reconnect,
)
from rxaisdk.transports import WebSocketChatTransport

from .helpers import collect, texts, until
from .sockets import RawServer, response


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
