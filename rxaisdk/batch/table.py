"""Results as rows."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..protocol.internal import copy_json, open_calls
from .prompts import flat_fields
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
    retries: int | None
    deltas: int
    usage: dict[str, int] | None
    started: float | None
    waited: float | None
    lag: float | None
    time_to_first_token: float | None
    duration: float
    median_gap: float | None
    longest_gap: float | None
    metadata: list[Any]


TIMES = "time_to_first_token", "median_gap", "longest_gap", "duration"
SECONDS = *TIMES, "started", "waited", "lag"


def row_of(result: BatchResult) -> ResultRow:
    metrics, error, reply = result.metrics, result.error, result.reply
    return ResultRow(
        text=None if error else reply.text if reply else "",
        status="error" if error else "ready",
        error=str(error) if error else None,
        finish_reason=result.snapshot.finish_reason,
        tools=[name for name, _ in result.tools],
        pending_approvals=[approval.tool_name for approval in result.snapshot.pending_approvals],
        open_calls=[] if error else [call.tool_name for call in open_calls(result.snapshot)],
        requests=metrics.requests,
        retries=result.retries,
        deltas=result.deltas,
        usage=result.usage,
        started=result.started,
        waited=result.waited,
        lag=result.lag,
        time_to_first_token=metrics.time_to_first_token,
        duration=metrics.duration,
        median_gap=result.median_gap,
        longest_gap=result.longest_gap,
        metadata=copy_json(result.metadata),
    )


def to_dataframe(results: Iterable[BatchResult]) -> "pandas.DataFrame":
    """A row for each of `results`, by `index`, with a column for each field. It needs pandas."""
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ImportError("to_dataframe needs pandas: install the `notebook` extra") from error

    own = {"index", "prompt", *ResultRow._fields}
    fields: dict[str, Any] = {}
    rows = []
    for result in each_result(results):
        carried = flat_fields(result.fields, own)
        fields |= carried
        rows.append(
            {"index": result.index, "prompt": result.prompt, **carried, **row_of(result)._asdict()}
        )
    frame = pandas.DataFrame(rows, columns=["index", "prompt", *fields, *ResultRow._fields])
    numbers = dict.fromkeys(SECONDS, float) | dict.fromkeys(("index", "requests", "deltas"), int)
    return frame.astype(numbers).set_index("index").sort_index(kind="stable")
