"""A recording's events as a pandas DataFrame."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._util.text import well_formed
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
    # JSON can spell a lone surrogate, which a column of strings cannot hold.
    return (
        entry.time if request.exchange.is_timed else math.nan,
        request.turn,
        well_formed(entry.type),
        _id_of(payload),
        len(entry.data.encode()),
        payload,
        well_formed(request.exchange.chat_id),
        request.number,
        entry.number,
        entry.not_applied is None,
        entry.not_applied and well_formed(entry.not_applied),
        entry.data,
    )


def _id_of(payload: Any) -> Any:
    if isinstance(payload, dict):
        for key in "id", "toolCallId", "approvalId", "sourceId", "messageId":
            if key in payload:
                id = payload[key]
                return well_formed(id) if isinstance(id, str) else id
    return None
