"""What each option on a token's path adds to a plain chat, and what versions cost."""

import asyncio
import json

from opentelemetry.sdk.trace import TracerProvider

from rxaisdk import ChatController, TransportWrapper, dump_messages, load_messages
from rxaisdk import operators as ai

from . import peer, workloads
from .interfaces import cpu

TRACER = TracerProvider().get_tracer("benchmark")
OPTIONS = {
    "A wrapper": {"wraps": True},
    "`timeout`": {"timeout": 60},
    "`tracer`": {"tracer": TRACER},
    "`on_finish`, which times each token": {"on_finish": peer.ignore},
    "`operators`, with a filter": {"operators": [lambda events: events.filter(bool)]},
    "`operators`, with `map_text`": {"operators": [ai.map_text(str.upper)]},
}


def seconds(events, turns, wraps=False, **options):
    async def converse():
        transport = workloads.MemoryTransport(events)
        for _ in range(turns):
            chat = ChatController(TransportWrapper(transport) if wraps else transport, **options)
            chat.snapshots.subscribe(peer.read_last_part)
            (await chat.send_text("Go")).raise_for_error()

    return cpu(lambda: asyncio.run(converse()), runs=5)


def versions(count):
    """µs for each regenerate, switch, and version that is stored and loaded."""
    chat = ChatController(workloads.MemoryTransport(workloads.text(0.001).events))

    async def regenerate():
        await chat.send_text("Go")
        for _ in range(count):
            await chat.regenerate()

    def switch():
        for version in range(100):
            chat.switch_version(1, version)

    def store():
        text = dump_messages(chat.snapshot.messages, versions=True)
        assert len(json.loads(text)["branches"]) == count
        load_messages(text)

    making = cpu(lambda: asyncio.run(regenerate()), runs=1)
    return [1e6 * each for each in (making / count, cpu(switch) / 100, cpu(store) / count)]


def report():
    sizes = (workloads.text(0.0025).events, 200), (workloads.text(10).events, 1)
    plain = [seconds(*size) for size in sizes]
    print("| Times a plain chat | 20 tokens | 80,000 tokens |\n|---|--:|--:|")
    for name, options in OPTIONS.items():
        ratios = (seconds(*size, **options) / base for size, base in zip(sizes, plain, strict=True))
        print(f"| {name} | {' | '.join(f'{ratio:.1f}' for ratio in ratios)} |", flush=True)
    print("\n| Versions | µs a regenerate | µs a switch | µs a version, stored and loaded |")
    print("|--:|--:|--:|--:|")
    for count in 100, 1000:
        print(f"| {count:,} | {' | '.join(f'{each:.0f}' for each in versions(count))} |")
