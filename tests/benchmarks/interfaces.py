"""Every other interface that users call, on an input and on one ten times as large."""

import asyncio
import gc
import json
import os
import pty
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import reactivex as rx

from rxaisdk import ChatController, ChatRequest, UIMessage, read_message
from rxaisdk import operators as ai
from rxaisdk.notebook import ChatWidget, timeline
from rxaisdk.recording import Recording, RecordingTransport
from rxaisdk.testing import AsgiTransport, check_stream
from rxaisdk.transports import HttpChatTransport, WebSocketChatTransport

from . import server, workloads


def cpu(action, runs=3):
    def once():
        gc.collect()
        began = time.process_time()
        action()
        return time.process_time() - began

    return min(once() for _ in range(runs))


def converse(transport, watch=lambda chat: None, **options):
    async def main():
        async with ChatController(transport) as chat:
            watch(chat)
            (await chat.send_text("Go", **options)).raise_for_error()

    asyncio.run(main())


def watching(workload, watch):
    return lambda: converse(workloads.MemoryTransport(workload.events), watch)


def at_a_terminal(*arguments):
    """The CPU seconds that a command takes when it draws on a pseudo-terminal."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40"}
    before = sum(os.times()[2:4])
    with subprocess.Popen(
        [sys.executable, "-m", "rxaisdk", *arguments], stdout=theirs, env=environment
    ):
        os.close(theirs)
        try:
            while os.read(ours, 2**16):
                pass
        except OSError:
            os.close(ours)
    return sum(os.times()[2:4]) - before


def per_event(scale, url, folder):
    """(name, workload, action) for each interface that takes a stream."""
    text, agent, data = workloads.text(scale), workloads.agent(scale), workloads.data(scale)
    body = b"".join(agent.events)
    pipeline = rx.from_iterable(text.events).pipe(
        ai.sse_lines(), ai.parse_events(), ai.scan_snapshots()
    )
    reads = [body[at : at + 16384] for at in range(0, len(body), 16384)]
    path, scaled = folder / f"{scale}.jsonl", {"extra_body": {"scale": scale}}
    spelled = workloads.json_text(scale)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            headers = [(k.encode(), v.encode()) for k, v in workloads.HEADERS.items()]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            for event in [*text.events, b""]:
                await send({"type": "http.response.body", "body": event, "more_body": bool(event)})

    def record():
        converse(RecordingTransport(workloads.MemoryTransport(agent.events), path, overwrite=True))

    def piped(workload, source, operator):
        return workload, watching(
            workload, lambda chat: getattr(chat, source).pipe(operator).subscribe()
        )

    yield "The three bare operators", text, pipeline.subscribe
    yield "`read_message`", agent, lambda: read_message(body)
    yield "A chat, 16 KB reads", agent, lambda: converse(workloads.MemoryTransport(reads))
    yield "A chat over HTTP", text, lambda: converse(HttpChatTransport(url), **scaled)
    yield "A chat over WebSocket", text, lambda: converse(WebSocketChatTransport(url), **scaled)
    yield "A chat over `AsgiTransport`", text, lambda: converse(AsgiTransport(app))
    yield "A chat with `throttle`", *piped(text, "snapshots", ai.throttle(1 / 30))
    yield "A chat with `tool_calls`", *piped(agent, "snapshots", ai.tool_calls())
    yield "A chat with `last_message`", *piped(agent, "snapshots", ai.last_message())
    yield (
        "A chat with `data_of`",
        *piped(data, "data_events", ai.data_of("job", dict[str, int | str])),
    )
    yield "A chat with `partial_json`", *piped(spelled, "events", ai.partial_json())
    yield (
        "A chat with `ChatWidget`",
        text,
        watching(text, lambda chat: ChatWidget(chat, interval=0.001)),
    )
    yield "A chat being recorded", agent, record
    yield "`Recording.load`", agent, lambda: Recording.load(path)
    recording = Recording.load(path)
    yield "`Recording.snapshots`", agent, recording.snapshots().subscribe
    yield "`to_dataframe`", agent, recording.to_dataframe
    yield "`timeline`, drawn", agent, lambda: timeline(recording)._repr_png_()
    yield "`check_stream`", agent, lambda: check_stream(body)


def measure(scale, url, folder):
    for name, workload, action in per_event(scale, url, folder):
        yield name, "event", cpu(action) / len(workload.events)
    text, empty, path = workloads.text(scale), folder / "empty", folder / "text"
    empty.write_bytes(workloads.text(0.001).events[-1])
    path.write_bytes(b"".join(text.events))
    drawing = at_a_terminal("replay", path) - at_a_terminal("replay", empty)
    yield "`rxaisdk replay` at a terminal", "event", drawing / len(text.events)
    answer = read_message(workloads.agent(0.05).events).to_json()
    stored = [
        m | {"parts": answer["parts"]} if n % 2 else m
        for n, m in enumerate(workloads.history(100 * scale))
    ]
    stored = json.loads(json.dumps(stored))
    messages = list(map(UIMessage.from_json, stored))
    yield (
        "`from_json`",
        "message",
        cpu(lambda: list(map(UIMessage.from_json, stored))) / len(stored),
    )
    yield "`to_json`", "message", cpu(ChatRequest("c", messages).to_json) / len(stored)
    transport, tiny = HttpChatTransport(url), {"extra_body": {"scale": 0.001}}
    sending = cpu(lambda: converse(transport, lambda chat: chat.seed_messages(messages), **tiny))
    yield "A send over HTTP, by its history", "message", sending / len(stored)


def report():
    print("| Interface | Per | µs, small | µs, large |\n|---|---|--:|--:|")
    with server.running() as url, tempfile.TemporaryDirectory() as folder:
        small, large = (list(measure(scale, url, Path(folder))) for scale in (1, 10))
    for (name, unit, seconds), (*_, at_scale) in zip(small, large, strict=True):
        print(f"| {name} | {unit} | {seconds * 1e6:.1f} | {at_scale * 1e6:.1f} |")
    start_up = min(at_a_terminal("--help") for _ in range(5))
    print(f"\n`rxaisdk --help` takes {start_up * 1000:.0f} ms of CPU.")
