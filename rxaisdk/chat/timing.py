"""Timing each turn of a chat, for the `metrics` of its `finishes`."""

import asyncio

from ..operators import TurnMetrics
from ..operators.metrics import Stopwatch
from ..protocol import ChatSnapshot
from .state.chat_state import Step
from .subject import IsolatedSubject


class TurnTimer:
    """Times one turn. It listens to the tokens only if it is given the chat's `steps`."""

    def __init__(self, steps: IsolatedSubject[Step] | None) -> None:
        self.watch = Stopwatch()
        self._clock = asyncio.get_running_loop().time
        self._subscription = steps and steps.listen(self._on_step)

    def metrics(self, snapshot: ChatSnapshot) -> TurnMetrics:
        """A turn that was not cut is over at its last event, and not when the server closes."""
        is_whole = self._subscription and not (snapshot.error or snapshot.last_turn_aborted)
        return self.watch.metrics(None if is_whole else self._clock())

    def stop(self) -> None:
        if self._subscription:
            self._subscription.dispose()

    def _on_step(self, step: Step) -> None:
        for event in step[1].new_events:
            self.watch.event(event, self._clock())
