"""What a relay costs beside a chat, and what `serve` costs. Run it with `python -m`."""

import asyncio
import json
import re
import subprocess
import sys
import time

import aiohttp

from rxaisdk import ChatController, ChatRequest
from rxaisdk import operators as ai
from rxaisdk.relay import Relay, serve
from rxaisdk.transports import HttpChatTransport

from . import server, workloads

QUESTION = {"id": "u", "role": "user", "parts": [{"type": "text", "text": "Go"}]}
RUNS = 5


async def _chat(transport, history=()):
    chat = ChatController(transport, messages=history)
    chat.snapshots.subscribe(_read_last_part)
    (await chat.send_text("Go")).raise_for_error()


def _read_last_part(snapshot):
    if snapshot.messages and (parts := snapshot.messages[-1].parts):
        getattr(parts[-1], "text", None)


def _relaying(*operators, **options):
    async def run(transport, history=()):
        relay = Relay(transport, *operators, **options)
        response = await relay.send(ChatRequest("chat", [*history, QUESTION]))
        end = b""
        async for data in response.body:
            end = end[-60:] + data[-60:]
        assert end.endswith(b'"finish"}\n\ndata: [DONE]\n\n'), end

    return run


READERS = {
    "A chat that is read": _chat,
    "A relay": _relaying(),
    "With map_text and on_finish": _relaying(ai.map_text(str.upper), on_finish=lambda _: None),
}


async def _cpu(work, runs=RUNS):
    times = []
    for _ in range(runs):
        began = time.process_time()
        await work()
        times.append(time.process_time() - began)
    return min(times)


async def _row(name, events, work, runs=RUNS):
    costs = [await _cpu(lambda r=read: work(r), runs) / events * 1e6 for read in READERS.values()]
    cells = [f"{costs[0]:.1f}", *(f"{cost:.1f} ({cost / costs[0]:.1f}x)" for cost in costs[1:])]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


async def _beside_a_chat(url):
    print(f"| µs of CPU an event | {' | '.join(READERS)} |\n|---|--:|--:|--:|")
    run = workloads.text(10)
    run = run._replace(events=[re.sub(rb'(?<=") |\\n', b"", event) for event in run.events])
    for name, load in {
        "20 tokens": workloads.text(20 / 8000),
        "8,000 tokens": workloads.text(),
        "80,000 tokens": workloads.text(10),
        "80,000 tokens with no boundary": run,
    }.items():
        memory = workloads.MemoryTransport(load.events)
        await _row(f"{name}, from memory", len(load.events), lambda read, t=memory: read(t))
    async with HttpChatTransport(url, body={"scale": 1}) as transport:
        await _row("8,000 tokens in a burst, over a socket", 8005, lambda read: read(transport))
    async with HttpChatTransport(f"{url}/crowd") as transport:
        await _row(
            "200 chats at 20 tokens a second, over sockets",
            200 * server.CROWD_TOKENS,
            lambda read: asyncio.gather(*(read(transport) for _ in range(200))),
            runs=1,
        )


async def _served():
    print("\n| ms of CPU a request | serve | serve with that relay |\n|---|--:|--:|")
    for name, tokens, messages, count in [
        ("20 tokens", 20, 0, 200),
        ("8,000 tokens", 8000, 0, 3),
        ("80,000 tokens", 80_000, 0, 1),
        ("20 tokens, after 200 messages", 20, 200, 20),
        ("20 tokens, after 2,000 messages", 20, 2000, 5),
    ]:
        events, cells = workloads.text(tokens / 8000).events, []
        source = workloads.MemoryTransport(events, serializes=False)
        for transport in source, Relay(source, ai.map_text(str.upper), on_finish=lambda _: None):
            async with serve(transport) as url:
                command = [sys.executable, "-m", __spec__.name, url, str(messages), str(count)]
                cost = await _cpu(
                    lambda c=command: asyncio.to_thread(subprocess.run, c, check=True), runs=2
                )
            cells.append(f"{cost / count * 1e3:.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


async def _ask(url, messages, count):
    """The client, in a process of its own so that its CPU time is not counted."""
    body = json.dumps({"id": "chat", "messages": [*workloads.history(int(messages)), QUESTION]})
    async with aiohttp.ClientSession() as http:
        for _ in range(int(count)):
            async with http.post(url, data=body) as response:
                assert (await response.read()).endswith(b"[DONE]\n\n")


def report():
    with server.running() as url:
        asyncio.run(_beside_a_chat(url))
    asyncio.run(_served())


if __name__ == "__main__":
    asyncio.run(_ask(*sys.argv[1:])) if sys.argv[1:] else report()
