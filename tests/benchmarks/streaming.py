"""Streaming through `Turn` and `BlockingChat`, beside a plain subscriber. Each reads the text."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from rxaisdk import ChatController
from rxaisdk import operators as ai
from rxaisdk.blocking import BlockingChat
from rxaisdk.transports import HttpChatTransport

from . import server, workloads


def converse_all(transport, readers, turns, options):
    async def converse(reader):
        async with ChatController(transport) as chat:
            chat.events.pipe(ai.text_deltas()).subscribe(reader)
            for _ in range(turns):
                (await chat.send_text("Go", **options)).raise_for_error()

    async def main():
        await asyncio.gather(*map(converse, readers))

    asyncio.run(main())


def subscriber(transport, chats, turns, **options):
    pieces = []
    converse_all(transport, [pieces.append] * chats, turns, options)
    return len(pieces)


def async_for(transport, chats, turns, **options):
    pieces = []

    async def converse():
        async with ChatController(transport) as chat:
            for _ in range(turns):
                async with chat.send_text("Go", **options) as turn:
                    async for piece in turn.text:
                        pieces.append(piece)

    async def main():
        await asyncio.gather(*(converse() for _ in range(chats)))

    asyncio.run(main())
    return len(pieces)


def queue_and_thread(transport, chats, turns, **options):
    """What any reader on another thread pays, for being woken."""
    queues = [SimpleQueue() for _ in range(chats)]
    with ThreadPoolExecutor(chats) as threads:
        counts = threads.map(lambda queue: len(list(iter(queue.get, None))), queues)
        try:
            converse_all(transport, [queue.put for queue in queues], turns, options)
        finally:
            for queue in queues:
                queue.put(None)
        return sum(counts)


def blocking(transport, chats, turns, **options):
    def converse(_):
        pieces = []
        with BlockingChat(transport) as chat:
            for _ in range(turns):
                with chat.streaming.send_text("Go", **options) as turn:
                    for piece in turn.text:
                        pieces.append(piece)
        return len(pieces)

    with ThreadPoolExecutor(chats) as threads:
        return sum(threads.map(converse, range(chats)))


def compare(name, transport, runs, chats=1, turns=1, **options):
    """The CPU time is the whole process's, so it counts the loop's thread and the readers'."""
    best, counts = {subscriber: [], async_for: [], blocking: [], queue_and_thread: []}, set()
    for _ in range(runs):
        for client, seconds in best.items():
            began = time.process_time()
            counts.add(client(transport, chats, turns, **options))
            seconds.append(time.process_time() - began)
    (tokens,) = counts
    plain, *others = (min(seconds) / tokens * 1e6 for seconds in best.values())
    ratios = " | ".join(f"{cost / plain:.1f}×" for cost in others)  # noqa: RUF001
    print(f"| {name} | {plain:.1f} | {ratios} |", flush=True)


def in_memory(workload):
    return workloads.MemoryTransport(workload.events, serializes=False)


def report():
    print("| Stream | Subscriber, µs | `Turn` | `BlockingChat` | A bare queue and thread |")
    print("|---|--:|--:|--:|--:|")
    compare("In memory, 50 turns of 24 tokens", in_memory(workloads.text(0.003)), 9, turns=50)
    compare("In memory, 20 turns of 400 tokens", in_memory(workloads.text(0.05)), 9, turns=20)
    compare("In memory, 8,000 tokens", in_memory(workloads.text()), 9)
    compare("In memory, 160,000 tokens", in_memory(workloads.text(20)), 3)
    compare("In memory, an agent's turn", in_memory(workloads.agent()), 9)
    with server.running() as url:
        burst, paced = HttpChatTransport(url), HttpChatTransport(f"{url}/crowd")
        compare("Over a socket, 80,000 tokens in a burst", burst, 3, extra_body={"scale": 10})
        compare("Over a socket, 1 chat at 20 tokens a second", paced, 2)
        compare("Over a socket, 50 such chats, a thread each", paced, 3, chats=50)
