"""Running a user's operators on a response, by the same rules in a chat and in a relay."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from functools import partial
from threading import get_ident
from typing import Any, Self, cast

from reactivex import Observable, abc
from reactivex.subject import Subject

from .._util.callbacks import call_and_log
from .._util.loops import call_on
from ..protocol import (
    AbortEvent,
    AiStreamError,
    ChatError,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
    ReasoningStartEvent,
    ResetStepEvent,
    ResponseInfo,
    StartEvent,
    TextDeltaEvent,
    TextEndEvent,
    TextStartEvent,
    ToolInputAvailableEvent,
    UIStreamEvent,
)
from ..protocol.internal import (
    EVENT_TYPES,
    ReadStage,
    ResponseReader,
    describe_failure,
    fast_evolve,
    final_snapshot,
)
from .stage import Joinable, Operator, Sink, Stage, join, operator

EventOperator = Operator[UIStreamEvent, UIStreamEvent]

_TEXT = TextStartEvent, TextDeltaEvent, TextEndEvent
_REASONING = ReasoningStartEvent, ReasoningDeltaEvent, ReasoningEndEvent
_PART_EVENTS: dict[type, Any] = dict.fromkeys(_TEXT, _TEXT) | dict.fromkeys(_REASONING, _REASONING)
_READING = ReadStage.READING


class OperatorError(ChatError):
    """One of the user's operators has failed. `__cause__` is what it raised."""


def operator_error(cause: Exception) -> OperatorError:
    error = OperatorError(describe_failure(cause, "an operator"))
    error.__cause__ = cause
    return error


def require_operators(operators: Iterable[EventOperator]) -> tuple[EventOperator, ...]:
    if callable(operators) or not all(map(callable, found := tuple(operators))):
        raise TypeError("operators must be a list of functions from an Observable to an Observable")
    return found


class EndCheck:
    """An operator for one response, which reads it as it came and fails if it does not end well.

    Only `reader` can tell a cut from a proper end, and only before operators have dropped events.
    `on_closing` is called when the outcome is known and only the server's close is left.
    """

    def __init__(self, reader: ResponseReader, on_closing: Callable[[], None]) -> None:
        self.reader, self.on_closing = reader, on_closing

    def __call__(self, source: Observable[UIStreamEvent]) -> Observable[UIStreamEvent]:
        return operator(lambda observer, _: _CheckedEvents(observer, self))(source)


class _CheckedEvents(Stage[UIStreamEvent, UIStreamEvent]):
    def __init__(self, observer: abc.ObserverBase[UIStreamEvent], check: EndCheck) -> None:
        super().__init__(observer)
        self._check = check

    def on_next(self, value: UIStreamEvent) -> None:
        check = self._check
        reader = check.reader = check.reader.step(value)
        if reader.state.stage is not _READING:
            if reader.state.stage is ReadStage.CLOSED:
                return self.on_completed()
            check.on_closing()
        self.emit(value)

    def on_end(self, error: Exception | None) -> Exception | None:
        assert isinstance(error, ChatError | None)
        return final_snapshot(self._check.reader, error).error


def apply_operators(operators: Sequence[EventOperator], response: ResponseInfo) -> EventOperator:
    """Pass a response, from `EndCheck`, through `operators`, and keep their output a whole stream.

    The output comes on the subscriber's event loop. It fails with the source's own error, or with
    an `OperatorError`. If the operators complete early, the open parts and the stream are ended.
    """

    def apply(source: Observable[UIStreamEvent]) -> Observable[UIStreamEvent]:
        return Joinable(lambda observer, _: _Chain(observer, response).start(source, operators))

    return apply


def _applied(each: EventOperator, events: Observable[UIStreamEvent]) -> Observable[UIStreamEvent]:
    if not isinstance(result := each(events), Observable):
        raise TypeError(
            f"it must return an Observable, not a {type(result).__name__}."
            " Pass map_text(fn), and not map_text"
        )
    return result


class _Chain(Stage[UIStreamEvent, UIStreamEvent]):
    """One response's way through the user's operators.

    source ─► on_next ─► the operators ─► _on_output ─► _pass_on ─► observer
    """

    def __init__(self, observer: abc.ObserverBase[UIStreamEvent], response: ResponseInfo) -> None:
        super().__init__(observer)
        self._response = response
        self._loop, self._thread, self._context = (
            asyncio.get_running_loop(),
            get_ident(),
            copy_context(),
        )
        self._input: abc.ObserverBase[UIStreamEvent] = Sink(self._pass_on, self._end)
        self._subscription: abc.DisposableBase | None = None
        self._from_threads: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._source_error: Exception | None = None
        self._source_has_ended = self._source_had_finish = False
        self._is_finished = False
        self._is_midway = response.is_resume  # The reader may have parts open from before.
        self._owes_start = self._has_tool_call = False
        # The parts that are open, in order: the type of their deltas, and their id.
        self._open: dict[tuple[Any, str], None] = {}

    def start(self, source: Observable[UIStreamEvent], operators: Sequence[EventOperator]) -> Self:
        def connect() -> None:
            if not (self.upstream or self.is_disposed):
                self.upstream = join(source, self)

        def subscribe(observer: abc.ObserverBase[UIStreamEvent], _: object) -> abc.DisposableBase:
            # Reading waits for this, so an operator that subscribes late, as `concat` does, misses
            # nothing. The subject lets an operator subscribe more than once.
            subscription = subject.subscribe(observer)
            call_on(self._loop, connect)
            return subscription

        if not operators:
            connect()
            return self
        subject = self._input = Subject[UIStreamEvent]()
        try:
            events = _applied(operators[0], Observable(subscribe))
            for each in operators[1:]:
                events = _applied(each, events.map(self._with_response))
            end = partial(self._enqueue_on_loop, self._end)
            self._subscription = events.subscribe(self._on_output, end, partial(end, None))
        except Exception as error:
            self._end(error)
        if self.is_disposed:
            self.dispose()
        return self

    def dispose(self) -> None:
        super().dispose()
        if self._subscription:
            call_and_log(self._subscription.dispose)

    # From the source to the operators

    def on_next(self, value: UIStreamEvent) -> None:
        kind = type(value)
        if kind is FinishEvent or kind is AbortEvent:
            self._source_had_finish = True
        elif kind is StartEvent and self._is_midway:
            self._owes_start = True  # The reader knows a replay by its `start`, so it must get one.
        if kind is not DoneEvent:
            try:
                self._input.on_next(value)
            except Exception as error:
                self._end(error)

    def on_error(self, error: Exception | None) -> None:
        self._source_error, self._source_has_ended = error, True
        try:
            # The operators have had the server's `error` chunk as an event.
            is_clean = error is None or isinstance(error, AiStreamError)
            self._input.on_completed() if is_clean else self._input.on_error(cast(Exception, error))
        except Exception as raised:
            self._end(raised)

    def _with_response(self, event: Any) -> Any:
        is_new = type(event) in EVENT_TYPES and event.response is None
        return fast_evolve(event, response=self._response) if is_new else event

    # From the operators to the observer

    def _on_output(self, event: UIStreamEvent) -> None:
        if self._from_threads or get_ident() != self._thread:
            self._enqueue_on_loop(self._pass_on, event)
        else:
            self._pass_on(event)

    def _enqueue_on_loop(self, call: Callable[[Any], None], argument: object) -> None:
        """RxPY's timers fire on threads. What they emit moves to the loop, and keeps its order."""
        if not self.is_disposed:
            self._from_threads.append((call, argument))
            if get_ident() == self._thread:
                self._run_enqueued()
            else:
                self._loop.call_soon_threadsafe(self._run_enqueued, context=self._context)

    def _run_enqueued(self) -> None:
        while self._from_threads:
            call, argument = self._from_threads.popleft()
            call(argument)

    def _pass_on(self, event: Any) -> None:
        kind = type(event)
        if kind not in EVENT_TYPES:
            return self._end(TypeError(f"it must emit events, not a {kind.__name__}"))
        if self._owes_start:
            self._owes_start = False
            if kind is not StartEvent:
                self._pass_on(StartEvent())
        if event.response is None:
            event = self._with_response(event)
        if kind in _PART_EVENTS:
            if (kind, event.id) not in self._open and not self._follow_part(event):
                return
        elif kind is StartEvent:
            self._is_midway = self._is_finished = False
        elif kind is ToolInputAvailableEvent:
            self._has_tool_call = True
        elif kind is ResetStepEvent:
            self._open.clear()
        elif kind is FinishEvent or kind is AbortEvent or kind is ErrorEvent:
            self._is_finished = True
        elif kind is DoneEvent:
            return
        self.emit(event)

    def _follow_part(self, event: Any) -> bool:
        """Supply the start of a part that has none. Return False for an end that has none."""
        start, delta, end = _PART_EVENTS[type(event)]
        if type(event) is end:
            return self._open.pop((delta, event.id), False) is None or self._is_midway
        self._open[delta, event.id] = None
        if type(event) is delta and not self._is_midway:
            self.emit(start(event.id, response=self._response))
        return True

    def _end(self, error: Exception | None) -> None:
        if error is None:
            self._complete()
        elif error is self._source_error:
            self.finish(error)
        elif isinstance(error, AiStreamError):
            self._pass_on(ErrorEvent(error.error_text))
            self.finish()
        else:
            self.finish(operator_error(error))

    def _complete(self) -> None:
        if not self._is_finished:
            if isinstance(self._source_error, AiStreamError):  # An operator has dropped its chunk.
                return self.finish(self._source_error)
            for kind, id in list(self._open):
                self._pass_on(_PART_EVENTS[kind][2](id))
            is_cut = not self._source_had_finish and (
                self._source_error or not self._source_has_ended
            )
            if is_cut and self._has_tool_call:
                # The call's request for approval may be in what was cut off, so it must not run.
                self._pass_on(AbortEvent())
            elif is_cut or self._source_had_finish:
                self._pass_on(FinishEvent())
        if self._source_has_ended:
            self.emit(DoneEvent(response=self._response))
        self.finish()
