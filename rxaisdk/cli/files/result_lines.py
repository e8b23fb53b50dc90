"""One line of a results file. This is a stored format: docs/batches.md describes it."""

import json
from contextlib import suppress
from typing import Any

from ...batch import BatchResult
from ...batch.table import TIMES, row_of
from ...protocol import ChatError, ChatHttpError
from ...protocol.internal import dumps

FORMAT = 1
_OPENING = b'{"index":'

# Spelled out, since every other key of a stored line is taken for one that was carried through.
OWN_KEYS = frozenset(
    [
        *("index", "text", "status", "error", "finish_reason", "tools", "pending_approvals"),
        *("requests", "tokens", "time_to_first_token", "duration", "median_gap", "longest_gap"),
        *("open_calls", "metadata", "cause", "messages", "format"),
    ]
)

Entry = dict[str, Any]
"""`prompt`, and the keys that are carried through."""
Line = dict[str, Any]


def line_of(index: int, entry: Entry, result: BatchResult) -> Line:
    row = row_of(result)._asdict()
    row |= {name: round(row[name], 6) for name in TIMES if row[name]}
    rest = {"cause": _cause(result.error), "messages": result.snapshot.messages, "format": FORMAT}
    return {"index": index, **entry, **row, **rest}


def _cause(error: ChatError | None) -> str | None:
    if isinstance(error, ChatHttpError):
        return f"HTTP {error.status_code}"
    # The nearest class that users know by name.
    known = (kind for kind in type(error).__mro__ if kind.__name__.startswith(("Chat", "Ai")))
    return next(known).__name__ if error else None


def read_line(data: bytes) -> Line:
    """Raises `ValueError`, with the end of a sentence about the line."""
    try:
        line = json.loads(data)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON") from None
    if not isinstance(line, dict) or type(line.get("format")) is not int:
        raise ValueError("is not a result")
    if line["format"] > FORMAT:
        raise ValueError(f"has format {line['format']}, which needs a newer rxaisdk")
    is_whole = (
        type(line.get("index")) is int
        and line["index"] >= 0
        and line.get("status") in ("ready", "error")
        and all(type(line.get(name)) in (int, float, type(None)) for name in TIMES)
    )
    if not is_whole:
        raise ValueError("is a damaged result")
    return line


def is_torn(data: bytes) -> bool:
    """Whether this is the start of a result and no more. A loss of power can add zeros to it."""
    if data.endswith(b"\n"):
        return False
    with suppress(ValueError, RecursionError):
        json.loads(data)
        return False
    return _OPENING.startswith(data.rstrip(b"\0")[: len(_OPENING)])


def fingerprint(line: Entry | Line) -> int:
    """Of the prompt and the carried keys. It holds for this process only."""
    entry = {key: item for key, item in line.items() if key not in OWN_KEYS}
    return hash(dumps(sorted(entry.items())))
