"""Batches: the CPU time of a prompt, and the memory as the prompts grow in number."""

import asyncio
import itertools
import json
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from rxaisdk import ChatController
from rxaisdk.batch import run_batch, to_dataframe
from rxaisdk.notebook import latency
from rxaisdk.relay import serve

from . import workloads
from .interfaces import cpu

SIZES = 1_000, 10_000
CONCURRENCY = 20


def transport(tokens):
    deltas = [{"type": "text-delta", "id": "t", "delta": t} for t in workloads.tokens(tokens)]
    chunks = [{"type": "start"}, *deltas, {"type": "finish"}]
    return workloads.MemoryTransport([f"data: {json.dumps(c)}\n\n".encode() for c in chunks])


def batch(route, count, keep=False):
    async def main():
        results = run_batch(route, itertools.repeat("Go", count), concurrency=CONCURRENCY)
        return await (results.to_list() if keep else results.count())

    return asyncio.run(main())


def by_hand(route, count):
    """Bare chats in a pool, which take no times and keep nothing."""

    async def lane():
        for _ in range(count // CONCURRENCY):
            async with ChatController(route) as chat:
                (await chat.send_text("Go")).raise_for_error()

    async def main():
        await asyncio.gather(*(lane() for _ in range(CONCURRENCY)))

    asyncio.run(main())


def peak_kib(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / 1024
    finally:
        tracemalloc.stop()


# A child starts with its parent's peak of memory, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
unit = 2**20 if sys.platform == "darwin" else 2**10
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit)
"""


def command(*arguments):
    """Its CPU seconds, and the most MiB that it held."""
    words = [sys.executable, "-c", MEASURE, sys.executable, "-m", "rxaisdk", *map(str, arguments)]
    return map(float, subprocess.check_output(words).split())


def report():
    print(
        "| From memory | Prompts | Tokens each | µs a prompt | Bare chats |\n|---|--:|--:|--:|--:|"
    )
    for count, tokens in (SIZES[0], 20), (SIZES[1], 20), (100, 2000):
        route = transport(tokens)
        ours, bare = (cpu(partial(run, route, count)) / count * 1e6 for run in (batch, by_hand))
        print(f"| `run_batch` | {count:,} | {tokens:,} | {ours:,.0f} | {bare:,.0f} |", flush=True)

    print("\n| Prompts | `run_batch`, peak KiB | `to_dataframe`, ms | `latency`, ms |")
    print("|--:|--:|--:|--:|")
    for count in SIZES:
        peak = peak_kib(partial(batch, transport(20), count))
        results = batch(transport(20), count, keep=True)
        frame, figure = (cpu(partial(show, results)) * 1e3 for show in (to_dataframe, drawn))
        print(f"| {count:,} | {peak:,.0f} | {frame:,.0f} | {figure:,.0f} |", flush=True)

    print("\n| `rxaisdk batch` | Prompts | CPU s | Peak MiB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(commands(Path(folder)))


async def commands(folder):
    async with serve(transport(20)) as url:
        for count in 1, *SIZES, 30_000:
            prompts, out = folder / "prompts.jsonl", folder / f"{count}.jsonl"
            entries = ({"prompt": f"Question {n}, " * 10, "id": n} for n in range(count))
            prompts.write_text("\n".join(map(json.dumps, entries)))
            words = "batch", url, prompts, "--out", out, "--concurrency", CONCURRENCY
            for what in "Over HTTP", "Again, with nothing left":
                seconds, peak = await asyncio.to_thread(command, *words)
                print(f"| {what} | {count:,} | {seconds:.2f} | {peak:.1f} |", flush=True)


def drawn(results):
    return latency(results)._repr_png_()
