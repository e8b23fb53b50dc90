"""Timing each turn of a chat, for the `metrics` of its `finishes`."""

import asyncio

from ..operators import TurnMetrics
from ..operators.metrics import Stopwatch
from ..protocol import ChatSnapshot
from .state.chat_state import Step
from .state.effects import RequestSent, ToolRan
from .subject import IsolatedSubject


class TurnTimer:
    """Times one turn. It listens to the tokens only if it is given the chat's `steps`."""

    def __init__(self, steps: IsolatedSubject[Step] | None) -> None:
        self._watch = Stopwatch()
        self._clock = asyncio.get_running_loop().time
        self._subscription = steps and steps.listen(self._on_step)

    def on_effect(self, effect: RequestSent | ToolRan) -> None:
        if isinstance(effect, RequestSent):
            self._watch.request(effect.time, effect.pause)
        else:
            self._watch.client_tool(*effect)

    def metrics(self, snapshot: ChatSnapshot) -> TurnMetrics:
        """As `Turn.metrics`, which works from the events that it keeps. This keeps none."""
        is_whole = self._subscription and not (snapshot.error or snapshot.last_turn_aborted)
        return self._watch.metrics(None if is_whole else self._clock())

    def stop(self) -> None:
        if self._subscription:
            self._subscription.dispose()

    def _on_step(self, step: Step) -> None:
        for event in step[1].new_events:
            self._watch.event(event, self._clock())
