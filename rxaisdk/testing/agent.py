"""The demo's agent. It is a fixed script: there is no model behind it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..protocol import ToolState, ToolUIPart, UIMessage

Chunk = dict[str, Any]
Script = Iterator[Chunk | float]
"""The chunks of a response, with pauses in seconds between them."""

_RETURN_TRIP = "Book a return trip"
"""The one message that leads to two approvals."""

_TRAINS = [
    {"departs": "08:10", "arrives": "14:55", "price": 64},
    {"departs": "09:40", "arrives": "16:20", "price": 49},
    {"departs": "12:05", "arrives": "19:01", "price": 58},
]


def respond(messages: list[UIMessage]) -> Script:
    last = messages[-1] if messages else UIMessage("", "user", ())
    answered = [call for call in last.tool_calls() if call.state is ToolState.APPROVAL_RESPONDED]
    if answered:
        return _conclude(last.id, answered)
    return _search(len(messages), is_return=last.text == _RETURN_TRIP)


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


def _ask_to_book(key: str, departs: str) -> Script:
    yield from _call(f"book-{key}", "book_train", {"departs": departs})
    yield {
        "type": "tool-approval-request",
        "approvalId": f"approval-{key}",
        "toolCallId": f"book-{key}",
        "reason": "The ticket costs €49.",
    }


def _search(turn: int, *, is_return: bool) -> Script:
    search = f"search-{turn}"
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
    yield from _ask_to_book(str(turn), "09:40")
    if is_return:
        yield from _ask_to_book(f"{turn}-back", "17:30")
    yield {"type": "finish-step"}
    yield {"type": "finish", "finishReason": "tool-calls"}


def _conclude(message_id: str, calls: list[ToolUIPart]) -> Script:
    yield {"type": "start", "messageId": message_id}
    yield 0.2
    booked = []
    for call in calls:
        id = call.tool_call_id
        if call.approval and call.approval.approved:
            departs = "17:30" if id.endswith("-back") else "09:40"
            booked.append(departs)
            ticket = {"ticket": f"DEMO-{int(departs.replace(':', ''))}", "seat": "12A"}
            yield {"type": "tool-output-available", "toolCallId": id, "output": ticket}
        else:
            yield {"type": "tool-output-denied", "toolCallId": id}
    text = "Understood. I have booked nothing."
    if booked:
        trains = " and the ".join(booked)
        text = f"Booked: seat **12A** on the {trains}."
        text += " It is only a demo, so do not go to the station."
    yield {"type": "start-step"}
    yield from _stream("text", "t", text)
    yield {"type": "finish-step"}
    yield {"type": "finish", "finishReason": "stop"}
