"""The outcome of one prompt."""

from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any

import attrs

from .._util.text import excerpt
from ..operators import TurnMetrics
from ..protocol import ChatError, ChatSnapshot, UIMessage
from .prompts import Prompt
from .usage import total_usage


@attrs.frozen(repr=False, slots=False)
class BatchResult:
    """The outcome of one prompt: its chat as it ended, and its times. It can be pickled."""

    index: int
    """The prompt's index among the prompts, from 0."""
    prompt: Prompt
    snapshot: ChatSnapshot
    error: ChatError | None
    """Why the prompt failed. It can be set when `snapshot.error` is not, as after an abort."""
    metrics: TurnMetrics
    """The times of all its turns, without the waits for a slot, a retry or `approve`."""
    metadata: tuple[Any, ...]
    """The metadata of each response that sent any."""
    tools: tuple[tuple[str, float | None], ...]
    """For each call, the tool's name and its seconds, or None if it did not run."""
    deltas: int
    """How many deltas of text or reasoning arrived. One may contain many tokens: see `usage`."""
    fields: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    """The keys that came with the prompt. They are not sent."""
    retries: int | None = None
    """How many requests were repeats of one that was refused or found no connection."""
    started: float | None = None
    """Seconds from the start of the batch to the start of this chat."""
    waited: float | None = None
    """Seconds that it started behind `rate` or, with no `rate`, that it waited for a slot."""
    lag: float | None = None
    """The longest that this process was too busy to read while the chat ran, if it was measured."""
    median_gap: float | None = attrs.field()
    """The median time between two deltas of one response, in seconds."""
    longest_gap: float | None = attrs.field()
    """The longest time between two deltas of one response, in seconds."""

    @median_gap.default
    def _median_gap(self) -> float | None:
        return median(self.metrics.token_gaps) if self.metrics.token_gaps else None

    @longest_gap.default
    def _longest_gap(self) -> float | None:
        return max(self.metrics.token_gaps, default=None)

    @property
    def reply(self) -> UIMessage | None:
        """The reply to the last message that was sent. After a failure, it may be partial."""
        return self.snapshot.reply if self.metrics.requests else None

    @property
    def usage(self) -> dict[str, int] | None:
        """The route's `input_tokens`, `output_tokens` and `total_tokens`, if it sent them."""
        return total_usage(self.metadata)

    def __repr__(self) -> str:
        outcome = repr(self.error or excerpt(self.reply.text if self.reply else "", 60))
        return f"<BatchResult {self.index}, {outcome}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "tokens" in state:  # Version 0.2.0 called the deltas so, and had no later field.
            state["deltas"] = state.pop("tokens")
        BatchResult.__init__(self, **state)


def each_result(results: Iterable[BatchResult]) -> Iterator[BatchResult]:
    if isinstance(results, BatchResult):
        raise TypeError("this takes a list of results: write `await run_batch(...).to_list()`")
    for result in results:
        if not isinstance(result, BatchResult):
            raise TypeError(
                "this takes the BatchResults of `run_batch` or `load_results`, not a frame or a"
                f" results file; it got {type(result).__name__} in a {type(results).__name__}"
            )
        yield result
