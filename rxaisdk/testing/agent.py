"""The demo's agent. It is a fixed script: there is no model behind it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..protocol import ToolState, ToolUIPart, UIMessage

Chunk = dict[str, Any]
Script = Iterator[Chunk | float]
"""Chunks, and pauses in seconds."""

_TRAINS = [
    {"departs": "08:10", "arrives": "14:55", "price": 64},
    {"departs": "09:40", "arrives": "16:20", "price": 49},
    {"departs": "12:05", "arrives": "19:01", "price": 58},
]


def respond(messages: list[UIMessage]) -> Script:
    last = messages[-1] if messages else UIMessage("", "user", ())
    calls = [part for part in last.parts if isinstance(part, ToolUIPart)]
    if calls and calls[-1].state is ToolState.APPROVAL_RESPONDED:
        return _conclude(last.id, calls[-1])
    return _search(len(messages))


def _stream(kind: str, id: str, text: str) -> Script:
    yield {"type": f"{kind}-start", "id": id}
    for word in re.findall(r"\S+\s*", text):
        yield 0.03
        yield {"type": f"{kind}-delta", "id": id, "delta": word}
    yield {"type": f"{kind}-end", "id": id}


def _call(id: str, name: str, arguments: dict[str, str]) -> Script:
    yield {"type": "tool-input-start", "toolCallId": id, "toolName": name}
    for piece in re.findall(r".{1,9}", json.dumps(arguments)):
        yield 0.03
        yield {"type": "tool-input-delta", "toolCallId": id, "inputTextDelta": piece}
    yield {"type": "tool-input-available", "toolCallId": id, "toolName": name, "input": arguments}


def _search(turn: int) -> Script:
    search, booking = f"search-{turn}", f"book-{turn}"
    yield 0.2
    yield {"type": "start", "messageId": f"demo-{turn}", "messageMetadata": {"scripted": True}}
    yield {"type": "start-step"}
    yield from _stream(
        "reasoning", "r", "A train is wanted. I will search, then ask before I book."
    )
    yield from _stream(
        "text", "t", "I am a **scripted** demo agent, not a model. Let me look for trains."
    )
    yield from _call(search, "search_trains", {"from": "Oslo", "to": "Bergen"})
    for found in range(1, len(_TRAINS) + 1):
        yield 0.2
        progress = {"label": "Searching timetables", "done": found, "total": len(_TRAINS)}
        yield {"type": "data-progress", "id": search, "data": progress, "transient": True}
        output = {"type": "tool-output-available", "toolCallId": search, "output": _TRAINS[:found]}
        yield output | ({"preliminary": True} if found < len(_TRAINS) else {})
    yield {
        "type": "source-url",
        "sourceId": "s",
        "url": "https://example.com/",
        "title": "Timetable",
    }
    yield {"type": "finish-step"}
    yield {"type": "start-step"}
    rows = "".join(f"| {t['departs']} | {t['arrives']} | €{t['price']} |\n" for t in _TRAINS)
    table = f"| Departs | Arrives | Price |\n|---|---|---|\n{rows}"
    yield from _stream("text", "t", f"I found three:\n\n{table}\nThe **09:40** is the cheapest.")
    yield from _call(booking, "book_train", {"departs": "09:40"})
    yield {
        "type": "tool-approval-request",
        "approvalId": f"approval-{turn}",
        "toolCallId": booking,
        "reason": "The ticket costs €49.",
    }
    yield {"type": "finish-step"}
    yield {"type": "finish", "finishReason": "tool-calls"}


def _conclude(message_id: str, call: ToolUIPart) -> Script:
    yield {"type": "start", "messageId": message_id}
    yield 0.2
    if call.approval and call.approval.approved:
        ticket = {"ticket": "DEMO-940", "seat": "12A"}
        yield {"type": "tool-output-available", "toolCallId": call.tool_call_id, "output": ticket}
        text = "Booked: seat **12A** on the 09:40. It is only a demo, so do not go to the station."
    else:
        yield {"type": "tool-output-denied", "toolCallId": call.tool_call_id}
        text = "Understood. I have booked nothing."
    yield {"type": "start-step"}
    yield from _stream("text", "t", text)
    yield {"type": "finish-step"}
    yield {"type": "finish", "finishReason": "stop"}
