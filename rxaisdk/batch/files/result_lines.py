"""One line of a results file. docs/reference/batches.md describes this stored format."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from ...operators import TurnMetrics
from ...protocol import ChatError, ChatHttpError, ChatSnapshot, ChatStatus, load_messages
from ...protocol.internal import dumps
from ..prompts import flat_fields
from ..result import BatchResult
from ..table import SECONDS, row_of

FORMAT = 2
LONGEST_LINE = 2**30
_OPENING = b'{"index":'

# The keys are listed here, not derived from the row, because they are part of the stored format:
# any other key of a line counts as copied from the prompt's input.
_KEYS_OF_FORMAT_1 = frozenset(
    [
        *("index", "text", "status", "error", "finish_reason", "tools", "pending_approvals"),
        *("requests", "tokens", "time_to_first_token", "duration", "median_gap", "longest_gap"),
        *("open_calls", "metadata", "cause", "messages", "format"),
    ]
)
_OWN_KEYS = _KEYS_OF_FORMAT_1 | {
    *("retries", "deltas", "usage", "started", "waited", "lag"),
    *("gaps", "tool_times", "call_times", "renamed", "settings"),
}

Line = dict[str, Any]


def flat_entry(entry: Mapping[str, Any]) -> Line:
    """A prompt and its fields, under the names that they have in a line."""
    return flat_fields(entry, _OWN_KEYS)


def line_of(index: int, result: BatchResult, settings: Mapping[str, str]) -> Line:
    row, fields = row_of(result)._asdict(), flat_entry(result.fields)
    row |= {name: _rounded(row[name]) for name in SECONDS}
    return {
        "index": index,
        "prompt": result.prompt,
        **fields,
        **row,
        "cause": _cause(result.error),
        "messages": result.snapshot.messages,
        "gaps": [round(gap, 6) for gap in result.metrics.token_gaps],
        "tool_times": [_rounded(seconds) for _, seconds in result.tools],
        "call_times": {id: _rounded(time) for id, time in result.metrics.tool_durations.items()},
        "renamed": {new: old for new, old in zip(fields, result.fields, strict=True) if new != old},
        "settings": settings,
        "format": FORMAT,
    }


def _rounded(seconds: float | None) -> float | None:
    return seconds and round(seconds, 6)


def result_of(line: Line) -> BatchResult:
    """The reverse of `line_of`. It raises as `read_line` does."""
    try:
        error = _error(line["cause"], line["error"]) if line["status"] == "error" else None
        messages, status = load_messages(line["messages"]), ChatStatus(line["status"])
        fields = {line["renamed"].get(key, key): line[key] for key in line if key not in _OWN_KEYS}
        times = line["time_to_first_token"], tuple(line["gaps"]), line["duration"]
        measured = "deltas", "retries", "started", "waited", "lag", "median_gap", "longest_gap"
        return BatchResult(
            line["index"],
            fields.pop("prompt"),
            ChatSnapshot(messages, status, error, line["finish_reason"]),
            error,
            TurnMetrics(*times, line["call_times"], line["requests"]),
            tuple(line["metadata"]),
            tuple(zip_longest(line["tools"], line["tool_times"])),
            fields=fields,
            **{name: line[name] for name in measured},
        )
    except (ChatError, LookupError, TypeError, AttributeError):
        raise ValueError("is a damaged result") from None


def _error(cause: str, message: str) -> ChatError:
    if cause.startswith("HTTP "):
        return ChatHttpError(message, status_code=int(cause[5:]))
    kinds = {kind.__name__: kind for kind in ChatError.__subclasses__()}
    error = kinds.get(cause, ChatError)(message)
    error.args = (message,)  # The message was shortened once already.
    return error


def _cause(error: ChatError | None) -> str | None:
    if isinstance(error, ChatHttpError):
        return f"HTTP {error.status_code}"
    # Name the nearest public class, since users do not know the internal subclasses.
    known = (kind for kind in type(error).__mro__ if kind.__name__.startswith(("Chat", "Ai")))
    return next(known).__name__ if error else None


def read_line(data: bytes) -> Line:
    """Parse a result of any format. The text of its `ValueError` is to follow "line N"."""
    try:
        line: Line = json.loads(data)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON") from None
    if not isinstance(line, dict) or type(line.get("format")) is not int:
        raise ValueError("is not a result")
    if line["format"] > FORMAT:
        raise ValueError(f"has format {line['format']}, which needs a newer rxaisdk")
    if line["format"] == 1:
        line = _upgraded(line)
    is_whole = (
        type(line.get("index")) is int
        and line["index"] >= 0
        and line.get("status") in ("ready", "error")
        and all(type(line.get(name)) in (int, float, type(None)) for name in SECONDS)
        and all(type(line.get(name)) in (int, type(None)) for name in ("retries", "deltas"))
        and isinstance(line.get("metadata"), list)
        and isinstance(line.get("settings"), dict)
    )
    if not is_whole:
        raise ValueError("is a damaged result")
    return line


def _upgraded(line: Line) -> Line:
    """A line of format 1 in today's form. What that format did not keep is None, or empty."""
    own = {key: item for key, item in line.items() if key in _KEYS_OF_FORMAT_1}
    given = {key: item for key, item in line.items() if key not in own}
    entry = flat_entry(given)
    return {
        **entry,
        **own,
        **dict.fromkeys(("retries", "started", "waited", "lag")),
        "deltas": own.get("tokens"),
        "gaps": [],
        "tool_times": [],
        "call_times": {},
        "renamed": {new: old for new, old in zip(entry, given, strict=True) if new != old},
        "settings": {},
    }


def is_torn(data: bytes) -> bool:
    """Whether this is a result that was cut off. A loss of power can pad one with zeros."""
    if data.endswith(b"\n"):
        return False
    with suppress(ValueError, RecursionError):
        json.loads(data)
        return False
    return _OPENING.startswith(data.rstrip(b"\0")[: len(_OPENING)])


def fingerprint(line: Line) -> int:
    """A hash of the prompt and the keys copied with it. It is valid only in this process."""
    entry = {key: item for key, item in line.items() if key not in _OWN_KEYS}
    return hash(dumps(sorted(entry.items())))
