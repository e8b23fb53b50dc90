"""Connections under strain: slow readers, deaf servers, threads and forks."""

import asyncio
import gzip
import os
import random
import subprocess
import sys
import time

import pytest
from aiohttp import web

from rxaisdk import ChatConnectionError, ChatController, ChatRequest
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import (
    RawServer,
    chunked,
    deaf_listener,
    head,
    response,
    send_reply,
    serving,
    socket_route,
    tls,
)
from ..support.streams import HEADERS, delta, reply, settle, sse, texts

REQUEST = ChatRequest("chat")
ZIPPED = HEADERS | {"content-encoding": "gzip"}


@pytest.mark.parametrize("size", [100, 150_000, 3_000_000])
@pytest.mark.parametrize("framing", ["chunks", "tiny chunks", "length", "close", "gzip"])
@pytest.mark.parametrize("headers", [{}, {"x-key": "SECRET"}])
async def test_a_slow_reader_loses_no_byte_at_a_cut(size, framing, headers):
    body = sse(delta(random.Random(0).randbytes(20).hex())) * (size // 90) + b"data: {"
    pieces = (body[start : start + 20] for start in range(0, len(body), 20))
    answer = {
        "chunks": lambda: head() + chunked(body, end=False),
        "tiny chunks": lambda: head() + b"".join(chunked(piece, end=False) for piece in pieces),
        "length": lambda: head(200, {"content-length": 10**8}, is_chunked=False) + body,
        "close": lambda: head(is_chunked=False) + body,
        "gzip": lambda: head(200, ZIPPED) + chunked(gzip.compress(body), end=False),
    }[framing]()
    reads, error = [], None
    async with RawServer.answering(answer) as server:
        stream = (await HttpChatTransport(server.url, headers=headers).send(REQUEST)).body
        try:
            await settle()
            async for read in stream:
                reads.append(read)
                await settle()
        except ChatConnectionError as cut:
            error = cut
    assert (len(b"".join(reads)), error is None) == (len(body), framing == "close")
    assert b"".join(reads) == body


async def test_a_gzip_bomb_comes_in_small_reads():
    async with RawServer.answering(response(gzip.compress(bytes(10**7)), 200, ZIPPED)) as server:
        sizes = [
            len(read) async for read in (await HttpChatTransport(server.url).send(REQUEST)).body
        ]
    assert (sum(sizes), max(sizes) <= 2**20) == (10**7, True)


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_tls_close_behind_a_slow_reader_loses_nothing(loop, is_zipped):
    body, (_, context, trusting) = random.Random(0).randbytes(300_000).hex().encode(), tls()
    if is_zipped:
        body += bytes(3 * 10**6)

    async def main():
        closed = asyncio.Event()

        async def handle(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            sent = gzip.compress(body) if is_zipped else body
            writer.write(response(sent, 200, ZIPPED if is_zipped else HEADERS))
            writer.close()
            closed.set()

        async with await asyncio.start_server(handle, "127.0.0.1", 0, ssl=context) as server:
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            answer = await HttpChatTransport(url, ssl=trusting).send(REQUEST)
            await closed.wait()
            reads = []
            async for read in answer.body:
                reads.append(read)
                await settle()
            return b"".join(reads)

    assert pytest.importorskip(loop).run(main()) == body


@pytest.mark.usefixtures("quick_silence")
async def test_a_slow_reader_holds_the_server_back_and_is_no_silence():
    is_held_back, written = asyncio.Event(), []

    async def handle(request, writer):
        writer.write(head())
        while len(written) < 200 and not is_held_back.is_set():
            writer.write(chunked(bytes(10**6), end=False))
            written.append(10**6)
            try:
                await asyncio.wait_for(writer.drain(), 1)  # Twice the idle timeout.
            except TimeoutError:
                is_held_back.set()
        writer.write(chunked(b""))

    async with RawServer(handle) as server:
        body = (await HttpChatTransport(server.url, idle_timeout=0.5).send(REQUEST)).body
        await is_held_back.wait()
        assert sum([len(read) async for read in body]) == sum(written) < 10**8


async def test_a_blocked_loop_is_no_silence():
    is_reading = asyncio.Event()

    async def handle(request, writer):
        writer.write(head())
        await is_reading.wait()
        writer.write(chunked(b"late"))
        time.sleep(0.6)  # The blocking call is the fault under test.

    async with RawServer(handle) as server:
        body = (await HttpChatTransport(server.url, idle_timeout=0.5).send(REQUEST)).body
        is_reading.set()
        assert [read async for read in body] == [b"late"]


async def test_a_large_request_arrives_whole():
    async with RawServer.answering(response(b"", 307, {"location": "/again"})) as server:
        snapshot = await ChatController(HttpChatTransport(server.url)).send_text("é" * 10**6)
    assert texts(snapshot.raise_for_error())[-1] == "Fine"
    assert [request.body.count(rb"\u00e9") for request in server.requests] == [10**6] * 2


@pytest.mark.parametrize("idle_timeout", [0.3, None])
@pytest.mark.usefixtures("quick_silence")
async def test_a_server_that_reads_nothing_holds_up_neither_the_timeout_nor_a_stop(idle_timeout):
    with deaf_listener() as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        async with ChatController(HttpChatTransport(url, idle_timeout=idle_timeout)) as chat:
            if not idle_timeout:
                asyncio.get_running_loop().call_later(0.3, chat.stop)
            error = (await chat.send_text("x" * 20_000_000)).error
    assert "idle_timeout" in str(error) if idle_timeout else error is None


PRELUDE = """
import asyncio, gc, os, sys, threading, warnings
from rxaisdk import ChatController, transports

warnings.filterwarnings("ignore", ".*multi-threaded")
transport = getattr(transports, sys.argv[1])(sys.argv[2], idle_timeout=20)

async def say(name):
    snapshot = await ChatController(transport).send_text("Hi")
    os.write(1, f"{name} {snapshot.raise_for_error().messages[-1].text}\\n".encode())
"""

THREADS = """
everyone = threading.Barrier(4)

async def converse():
    async with transport:
        await say("thread")
        await asyncio.to_thread(everyone.wait)

threads = [threading.Thread(target=asyncio.run, args=[converse()]) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
del transport
gc.collect()
"""

FORK = """
loop = asyncio.new_event_loop()
loop.run_until_complete(transport.__aenter__())
loop.run_until_complete(say("parent"))
if os.fork() == 0:
    asyncio.run(say("child"))
    del transport, loop
    gc.collect()
    sys.exit()
os.wait()
loop.run_until_complete(say("parent"))
loop.run_until_complete(transport.__aexit__())
loop.close()
"""


@pytest.mark.process
@pytest.mark.parametrize("kind", ["HttpChatTransport", "WebSocketChatTransport"])
@pytest.mark.parametrize(
    ("script", "names"),
    [
        pytest.param(THREADS, ["thread"] * 4, id="threads"),
        pytest.param(
            FORK,
            ["parent", "child", "parent"],
            id="fork",
            marks=pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here"),
        ),
    ],
)
async def test_each_loop_and_each_process_has_its_own_connections(kind, script, names):
    async def post(request):
        return web.Response(body=sse(*reply("Fine")), headers=HEADERS)

    async with serving([web.post("/socket", post), socket_route(send_reply)]) as origin:
        command = [sys.executable, "-X", "dev", "-c", PRELUDE + script, kind, f"{origin}/socket"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    complaints = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]
    assert (done.stdout, complaints) == ("".join(f"{name} Fine\n" for name in names), [])
