"""What came of one prompt."""

from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from .._util.text import excerpt
from ..operators import TurnMetrics
from ..protocol import ChatError, ChatSnapshot, UIMessage
from .prompts import Prompt


@attrs.frozen(repr=False)
class BatchResult:
    """One prompt's chat, as it ended. It pickles."""

    index: int
    """The prompt's place among the prompts, from 0."""
    prompt: Prompt
    snapshot: ChatSnapshot
    error: ChatError | None
    """Why the prompt failed. If the turn did not fail by itself, `snapshot` knows nothing of it."""
    metrics: TurnMetrics
    """Of all its turns together, less the waits for a place, for a retry and for `approve`."""
    metadata: tuple[Any, ...]
    """For each response that sent metadata, what it sent."""
    tools: tuple[tuple[str, float | None], ...]
    """For each call, the tool's name and its seconds, or None if it did not run."""
    tokens: int
    """How many deltas of text or reasoning came."""

    @property
    def reply(self) -> UIMessage | None:
        """The answer to the last message that was sent. After a failure, what had come of it."""
        return self.snapshot.reply if self.metrics.requests else None

    def __repr__(self) -> str:
        outcome = repr(self.error or excerpt(self.reply.text if self.reply else "", 60))
        return f"<BatchResult {self.index}, {outcome}>"


def each_result(results: Iterable[BatchResult]) -> Iterator[BatchResult]:
    for result in results:
        if not isinstance(result, BatchResult):
            raise TypeError(
                "this takes the BatchResults of `run_batch`, not a frame or a results file;"
                f" it got {type(result).__name__} in a {type(results).__name__}"
            )
        yield result
