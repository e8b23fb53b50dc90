"""What a frame costs: in the widget, in `live`, at the terminal, and a step in the explorer."""

import asyncio
import io
import json
import os
import random
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from rxaisdk import ChatController, ChatSnapshot, TextDeltaEvent, apply_event
from rxaisdk.cli.terminal.console import Terminal
from rxaisdk.cli.terminal.view import TurnView
from rxaisdk.notebook import ChatWidget, explore
from rxaisdk.notebook.transcript import page
from rxaisdk.recording import Recording
from rxaisdk.view.transcript import Transcript

from ..support.browser import CHROMIUM, chromium, jupyter
from ..support.markdown import long_block
from ..support.streams import FINISH, START, STEP, Wire, call, delta, output, sse, text

BLOCKS = ["prose", "table", "list", "code", "one line"]
FRAMES, FRAME_SIZE = 50, 40


def cpu_ms(action):
    began = time.process_time()
    action()
    return (time.process_time() - began) * 1000


def snapshots(source):
    """A reply with all but the end of `source`, and then one for each frame."""
    snapshot, last = ChatSnapshot(status="streaming"), 0
    for end in range(len(source) - FRAMES * FRAME_SIZE, len(source) + 1, FRAME_SIZE):
        snapshot, last = apply_event(snapshot, TextDeltaEvent("t", source[last:end])), end
        yield snapshot


def in_live(source):
    transcript = Transcript(None)
    return [cpu_ms(lambda s=s: page(*transcript.render_with_queue(s))) for s in snapshots(source)]


def at_the_terminal(source):
    with patch.dict(os.environ, TERM="xterm", FORCE_COLOR="1", COLUMNS="100", LINES="40"):
        return _at_the_terminal(Terminal(), source)


def _at_the_terminal(out, source):
    out.file = io.StringIO()
    view, costs = TurnView(out, ChatSnapshot()), []
    for snapshot in snapshots(source):
        view._snapshot = snapshot
        costs.append(cpu_ms(view._draw))
    view._live.stop()
    return costs


def in_the_widget(source):
    async def main():
        async with ChatController(wire := Wire()) as chat:
            widget, costs, last = ChatWidget(chat, interval=1e9), [], 0
            chat.turn("Go").subscribe()
            for snapshot in snapshots(source):
                await wire.write(delta(snapshot.messages[-1].text[last:]))
                last = len(snapshot.messages[-1].text)
                costs.append(cpu_ms(widget._draw))
            widget.close()
            return costs

    return asyncio.run(main())


def recording(shape, events):
    """One response of about that many events."""
    if shape == "tool calls":
        chunks = []
        for n in range(events // 50):
            words = (f"word{n} " for _ in range(45))
            chunks += STEP, *text(*words), call(f"c{n}", "search", {"q": n}), output(f"c{n}", [n])
    else:
        source = long_block(shape, events * 4)
        ends = [len(source) * n // events for n in range(events + 1)]
        chunks = text(*(source[start:end] for start, end in pairwise(ends)))
    return Recording.from_bytes(sse(START, *chunks, FINISH))


def in_the_explorer(shape, events):
    """Milliseconds to open it, for the slowest of many steps, and for the median jump."""
    source, made = recording(shape, events), []
    opening = cpu_ms(lambda: made.append(explore(source)))
    (explorer,), steps, jumps = made, [], []

    def go(step):
        return cpu_ms(lambda: setattr(explorer, "step", step))

    last = explorer.step
    steps += [go(last - n) for n in range(1, 30)]
    for start in random.Random(0).sample(range(last - 30), 10):
        jumps.append(go(start))
        steps += [go(start + n) for n in range(1, 30)]
    explorer.close()
    return opening, max(steps), statistics.median(jumps)


_PRESS = """async ([key, count]) => {
    const root = [...document.querySelectorAll(".rxai-explorer")].at(-1), times = [];
    const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    for (let n = 0; n < count; n++) {
        await frame();
        const [before, began] = [root.dataset.step, performance.now()];
        root.dispatchEvent(new KeyboardEvent("keydown", { key }));
        while (root.dataset.step === before) await frame();
        times.push(performance.now() - began);
    }
    return times;
}"""


def in_a_browser(shapes, events):
    """Wall milliseconds from a key to the painted page, in JupyterLab."""
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        with jupyter(browser, Path(folder), lags=False) as server, server.open("") as notebook:
            notebook.python("from tests.benchmarks.notebook import *")
            for shape in shapes:
                outputs = notebook.run(0, f"explore(recording({json.dumps(shape)}, {events}))")
                notebook.python()
                outputs.locator(".rxai-explorer[data-step]").wait_for(timeout=120_000)
                times = notebook.page.evaluate(_PRESS, ["ArrowLeft", 40])
                yield statistics.median(times), max(times)


def report():
    print("| ms of CPU a frame, at 20 and 200 KB | Widget | `live` | Terminal |\n|---|--:|--:|--:|")
    for name in BLOCKS:
        cells = [
            ", ".join(
                f"{statistics.mean(draw(long_block(name, size))[1:]):.1f}"
                for size in (20_000, 200_000)
            )
            for draw in (in_the_widget, in_live, at_the_terminal)
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    shapes = ["prose", "table", "one line", "tool calls"]
    print("\n| Explorer, ms of CPU | Events | Open | Slowest step | Jump |\n|---|--:|--:|--:|--:|")
    for shape in shapes:
        for events in 1000, 100_000:
            figures = " | ".join(f"{ms:.0f}" for ms in in_the_explorer(shape, events))
            print(f"| {shape} | {events:,} | {figures} |")
    if CHROMIUM:
        print("\n| Key to paint, 100,000 events, ms | Median | Slowest |\n|---|--:|--:|")
        for shape, (median, slowest) in zip(shapes, in_a_browser(shapes, 100_000), strict=True):
            print(f"| {shape} | {median:.0f} | {slowest:.0f} |")
