"""Making what the operators emit a stream that `useChat` reads as this library does."""

from collections.abc import Callable
from typing import Any, get_args

from ..operators.stage import EVENT_TYPES, wrong_kind
from ..protocol import (
    AbortEvent,
    DataEvent,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
    ReasoningStartEvent,
    ResetStepEvent,
    StartEvent,
    TextDeltaEvent,
    TextEndEvent,
    TextStartEvent,
    ToolInputDeltaEvent,
    ToolInputStartEvent,
    UIStreamEvent,
    UnknownStreamEvent,
)
from ..protocol.internal import FinishReason, fast_evolve

_TEXT = TextStartEvent, TextDeltaEvent, TextEndEvent
_REASONING = ReasoningStartEvent, ReasoningDeltaEvent, ReasoningEndEvent
_FAMILY: dict[type, Any] = dict.fromkeys(_TEXT, _TEXT) | dict.fromkeys(_REASONING, _REASONING)


class StreamRepairer:
    """Passes events to `emit`. `reply_id` names a reply that the stream leaves unnamed."""

    def __init__(
        self, emit: Callable[[UIStreamEvent], None], reply_id: str | None, *, is_resume: bool
    ) -> None:
        self.is_finished = False
        self._emit, self._reply_id = emit, reply_id
        self._is_midway = is_resume  # The client may have parts open that began before.
        self._open: dict[tuple[Any, str], None] = {}  # By the type of their deltas, in order.
        self._inputs: set[str] = set()

    def add(self, event: Any) -> None:
        kind = type(event)
        family = _FAMILY.get(kind)
        if family and (kind, event.id) in self._open:
            return self._emit(event)
        if kind not in EVENT_TYPES:
            raise wrong_kind(event, "events")
        if kind is UnknownStreamEvent or kind is DoneEvent:
            return
        if self._reply_id:
            event = self._named(event)
        if family:
            return self._add_to_part(event, *family)
        if kind is StartEvent:
            self._is_midway = self.is_finished = False
        elif kind is ResetStepEvent:
            self._open.clear()
            self._inputs.clear()
        elif kind is ToolInputStartEvent:
            self._inputs.add(event.tool_call_id)
        elif kind is ToolInputDeltaEvent:
            if not (event.tool_call_id in self._inputs or self._is_midway):
                return  # It names no tool to start, and the call has its whole input.
        elif kind in (FinishEvent, AbortEvent, ErrorEvent):
            self.is_finished = True
            if kind is FinishEvent and event.finish_reason not in (None, *get_args(FinishReason)):
                event = fast_evolve(event, finish_reason="other")
        self._emit(event)

    def finish(self) -> None:
        """End a stream that has stopped with no `finish`, but by no failure."""
        for kind, id in list(self._open):
            self.add(_FAMILY[kind][2](id))
        self.add(FinishEvent())

    def _named(self, event: UIStreamEvent) -> UIStreamEvent:
        """Each client would make up an id of its own, which the stored reply would lack."""
        reply_id, self._reply_id = self._reply_id, None
        if isinstance(event, StartEvent):
            return event if event.message_id else fast_evolve(event, message_id=reply_id)
        # After data, a `start` may yet come, and useChat takes a second id for a second message.
        if not (self._is_midway or isinstance(event, DataEvent | ErrorEvent)):
            self._emit(StartEvent(reply_id))
        return event

    def _add_to_part(self, event: Any, start: Any, delta: Any, end: Any) -> None:
        key = delta, event.id
        if type(event) is end:
            if key not in self._open and not self._is_midway:
                return
            self._open.pop(key, None)
        else:
            self._open[key] = None
            if type(event) is delta and not self._is_midway:
                self._emit(start(event.id))
        self._emit(event)
