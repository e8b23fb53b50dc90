"""The explorer, the timeline and the DataFrame on large recordings."""

import json
from functools import partial

from rxaisdk.notebook import explore, timeline
from rxaisdk.recording import Recording

from ..support.streams import FINISH, HEADERS, STEP, call, output, sse, start, text
from .notebook import cpu_ms

EVENTS_A_TURN = 200


def recorded(events, chats):
    """A recording's file, with that many events in turns of text and calls."""
    lines, time = [{"format": "rxaisdk-recording", "version": 1}], 0.0
    transcripts = [[] for _ in range(chats)]
    for turn in range(1, events // EVENTS_A_TURN + 1):
        messages = transcripts[turn % chats]
        said = [{"type": "text", "text": f"Question {turn}"}]
        messages.append({"id": f"u{turn}", "role": "user", "parts": said})
        chunks = [start(f"a{turn}")]
        for step in range(6):
            words = (f"word{n} " for n in range(28))
            chunks += (
                STEP,
                *text(*words),
                call(f"c{step}", "search", {"q": turn}),
                output(f"c{step}"),
            )
        body = {"id": f"chat-{turn % chats}", "messages": list(messages)}
        records = [{"kind": "send", "body": body}]
        records.append({"kind": "response", "status": 200, "headers": HEADERS})
        records += ({"kind": "data", "text": sse(chunk).decode()} for chunk in [*chunks, FINISH])
        for record in [*records, {"kind": "end", "how": "closed"}]:
            lines.append(record | {"exchange": turn, "time": (time := time + 0.02)})
        messages.append({"id": f"a{turn}", "role": "assistant", "parts": said})
    return "\n".join(map(json.dumps, lines)).encode()


def costs(events, chats):
    content = recorded(events, chats)
    yield cpu_ms(partial(Recording.from_bytes, content))
    recording, made = Recording.from_bytes(content), []
    yield cpu_ms(lambda: made.append(explore(recording)))
    for request in {"action": "filter", "text": "d26 w"}, {"action": "seek", "to": events / 100}:
        yield cpu_ms(partial(made[0]._handle_request, request, ()))
    made.pop().close()
    yield cpu_ms(lambda: timeline(recording)._repr_png_())
    yield cpu_ms(recording.to_dataframe)


def report():
    list(costs(EVENTS_A_TURN, 1))  # This pays for the imports.
    print("| ms of CPU | Load | `explore` | First search | Jump | `timeline`, drawn | Frame |")
    print("|---|" + "--:|" * 6)
    for events, chats in (1000, 1), (10_000, 1), (100_000, 1), (100_000, 100):
        cells = " | ".join(f"{cost:,.0f}" for cost in costs(events, chats))
        print(f"| {events:,} events in {chats} chat{'s' * (chats > 1)} | {cells} |")
