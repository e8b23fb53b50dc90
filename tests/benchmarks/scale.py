"""Memory, many chats at once, and the import."""

import asyncio
import gc
import json
import os
import resource
import statistics
import subprocess
import sys
import time
import tracemalloc

from rxaisdk import ChatController, UIMessage
from rxaisdk.transports import HttpChatTransport

from . import server, workloads
from .peer import read_last_part


def _traced(make):
    """The megabytes that the result of `make` holds, and that result."""
    gc.collect()
    tracemalloc.start()
    result = make()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size / 1e6, result


def memory():
    transport = workloads.MemoryTransport(workloads.text(10).events)

    def keep_all():
        chat, kept = ChatController(transport), []
        chat.snapshots.subscribe(kept.append)
        asyncio.run(chat.send_text("Go"))
        return kept

    size, kept = _traced(keep_all)
    print(f"| All {len(kept):,} snapshots of an 80,000-delta turn | {size:.0f} MB |")
    size, _ = _traced(lambda: [s for s in keep_all() if s.messages and s.messages[-1].text])
    print(f"| The same, after reading the text of each | {size:.0f} MB |")

    async def converse():
        chat = ChatController(workloads.MemoryTransport(short, serializes=False))
        for _ in range(1000):
            await chat.send_text("Go")
        return chat

    short = workloads.text(0.01).events
    size, chat = _traced(lambda: asyncio.run(converse()))
    stored = json.dumps([message.to_json() for message in chat.snapshot.messages])
    alone, _ = _traced(lambda: list(map(UIMessage.from_json, json.loads(stored))))
    print(f"| A chat after 1,000 turns | {size:.1f} MB; its transcript alone, {alone:.1f} MB |")


async def _crowd(url, count):
    delays, first_tokens, ends = [], [], []

    async def converse(transport, name):
        chat, written = ChatController(transport, id=name), []
        chat.events.subscribe(lambda e: written.append(e.extra["at"]) if e.extra else None)
        chat.events.take(1).subscribe(lambda _: first_tokens.append(time.monotonic()))
        chat.snapshots.subscribe(
            lambda _: written and delays.append(time.monotonic() - written.pop())
        )
        text = (await chat.send_text("Go")).raise_for_error().messages[-1].text
        ends.append(time.monotonic())
        assert text == "".join(f"{name}.{n} " for n in range(server.CROWD_TOKENS))

    async with HttpChatTransport(f"{url}/crowd") as transport:
        await asyncio.gather(*(converse(transport, str(n)) for n in range(count)))
    assert max(first_tokens) < min(ends)
    return len(delays) / (max(ends) - min(first_tokens)), statistics.quantiles(delays, n=100)[-1]


def _crowd_in_this_process(url, count=1000):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before, began = peak(), time.process_time()
    rate, p99 = asyncio.run(_crowd(url, count))
    cpu = (time.process_time() - began) * 1e6 / (count * server.CROWD_TOKENS)
    figures = (
        f"{rate:,.0f} events/s as offered, {cpu:.0f} µs of CPU each, p99 delay {p99 * 1000:.0f} ms"
    )
    print(f"| {count:,} chats at once | {figures}, {(peak() - before) / count:.0f} KB a chat |")


def crowd():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    with server.running() as url:
        # Through a shell, since a direct child would inherit this process's peak memory.
        command = ["sh", "-c", '"$@"; exit', "-", sys.executable, "-m", __name__, url]
        subprocess.run(command, check=True)


def new_chat(count=300):
    transport = workloads.MemoryTransport(workloads.text(10 / 8000).events)

    async def converse(subscriber):
        began = time.process_time()
        for _ in range(count):
            chat = ChatController(transport)
            if subscriber:
                chat.snapshots.subscribe(subscriber)
            await chat.send_text("Go")
        return (time.process_time() - began) * 1e6 / count

    alone, read = (min(asyncio.run(converse(s)) for _ in range(9)) for s in (None, read_last_part))
    print(f"| A new chat and a turn of ten tokens | {alone:.0f} µs; {read:.0f} µs if it is read |")


IMPORT = """
import time, reactivex, cattrs
began = time.perf_counter()
import rxaisdk
print(time.perf_counter() - began)
"""


def import_time():
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", IMPORT]
    seconds = statistics.median(
        float(subprocess.check_output(command, env=environment)) for _ in range(11)
    )
    print(f"| `import rxaisdk`, after reactivex and cattrs | {seconds * 1000:.0f} ms |")


def report():
    print("| Case | Result |\n|---|---|", flush=True)
    memory()
    sys.stdout.flush()
    crowd()
    new_chat()
    import_time()


if __name__ == "__main__":
    _crowd_in_this_process(sys.argv[1])
