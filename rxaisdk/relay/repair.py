"""Making a relay's events a stream that `useChat` reads as this library does."""

from collections.abc import Callable
from typing import Any, get_args

from ..protocol import (
    AbortEvent,
    DataEvent,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    ResetStepEvent,
    StartEvent,
    TextDeltaEvent,
    ToolInputDeltaEvent,
    ToolInputStartEvent,
    UIStreamEvent,
    UnknownStreamEvent,
)
from ..protocol.internal import FinishReason, fast_evolve


class StreamRepairer:
    """Passes events to `emit`. `reply_id` names a reply that the stream leaves unnamed."""

    def __init__(
        self, emit: Callable[[UIStreamEvent], None], reply_id: str | None, *, is_resume: bool
    ) -> None:
        self.needs_finish = not is_resume
        """It has bare parts. After a `start`, a missing `finish` may mean that more will come."""
        self._emit, self._reply_id = emit, reply_id
        self._is_midway = is_resume  # The client may have calls open that began before.
        self._inputs: set[str] = set()

    def add(self, event: Any) -> None:
        kind = type(event)
        if kind is TextDeltaEvent and not self._reply_id:
            return self._emit(event)
        if kind is UnknownStreamEvent or kind is DoneEvent:
            return
        if self._reply_id:
            event = self._named(event)
        if kind is StartEvent:
            self._is_midway = self.needs_finish = False
        elif kind is ResetStepEvent:
            self._inputs.clear()
        elif kind is ToolInputStartEvent:
            self._inputs.add(event.tool_call_id)
        elif kind is ToolInputDeltaEvent:
            if not (event.tool_call_id in self._inputs or self._is_midway):
                return  # A delta names no tool to start a call with. The whole input comes later.
        elif kind in (FinishEvent, AbortEvent, ErrorEvent):
            self.needs_finish = False
            if kind is FinishEvent and event.finish_reason not in (None, *get_args(FinishReason)):
                event = fast_evolve(event, finish_reason="other")
        self._emit(event)

    def _named(self, event: UIStreamEvent) -> UIStreamEvent:
        """Without an id, each client would make up its own, which the stored reply would lack."""
        reply_id, self._reply_id = self._reply_id, None
        if isinstance(event, StartEvent):
            return event if event.message_id else fast_evolve(event, message_id=reply_id)
        # After data, a `start` may yet come, and useChat takes a second id for a second message.
        if not (self._is_midway or isinstance(event, DataEvent | ErrorEvent)):
            self._emit(StartEvent(reply_id))
        return event
