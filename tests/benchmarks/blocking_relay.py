"""What `BlockingRelay` costs beside `Relay` and a chat. Run it with `python -m`."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from rxaisdk import ChatController, ChatRequest
from rxaisdk import operators as ai
from rxaisdk.blocking import BlockingRelay
from rxaisdk.relay import Relay
from rxaisdk.transports import HttpChatTransport

from . import server, workloads
from .relay import QUESTION

RUNS = 5


def _relay(kind, transport):
    return kind(transport, ai.map_text(str.upper), on_finish=lambda _: None)


def _chats(transport, count, at_once):
    async def one():
        (await ChatController(transport).send_text("Go")).raise_for_error()

    asyncio.run(_repeat(transport, one, count, at_once))


def _relayed(transport, count, at_once):
    relay, ids = _relay(Relay, transport), iter(range(count * at_once))

    async def one():
        response = await relay.send(ChatRequest(str(next(ids)), [QUESTION]))
        assert b'"finish"' in b"".join([data async for data in response.body])

    asyncio.run(_repeat(relay, one, count, at_once))


async def _repeat(transport, one, count, at_once):
    async with transport:
        for _ in range(count):
            await asyncio.gather(*(one() for _ in range(at_once)))


def _blocking(transport, count, at_once):
    def one(number):
        assert b'"finish"' in b"".join(relay.send(ChatRequest(str(number), [QUESTION])).body)

    with _relay(BlockingRelay, transport) as relay, ThreadPoolExecutor(at_once) as threads:
        list(threads.map(one, range(count * at_once)))


def _row(name, transport, events, count=1, at_once=1, runs=RUNS):
    cells = []
    for read in _chats, _relayed, _blocking:
        times = []
        for _ in range(runs):
            began = time.process_time()
            read(transport, count, at_once)
            times.append(time.process_time() - began)
        cells.append(f"{min(times) / (events * count * at_once) * 1e6:.1f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def report():
    print("| µs of CPU an event | A chat | Relay | BlockingRelay |\n|---|--:|--:|--:|")
    for tokens, count in (20, 100), (8000, 1), (80_000, 1):
        events = workloads.text(tokens / 8000).events
        _row(
            f"{tokens:,} tokens, from memory", workloads.MemoryTransport(events), len(events), count
        )
    with server.running() as url:
        _row(
            "8,000 tokens in a burst, over a socket",
            HttpChatTransport(url, body={"scale": 1}),
            8005,
        )
        crowd = HttpChatTransport(f"{url}/crowd")
        _row("32 chats at 20 tokens a second", crowd, server.CROWD_TOKENS, at_once=32, runs=1)


if __name__ == "__main__":
    report()
