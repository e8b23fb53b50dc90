"""A recording as the timeline's lanes: one for each request and each part."""

from collections import defaultdict

import attrs

from .._util.text import excerpt
from ..operators.metrics import Stopwatch
from ..protocol import (
    AppendPartEvent,
    DataEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
    ReasoningStartEvent,
    TextDeltaEvent,
    TextEndEvent,
    TextStartEvent,
    ToolApprovalRequestEvent,
    ToolInputAvailableEvent,
    ToolInputDeltaEvent,
    ToolInputErrorEvent,
    ToolInputStartEvent,
    ToolOutputAvailableEvent,
    ToolOutputDeniedEvent,
    ToolOutputErrorEvent,
    UIStreamEvent,
)
from ..recording import Recording
from ..recording.trace import TraceEntry, trace
from .steps import FAILURE_EVENTS

_TEXT_EVENTS = (
    TextStartEvent,
    TextDeltaEvent,
    TextEndEvent,
    ReasoningStartEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
)
_NAMED_CALL_EVENTS = ToolInputStartEvent, ToolInputAvailableEvent, ToolInputErrorEvent
_OTHER_CALL_EVENTS = (
    ToolInputDeltaEvent,
    ToolApprovalRequestEvent,
    ToolOutputAvailableEvent,
    ToolOutputErrorEvent,
    ToolOutputDeniedEvent,
)


@attrs.define(eq=False)
class Lane:
    """A request or a part, from its first event to its last."""

    label: str
    kind: str
    start: float
    end: float
    ticks: list[float] = attrs.Factory(list)
    marks: list[float] = attrs.Factory(list)
    not_applied: list[float] = attrs.Factory(list)
    outcome: str = ""
    """Such as "failed" or "stopped". It is empty if all went well."""
    is_retry: bool = False
    has_result: bool = False
    time_to_first_token: float | None = None

    @property
    def title(self) -> str:
        notes = ["retry" * self.is_retry, self.outcome]
        if self.not_applied:
            notes.append(f"{len(self.not_applied):,} not applied")
        if self.time_to_first_token is not None:
            notes.append(f"first token {self.time_to_first_token * 1000:.0f} ms")
        return ": ".join(filter(None, [self.label, ", ".join(filter(None, notes))]))


def lanes_of(recording: Recording, *, is_timed: bool) -> list[Lane]:
    """The lanes in the order of their requests. Unless `is_timed`, a time is a count of steps."""
    builder = _LaneBuilder(names_chats=len(recording.chats) > 1)
    for step, entry in enumerate(trace(recording.exchanges)):
        builder.add(entry, entry.time if is_timed else step)
    return builder.all


class _LaneBuilder:
    """Sorts the entries of a trace, in order, into lanes."""

    def __init__(self, *, names_chats: bool) -> None:
        self.all: list[Lane] = []
        self._names_chats = names_chats
        # The parts of each chat's latest reply. Their ids mean nothing outside it.
        self._replies = defaultdict[str, dict[tuple[str, str | None], Lane]](dict)

    def add(self, entry: TraceEntry, time: float) -> None:
        if entry.kind == "request":
            return self._begin(entry, time)
        request, event = self._request, entry.event
        request.end = time
        if entry.kind == "end":
            if entry.request.exchange.is_timed:
                request.time_to_first_token = self._stopwatch.metrics().time_to_first_token
        elif entry.not_applied:
            request.not_applied.append(time)
        elif event and (lane := self._lane(event, time)):
            lane.end = time
            self._stopwatch.event(event, time)
            if isinstance(event, (TextDeltaEvent, ReasoningDeltaEvent, ToolInputDeltaEvent)):
                lane.ticks.append(time)
            elif lane.kind not in ("text", "reasoning") and not event.type.endswith("-start"):
                lane.marks.append(time)
                if isinstance(event, FAILURE_EVENTS):
                    lane.outcome = "failed"
                lane.has_result |= event.type.startswith("tool-output")

    def _begin(self, entry: TraceEntry, time: float) -> None:
        request, exchange = entry.request, entry.request.exchange
        chat = f"{excerpt(exchange.chat_id, 16) or 'no id'}, " * self._names_chats
        self._request = Lane(f"{chat}{entry.type} {request.number}", "request", time, time)
        self._request.outcome, self._request.is_retry = request.outcome, request.is_retry
        self.all.append(self._request)
        self._stopwatch = Stopwatch()
        self._stopwatch.request(time)
        self._parts = self._replies[exchange.chat_id]
        posted = exchange.request.messages if exchange.request else entry.snapshot.messages
        if not (exchange.is_resume or (posted and posted[-1].role == "assistant")):
            self._parts.clear()

    def _lane(self, event: UIStreamEvent, time: float) -> Lane | None:
        kind = event.type.partition("-")[0]
        key: tuple[str, str | None]
        if isinstance(event, AppendPartEvent):
            key, label, kind = ("part", str(len(self.all))), event.type, "part"
        elif isinstance(event, DataEvent):
            key, label = (event.type, event.id), event.type
        elif isinstance(event, _TEXT_EVENTS):
            key, label = (kind, event.id), kind
        elif isinstance(event, _NAMED_CALL_EVENTS):
            key, label = (kind, event.tool_call_id), event.tool_name
        elif isinstance(event, _OTHER_CALL_EVENTS):
            key, label = (kind, event.tool_call_id), event.tool_call_id
        else:
            return None
        lane = self._parts.get(key)
        # Some models give the first call of every step the same id.
        is_next_call = lane and lane.has_result and event.type.startswith("tool-input")
        if lane is None or is_next_call or (event.type.endswith("-start") and kind != "data"):
            lane = self._parts[key] = Lane(excerpt(label, 28), kind, time, time)
            self.all.append(lane)
        return lane
