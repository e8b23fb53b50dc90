"""RxPY operators. Each keeps its state per subscription and passes the scheduler on."""

from .data import data_of, latest_data
from .deltas import partial_json, reasoning_deltas, text_deltas
from .metrics import TurnMetrics, turn_metrics
from .rewrite import map_text
from .snapshots import last_message, statuses, tool_calls
from .stream import parse_events, scan_snapshots, sse_lines, to_sse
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
