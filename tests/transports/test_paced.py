"""Tokens that come one to a read, and so reach the chat without waking its task."""

import asyncio
from contextvars import ContextVar

import pytest

from rxaisdk import ChatController
from rxaisdk import operators as ai
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import KEEP_OPEN, RawServer, chunked, head
from ..support.streams import FINISH, START, collect, delta, sse

pytestmark = pytest.mark.timeout(60)

SECRET = "sk-0123456789"
user = ContextVar("user")


def in_step(*pieces, last=chunked(sse(FINISH)), keep_open=True):  # noqa: B008
    """A server that writes each piece once `heard` is set, and that event."""
    heard = asyncio.Event()

    async def handle(request, writer):
        writer.write(head())
        for piece in sse(START), *pieces:
            heard.clear()
            writer.write(chunked(piece, end=False))
            await heard.wait()
        writer.write(last)
        return keep_open and KEEP_OPEN

    return RawServer(handle), heard


async def send(transport, heard, watch=lambda chat: None):
    chat = ChatController(transport)
    chat.events.subscribe(lambda _: heard.set())
    watch(chat)
    return await chat.send_text("Hi")


@pytest.mark.parametrize("headers", [{}, {"authorization": SECRET}])
async def test_small_and_large_reads_keep_their_order_context_and_connection(headers):
    words = ["a", "b" * 5000, "c", SECRET, "d"]
    server, heard = in_step(*(sse(delta(word)) for word in words))
    seen = []

    def watch(chat):
        chat.events.pipe(ai.text_deltas()).subscribe(lambda text: seen.append((user.get(), text)))

    async with server, HttpChatTransport(server.url, headers=headers) as transport:
        for name in "first", "second":
            user.set(name)
            (await send(transport, heard, watch)).raise_for_error()
    assert seen == [(name, word) for name in ("first", "second") for word in words]
    assert server.connections == 1


@pytest.mark.parametrize(
    ("last", "keep_open", "named"),
    [
        (chunked(b"data: {\n\n", end=False), True, "not JSON"),
        (chunked(sse({"type": "error", "errorText": f"bad {SECRET}"})), True, "bad ***"),
        (b"", False, "cut short"),
        (b"zz\r\n", True, ""),
    ],
    ids=["bad chunk", "error", "cut", "bad framing"],
)
async def test_a_failure_between_tokens_ends_the_turn(last, keep_open, named):
    server, heard = in_step(sse(delta("a")), sse(delta("b")), last=last, keep_open=keep_open)
    async with server:
        snapshot = await send(HttpChatTransport(server.url, headers={"x-key": SECRET}), heard)
    assert (snapshot.status, named in str(snapshot.error)) == ("error", True)
    assert snapshot.reply.text == "ab"


@pytest.mark.usefixtures("quick_silence")
async def test_silence_between_tokens_times_out():
    server, heard = in_step(sse(delta("a")), last=b"")
    async with server:
        snapshot = await send(HttpChatTransport(server.url, idle_timeout=0.5), heard)
    assert ("idle_timeout" in str(snapshot.error), snapshot.reply.text) == (True, "a")


async def test_a_subscribers_stop_closes_the_connection():
    server, heard = in_step(sse(delta("a")), sse(delta("b"), delta("c")), last=b"")
    deltas = []

    def watch(chat):
        deltas.append(collect(chat.events.pipe(ai.text_deltas())))
        chat.events.skip(2).subscribe(lambda _: chat.stop())

    async with server:
        assert (await send(HttpChatTransport(server.url), heard, watch)).last_turn_aborted
    assert deltas == [["a", "b"]]
