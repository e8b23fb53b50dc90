"""How long a response took, and where the time went."""

from collections.abc import Mapping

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
from ..protocol.internal import NO_EXTRA, Value, value
from .clock import now
from .stage import Operator, Stage, operator


@value
class TurnMetrics(Value):
    """The timing of a response or a turn, in seconds. A token is a delta of text or reasoning."""

    time_to_first_token: float | None
    token_gaps: tuple[float, ...]
    """Between each token and the next of the same response."""
    duration: float
    tool_durations: Mapping[str, float]
    """By tool call id: from the end of the input to the final result, or a client tool's run."""
    requests: int = 1
    """How many were sent, retries and reconnects included."""


def turn_metrics(
    scheduler: abc.SchedulerBase | None = None,
) -> Operator[UIStreamEvent, TurnMetrics]:
    """One `TurnMetrics` as each response ends, by the clock of `scheduler` or of the loop.

    On `chat.events`, time counts from the moment that the request was sent. On other sources it
    counts from the subscription, and for later responses from their first event.
    """
    return operator(lambda observer, inherited: _Metrics(observer, scheduler or inherited))


class Stopwatch:
    """Works out `TurnMetrics` from requests and events with their times."""

    def __init__(self, client_tools: Mapping[str, float] = NO_EXTRA) -> None:
        self._began = self._asked = self._latest = self._paused = 0.0
        self._requests = 0
        self._first: float | None = None
        self._token: float | None = None
        self._gaps: list[float] = []
        self._inputs: dict[str, float] = {}
        self._tools = dict(client_tools)

    def request(self, time: float, pause: float = 0.0) -> None:
        """A request has been sent. The `pause` before it is left out of all times."""
        self._paused += pause
        time -= self._paused
        self._began = self._began if self._requests else time
        self._asked = self._latest = time
        self._requests, self._token = self._requests + 1, None

    def event(self, event: UIStreamEvent, time: float) -> None:
        time = self._latest = time - self._paused
        match event:
            case TextDeltaEvent() | ReasoningDeltaEvent():
                if self._token is not None:
                    self._gaps.append(time - self._token)
                elif self._first is None:
                    self._first = time - self._began
                self._token = time
            case ToolInputDeltaEvent() | ToolInputAvailableEvent():
                self._inputs[event.tool_call_id] = time
            case ToolOutputAvailableEvent(preliminary=True):
                pass
            case ToolOutputAvailableEvent() | ToolOutputErrorEvent() | ToolOutputDeniedEvent():
                # An approved call got its input in an earlier response.
                began = max(self._inputs.get(event.tool_call_id, self._asked), self._asked)
                self._tools[event.tool_call_id] = time - began

    def client_tool(self, tool_call_id: str, seconds: float) -> None:
        self._tools[tool_call_id] = seconds

    def metrics(self, end: float | None = None) -> TurnMetrics:
        last = self._latest if end is None else end - self._paused
        duration = last - self._began if self._requests else 0.0
        return TurnMetrics(self._first, tuple(self._gaps), duration, self._tools, self._requests)


class _Metrics(Stage[UIStreamEvent, TurnMetrics]):
    """Finds where each response begins and ends, and runs a `Stopwatch` over it."""

    def __init__(
        self, observer: abc.ObserverBase[TurnMetrics], scheduler: abc.SchedulerBase | None
    ) -> None:
        super().__init__(observer, scheduler)
        self._subscribed: float | None = now(scheduler)
        self._watch: Stopwatch | None = None
        self._asked_at: float | None = None
        self._trailing = False  # Between `finish` and [DONE].

    def on_next(self, value: UIStreamEvent) -> None:
        if not self.require_event(value):
            return
        time = now(self.scheduler)
        response = value.response
        if response and response.asked_at is not None and response.asked_at != self._asked_at:
            self._asked_at = response.asked_at
            self._begin(time - (response.clock() - response.asked_at))
        elif self._watch is None and (isinstance(value, StartEvent) or not self._trailing):
            self._begin(time if self._subscribed is None else self._subscribed)
        self._subscribed = None
        if self._watch:
            self._watch.event(value, time)
        if isinstance(value, (FinishEvent, AbortEvent, ErrorEvent, DoneEvent)):
            self._trailing = not isinstance(value, DoneEvent)
            self.on_end(None)

    def _begin(self, time: float) -> None:
        self.on_end(None)  # The response before this one may have been cut or stopped.
        self._watch = Stopwatch()
        self._watch.request(time)

    def on_end(self, error: Exception | None) -> Exception | None:
        watch, self._watch = self._watch, None
        if watch:
            self.emit(watch.metrics())
        return error
