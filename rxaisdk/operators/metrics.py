"""How long a response took, and where the time went."""

from collections.abc import Mapping
from itertools import pairwise

from reactivex import abc

from ..protocol import (
    AbortEvent,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    ReasoningDeltaEvent,
    StartEvent,
    TextDeltaEvent,
    ToolInputAvailableEvent,
    ToolInputDeltaEvent,
    ToolOutputAvailableEvent,
    ToolOutputDeniedEvent,
    ToolOutputErrorEvent,
    UIStreamEvent,
)
from ..protocol.model.value import Value, value
from .clock import now
from .stage import Operator, Stage, operator


@value
class TurnMetrics(Value):
    """The timing of one response, in seconds. A token is a delta of text or reasoning."""

    time_to_first_token: float | None
    token_gaps: tuple[float, ...]
    duration: float
    tool_durations: Mapping[str, float]
    """By tool call id: from the end of the input to the final result."""


def turn_metrics(
    scheduler: abc.SchedulerBase | None = None,
) -> Operator[UIStreamEvent, TurnMetrics]:
    """One `TurnMetrics` as each response ends.

    On `chat.events`, time counts from the moment that the request went out. On other sources it
    counts from the subscription, and for later responses from their first event.
    """
    return operator(lambda observer, inherited: _Metrics(observer, scheduler or inherited))


def mark_first_event(event: UIStreamEvent, waited: float) -> None:
    """Note how long a response's first event took: subscribers cannot see the request."""
    event.__dict__["_waited"] = waited


class _Response:
    def __init__(self, began: float) -> None:
        self.began = self.latest = began
        self.tokens: list[float] = []
        self.inputs: dict[str, float] = {}
        self.tools: dict[str, float] = {}

    def add(self, event: UIStreamEvent, time: float) -> None:
        self.latest = time
        match event:
            case TextDeltaEvent() | ReasoningDeltaEvent():
                self.tokens.append(time)
            case ToolInputDeltaEvent() | ToolInputAvailableEvent():
                self.inputs[event.tool_call_id] = time
            case ToolOutputAvailableEvent(preliminary=True):
                pass
            case ToolOutputAvailableEvent() | ToolOutputErrorEvent() | ToolOutputDeniedEvent():
                # An approved call got its input in an earlier response.
                began = self.inputs.get(event.tool_call_id, self.began)
                self.tools[event.tool_call_id] = time - began

    def metrics(self) -> TurnMetrics:
        tokens = self.tokens
        gaps = tuple(later - earlier for earlier, later in pairwise(tokens))
        first = tokens[0] - self.began if tokens else None
        return TurnMetrics(first, gaps, self.latest - self.began, self.tools)


class _Metrics(Stage[UIStreamEvent, TurnMetrics]):
    def __init__(
        self, observer: abc.ObserverBase[TurnMetrics], scheduler: abc.SchedulerBase | None
    ) -> None:
        super().__init__(observer, scheduler)
        self._subscribed: float | None = now(scheduler)
        self._response: _Response | None = None
        self._trailing = False  # Between `finish` and [DONE].

    def on_next(self, value: UIStreamEvent) -> None:
        time = now(self.scheduler)
        waited = value.__dict__.get("_waited")
        if waited is not None:
            self.on_end(None)  # The response before this one was cut or stopped.
            self._response = _Response(time - waited)
        elif self._response is None and (isinstance(value, StartEvent) or not self._trailing):
            self._response = _Response(time if self._subscribed is None else self._subscribed)
        self._subscribed = None
        if self._response:
            self._response.add(value, time)
        if isinstance(value, (FinishEvent, AbortEvent, ErrorEvent, DoneEvent)):
            self._trailing = not isinstance(value, DoneEvent)
            self.on_end(None)

    def on_end(self, error: Exception | None) -> Exception | None:
        response, self._response = self._response, None
        if response:
            self.emit(response.metrics())
        return error
