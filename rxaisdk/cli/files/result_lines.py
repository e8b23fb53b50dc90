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

# The keys are listed here, not derived from the row, because they are part of the stored format:
# any other key of a line counts as copied from the prompt's input.
OWN_KEYS = frozenset(
    [
        *("index", "text", "status", "error", "finish_reason", "tools", "pending_approvals"),
        *("requests", "tokens", "time_to_first_token", "duration", "median_gap", "longest_gap"),
        *("open_calls", "metadata", "cause", "messages", "format"),
    ]
)

Entry = dict[str, Any]
"""One prompt of the input: `prompt`, and any other keys, which are copied to its result."""
Line = dict[str, Any]


def line_of(index: int, entry: Entry, result: BatchResult) -> Line:
    row = row_of(result)._asdict()
    row |= {name: round(row[name], 6) for name in TIMES if row[name]}
    rest = {"cause": _cause(result.error), "messages": result.snapshot.messages, "format": FORMAT}
    return {"index": index, **entry, **row, **rest}


def _cause(error: ChatError | None) -> str | None:
    if isinstance(error, ChatHttpError):
        return f"HTTP {error.status_code}"
    # Name the nearest public class, since users do not know the internal subclasses.
    known = (kind for kind in type(error).__mro__ if kind.__name__.startswith(("Chat", "Ai")))
    return next(known).__name__ if error else None


def read_line(data: bytes) -> Line:
    """Parse a result. The text of the `ValueError` that it raises is to follow "line N"."""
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
    """Whether this is a result that was cut off. A loss of power can pad one with zeros."""
    if data.endswith(b"\n"):
        return False
    with suppress(ValueError, RecursionError):
        json.loads(data)
        return False
    return _OPENING.startswith(data.rstrip(b"\0")[: len(_OPENING)])


def fingerprint(line: Entry | Line) -> int:
    """A hash of the prompt and the keys copied with it. It is valid only in this process."""
    entry = {key: item for key, item in line.items() if key not in OWN_KEYS}
    return hash(dumps(sorted(entry.items())))
