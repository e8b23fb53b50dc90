"""What must be neither lost nor shown when a server misbehaves."""

import asyncio

import pytest

from rxaisdk import ChatConnectionError, ChatController, TransportWrapper
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import START, delta, sse

pytestmark = pytest.mark.timeout(30)


@pytest.mark.parametrize("with_head", [False, True])
@pytest.mark.parametrize("padding", [0, 10_000])
async def test_a_malformed_chunk_size_loses_no_event_before_it(with_head, padding):
    body = chunked(sse(START, b":" * padding + b"\n", delta("Kept")), end=False) + b"zz\r\nmore\r\n"
    reading = asyncio.Event()

    class Watching(TransportWrapper):
        async def handle(self, request, call_next):
            response = await call_next(request)
            reading.set()
            return response

    async def handle(request, writer):
        if not with_head:
            writer.write(head())
            await reading.wait()
        writer.write(head() * with_head + body)
        return True

    async with RawServer(handle) as server:
        snapshot = await ChatController(Watching(HttpChatTransport(server.url))).send_text("Hi")
    assert isinstance(snapshot.error, ChatConnectionError) and snapshot.reply.text == "Kept"


@pytest.mark.parametrize("name", ["content-api-key", "origin-token", "accept-key", "host-secret"])
async def test_a_credential_is_masked_though_its_header_begins_like_a_harmless_one(name):
    async with RawServer.answering(response(b"Bad key s3cr3t-value", 401, {})) as server:
        transport = HttpChatTransport(server.url, headers={name: "s3cr3t-value"})
        error = (await ChatController(transport).send_text("Hi")).error
    assert "Bad key" in error.body and "s3cr3t" not in f"{error} {error.body}"


async def test_a_connection_is_not_reused_near_the_time_when_servers_close_it(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr("aiohttp.connector.monotonic", lambda: now[0])
    async with RawServer.answering(keep_open=True) as server:
        async with ChatController(HttpChatTransport(server.url)) as chat:
            counts = []
            for idle_seconds in 0, 0.1, 0.9:  # gunicorn closes after 2 s, or 1 s at the least.
                now[0] += idle_seconds
                (await chat.send_text("Hi")).raise_for_error()
                counts.append(server.connections)
    assert counts == [1, 1, 2]
