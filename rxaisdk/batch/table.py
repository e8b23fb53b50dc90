"""Results as rows."""

from collections.abc import Iterable
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from ..protocol.internal import copy_json, open_calls
from .result import BatchResult, each_result

if TYPE_CHECKING:
    import pandas


class ResultRow(NamedTuple):
    """What a frame and a results file both say of a result, after its index and its prompt."""

    text: str | None
    status: str
    error: str | None
    finish_reason: str | None
    tools: list[str]
    pending_approvals: list[str]
    open_calls: list[str]
    requests: int
    tokens: int
    time_to_first_token: float | None
    duration: float
    median_gap: float | None
    longest_gap: float | None
    metadata: list[Any]


TIMES = "time_to_first_token", "median_gap", "longest_gap", "duration"


def row_of(result: BatchResult) -> ResultRow:
    metrics, error, reply = result.metrics, result.error, result.reply
    gaps = metrics.token_gaps
    return ResultRow(
        text=None if error else reply.text if reply else "",
        status="error" if error else "ready",
        error=str(error) if error else None,
        finish_reason=result.snapshot.finish_reason,
        tools=[name for name, _ in result.tools],
        pending_approvals=[approval.tool_name for approval in result.snapshot.pending_approvals],
        open_calls=[] if error else [call.tool_name for call in open_calls(result.snapshot)],
        requests=metrics.requests,
        tokens=result.tokens,
        time_to_first_token=metrics.time_to_first_token,
        duration=metrics.duration,
        median_gap=median(gaps) if gaps else None,
        longest_gap=max(gaps, default=None),
        metadata=copy_json(result.metadata),
    )


def to_dataframe(results: Iterable[BatchResult]) -> "pandas.DataFrame":
    """A row for each of `results`, indexed and ordered by its prompt's place. It needs pandas."""
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ImportError("to_dataframe needs pandas: install the `notebook` extra") from error

    rows = [(result.index, result.prompt, *row_of(result)) for result in each_result(results)]
    frame = pandas.DataFrame(rows, columns=["index", "prompt", *ResultRow._fields])
    numbers = dict.fromkeys(TIMES, float) | dict.fromkeys(("index", "requests", "tokens"), int)
    return frame.astype(numbers).set_index("index").sort_index(kind="stable")
