"""A recording's events as a pandas DataFrame."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .exchange import Exchange
from .trace import TraceEntry, trace

if TYPE_CHECKING:
    import pandas

_COLUMNS = [
    *("time", "turn", "type", "id", "size", "payload"),
    *("chat", "request", "event", "applied", "problem", "data"),
]


def events_frame(exchanges: Sequence[Exchange]) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_dataframe needs pandas: install the `notebook` extra") from error
    rows = [_row(entry) for entry in trace(exchanges) if entry.kind == "event"]
    # Without the cast, `frame[frame.applied]` would take an empty column for a list of names.
    return pandas.DataFrame(rows, columns=_COLUMNS).astype({"applied": bool})


def _row(entry: TraceEntry) -> tuple[Any, ...]:
    request, payload = entry.request, entry.payload()
    return (
        entry.time if request.exchange.is_timed else math.nan,
        request.turn,
        entry.type,
        _id_of(payload),
        len(entry.data.encode()),
        payload,
        request.exchange.chat_id,
        request.number,
        entry.number,
        entry.not_applied is None,
        entry.not_applied,
        entry.data,
    )


def _id_of(payload: Any) -> Any:
    if isinstance(payload, dict):
        for key in "id", "toolCallId", "approvalId", "sourceId", "messageId":
            if key in payload:
                return payload[key]
    return None
