"""ChatController against the TypeScript client, in memory."""

import asyncio
import gc
import platform
import time

from rxaisdk import ChatController, DataUIPart, TextUIPart, ToolUIPart, UIMessage

from .. import node
from . import workloads


def ignore(snapshot):
    pass


def read_last_part(snapshot):
    for part in snapshot.messages[-1].parts[-1:] if snapshot.messages else ():
        if isinstance(part, TextUIPart):
            return part.text
        if isinstance(part, ToolUIPart):
            return part.input
        if isinstance(part, DataUIPart):
            return part.data


async def _turn(workload, subscriber):
    history = [UIMessage.from_json(message) for message in workload.history]
    chat = ChatController(workloads.MemoryTransport(workload.events), messages=history)
    chat.snapshots.subscribe(subscriber)
    gc.collect()
    before = time.process_time()
    snapshot = await chat.send_text("Go")
    micros = (time.process_time() - before) * 1e6 / len(workload.events)
    return micros, snapshot.raise_for_error().messages[-1].to_json()["parts"]


def ours(workload, subscriber=ignore, runs=9):
    results = [asyncio.run(_turn(workload, subscriber)) for _ in range(3 + runs)][3:]
    return min(micros for micros, _ in results), results[-1][1]


def theirs(workload, reads):
    slow = workload.name == "Tool input"
    given = {
        "events": [event.decode() for event in workload.events],
        "history": workload.history,
        "reads": reads,
        "warmUps": 2 if slow else 10,
        "runs": 9,
    }
    result = node.run("peer.mjs", given)
    return min(result["micros"]), result["parts"], result["version"]


def report():
    print("| Workload | Subscriber | Peer, µs | rxaisdk, µs | Ratio |\n|---|---|--:|--:|--:|")
    for reads in False, True:
        for make in workloads.ALL:
            workload = make()
            peer, expected, version = theirs(workload, reads)
            micros, parts = ours(workload, read_last_part if reads else ignore)
            assert parts == expected, f"the two clients disagree on {workload.name}"
            subscriber = "reads the last part" if reads else "is called"
            figures = f"{peer:.1f} | {micros:.1f} | {peer / micros:.1f}"
            print(f"| {workload.name} | {subscriber} | {figures} |")
    print(f"\nCPython {platform.python_version()}, Node {version}")
