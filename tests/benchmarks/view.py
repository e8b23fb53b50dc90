"""What a change costs in a long chat, and what a frame of markup costs in a long block."""

import statistics
import time

import reactivex as rx

from rxaisdk import ChatSnapshot, TextDeltaEvent, TextUIPart, UIMessage, apply_event, view

from ..support.markdown import long_block

BLOCKS = ["prose", "table", "list", "code", "one line"]
DELTAS, FRAMES, FRAME_SIZE = 5000, 50, 40


def a_change(message_count):
    """Microseconds from a delta's snapshot to its change, at best in five runs."""
    roles = "assistant", "user"
    messages = [UIMessage(f"m{n}", roles[n % 2], [TextUIPart("Hi")]) for n in range(message_count)]
    costs = []
    for _ in range(5):
        source, snapshots = rx.Subject(), [ChatSnapshot(messages, "streaming")]
        source.pipe(view.changes()).subscribe()
        for _ in range(DELTAS + 1):
            snapshots.append(apply_event(snapshots[-1], TextDeltaEvent("t", "word ")))
        source.on_next(snapshots[1])
        began = time.process_time()
        for snapshot in snapshots[2:]:
            source.on_next(snapshot)
        costs.append((time.process_time() - began) / DELTAS * 1e6)
    return min(costs)


def a_frame(render, source):
    """Milliseconds to render the item at the end of `source`, as it grows."""
    snapshot, last, costs = ChatSnapshot(status="streaming"), 0, []
    for end in range(len(source) - FRAMES * FRAME_SIZE, len(source) + 1, FRAME_SIZE):
        snapshot, last = apply_event(snapshot, TextDeltaEvent("t", source[last:end])), end
        (item,) = view.items(snapshot)
        began = time.process_time()
        render(item)
        costs.append((time.process_time() - began) * 1000)
    return statistics.mean(costs[1:])


def report():
    print("| Messages before | µs of CPU a change |\n|--:|--:|")
    for count in 2, 2000:
        print(f"| {count:,} | {a_change(count):.1f} |")
    print("\n| ms of CPU a frame, at 20 and 200 KB | `to_markdown` | `to_html` |\n|---|--:|--:|")
    for name in BLOCKS:
        cells = [
            ", ".join(f"{a_frame(render, long_block(name, n)):.1f}" for n in (20_000, 200_000))
            for render in (view.to_markdown, view.to_html)
        ]
        print(f"| {name} | {' | '.join(cells)} |")
