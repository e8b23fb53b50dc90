"""Short words for what a stream carries."""

import json
from typing import Any, NamedTuple

from .._util.text import excerpt
from ..protocol import ChatSnapshot, DataEvent, DataUIPart


class ProgressReport(NamedTuple):
    """The progress that a data event or a data part reports."""

    label: str
    """Plain text, on one line."""
    fraction: float | None
    """From 0 to 1, or None if the data has no such number."""


def progress(event: DataEvent | DataUIPart) -> ProgressReport:
    """Read data as progress. The protocol has no format for it, so this tries common keys."""
    fields = event.data if isinstance(event.data, dict) else {event.name: event.data}

    def number(*names: str) -> float | None:
        found: list[Any] = [fields.get(name) for name in names]
        return next((n for n in found if type(n) in (int, float) and abs(n) < 1e18), None)

    done, total = number("done", "current", "completed", "step", "value"), number("total", "max")
    percent, share = number("percent", "percentage", "pct"), number("progress", "fraction")
    fraction = None
    if done is not None and total:
        fraction = done / total
    elif percent is not None:
        fraction = percent / 100
    elif share is not None:
        fraction = share if share <= 1 else share / 100
    words = (fields.get(name) for name in ("label", "message", "status", "text"))
    label = next((text for text in words if isinstance(text, str)), None)
    if fraction is None:
        return ProgressReport(excerpt(f"{event.name}: {label or brief(event.data)}", 120), None)
    return ProgressReport(excerpt(label or event.name), min(max(fraction, 0), 1))


def status_text(snapshot: ChatSnapshot) -> str:
    """Where the turn stands, as one line of plain text. It is empty if nothing is amiss."""
    if snapshot.is_streaming:
        return "Working…"
    if snapshot.error:
        return f"Failed: {excerpt(str(snapshot.error), 400)}"
    if snapshot.last_turn_aborted:
        return "Stopped."
    return "Unfinished." if snapshot.can_retry else ""


def brief(data: Any, length: int = 120) -> str:
    return excerpt(json.dumps(data, ensure_ascii=False), length)
