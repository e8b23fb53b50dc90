"""RxPY operators. Each keeps its state per subscription and passes the scheduler on."""

from .data import data_of
from .data import latest_data
from .deltas import partial_json
from .deltas import reasoning_deltas
from .deltas import text_deltas
from .metrics import TurnMetrics
from .metrics import turn_metrics
from .rewrite import map_text
from .snapshots import last_message
from .snapshots import statuses
from .snapshots import tool_calls
from .stream import parse_events
from .stream import scan_snapshots
from .stream import sse_lines
from .stream import to_sse
from .throttle import throttle

__all__ = [
    "TurnMetrics",
    "data_of",
    "last_message",
    "latest_data",
    "map_text",
    "parse_events",
    "partial_json",
    "reasoning_deltas",
    "scan_snapshots",
    "sse_lines",
    "statuses",
    "text_deltas",
    "throttle",
    "to_sse",
    "tool_calls",
    "turn_metrics",
]
