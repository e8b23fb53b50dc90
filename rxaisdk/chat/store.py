"""The end of a chat's scan: it holds the latest step, and publishes each step in order.

A command changes the state at once, even inside a subscriber. Only the publishing of its step
waits, until the step that is under way has reached every subscriber.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any, Protocol, TypeVar

from reactivex import Observable, abc

from .._util.callbacks import LOGGED_ERRORS, call_and_log, log
from .._util.loops import call_on, hand_over, running_loop
from ..operators.stage import Inlet, Joinable
from ..protocol import ChatError, ChatSnapshot
from ..protocol.internal import Messages, forks_of
from .callbacks import CallbackRunner
from .details import ChatFinishDetails, finish_fields
from .jobs.fetch import ReadResponse
from .jobs.runner import ChatIO, JobRunner
from .state.chat_state import Step
from .state.commands import Command, Stop
from .state.effects import (
    CallPredicate,
    CommandRefused,
    Effect,
    Finished,
    FollowUp,
    Interrupted,
    Notice,
    RequestSent,
    Rested,
    ToolRan,
    TurnBegan,
    TurnEnded,
    TurnId,
)
from .subject import IsolatedSubject, Subscription
from .timing import TurnTimer

T = TypeVar("T")

_RAISED = (
    "A subscriber or callback raised. If it was a function given to an operator such as map,"
    " that subscription has ended"
)


class TurnObserver(Protocol):
    """What the store tells the object behind a `TurnId`."""

    def on_effect(self, effect: TurnBegan | TurnEnded | RequestSent | ToolRan) -> None: ...

    def stop_listening(self, last: Step) -> None: ...

    def interrupt(self, error: BaseException) -> None: ...


class ChatStore(abc.ObserverBase[Step]):
    """Takes commands from any thread, and has the jobs and the subscribers follow each step."""

    def __init__(self, seed: Step, inputs: Inlet[Any], io: ChatIO, read: ReadResponse) -> None:
        self.loop = running_loop()
        self.state, self.snapshot = seed[0], seed[1].snapshot
        self.is_reducing = False
        """The reducer is in the user's `merge_metadata`, so commands must wait."""
        self.steps: IsolatedSubject[Step] = IsolatedSubject(self.report_error, self._latest_step)
        self.checkpoints: IsolatedSubject[Messages] = IsolatedSubject(self.report_error)
        self.finishes: IsolatedSubject[ChatFinishDetails] = IsolatedSubject(self.report_error)
        self.errors: IsolatedSubject[ChatError] = IsolatedSubject(self.report_error)
        self.stops: IsolatedSubject[None] = IsolatedSubject(self.report_error)
        self.turns: dict[TurnId, TurnObserver] = {}
        """Those that have given their command, and have not ended."""
        self.callbacks = CallbackRunner()
        self._inputs = inputs
        self.jobs = JobRunner(io, read, inputs, self.callbacks, self.report_error)
        if self.jobs.saver:
            self.checkpoints.listen(self.jobs.saver.put)
        self._published, self._saved = seed, self.snapshot
        self._backlog: deque[Callable[[], object]] = deque()
        self._is_publishing = False
        self._following: list[TurnObserver] = []
        self._timer: TurnTimer | None = None
        self._rested: asyncio.Event | None = None
        self._error_to_raise: BaseException | None = None

    # Into the scan

    @property
    def has_loop(self) -> bool:
        """Whether a command that is given now could start a job."""
        return bool(running_loop() or (self.loop and self.loop.is_running()))

    def adopt_running_loop(self) -> None:
        """Make the running loop the chat's, unless it has one that runs."""
        if not (self.loop and self.loop.is_running()):
            self.loop = running_loop() or self.loop

    def dispatch(self, command: Command) -> None:
        """Run `command` on the chat's thread. If that is this one, its exception is raised here."""
        here, later = running_loop(), partial(call_and_log, self.dispatch, command)
        if self.loop is not here and hand_over(self.loop, later):
            return
        if self.is_reducing and here:
            here.call_soon(later)
            return
        self.loop = here or self.loop
        self._push(command)

    def _push(self, item: object) -> None:
        self._inputs.observer.on_next(item)

    # Out of the scan

    def observable(self, subject: IsolatedSubject[T], order: int = 0) -> Observable[T]:
        """`subject`, for any thread to subscribe to. A lower `order` gets each value sooner."""

        def add(subscription: Subscription[T]) -> None:
            self.adopt_running_loop()
            if self._is_publishing:
                subject.add(subscription)
            else:  # Through the backlog, a command given on the first value is published after it.
                self._backlog.append(partial(subject.add, subscription))
                self._drain()

        def attach(observer: abc.ObserverBase[T], _: object) -> abc.DisposableBase:
            subscription = Subscription(observer, order)
            call_on(self.loop, partial(add, subscription))
            return subscription

        return Joinable(attach)

    def on_next(self, step: Step) -> None:
        chat, reader, effects = step
        self.snapshot = reader.snapshot
        if effects or chat is not self.state or self._is_publishing:
            return self._on_change(step)
        self._is_publishing, self._published = True, step
        for subscription in self.steps.subscriptions.copy():  # This is `emit`, a call shorter.
            try:
                subscription.on_next(step)
            except BaseException as error:
                self.report_error(error)
        self._is_publishing = False
        if self._backlog or self._error_to_raise:
            self._drain()

    def on_error(self, error: Exception) -> None:
        raise error  # The scan's input never ends.

    def on_completed(self) -> None:
        pass

    def report_error(self, error: BaseException) -> None:
        """Log what a subscriber or a job raised.

        `KeyboardInterrupt` and Streamlit's rerun stop the turn instead, and its await raises them.
        """
        if isinstance(error, LOGGED_ERRORS):
            return log.error(_RAISED, exc_info=error)
        turns = {*self._following, *(self.turns[id] for id in self.state.turns)}
        for turn in turns:
            turn.interrupt(error)
        if not turns:
            self._error_to_raise = error
        if self.state.is_busy:
            self._push(Stop())

    async def idle(self) -> ChatSnapshot:
        """Wait until no job, save or callback is running or about to."""
        self.adopt_running_loop()
        while True:
            await self.settled()
            await asyncio.sleep(0)  # If a subscriber has made a task of a turn, it begins now.
            if self.state.is_busy:
                self._rested = self._rested or asyncio.Event()
                await self._rested.wait()
            elif not (self.callbacks.others(self.callbacks.tasks) or self.jobs.is_saving):
                return self.snapshot

    async def settled(self) -> None:
        """Wait for the callbacks, the saves and the closing connections, but not for the turn."""
        await self.callbacks.wait(self.callbacks.tasks)
        await self.jobs.settled()

    def _latest_step(self) -> list[Step]:
        chat, reader, _ = self._published
        return [(chat, reader.with_snapshot(reader.snapshot), ())]

    def _on_change(self, step: Step) -> None:
        """The slow path: the state has changed, there are effects, or a step is being published."""
        chat, _, effects = step
        if effects and isinstance(refused := effects[0][1], CommandRefused):
            raise refused.error
        context = None
        if chat is not self.state:
            # A step that ends a turn still belongs to it, and one that begins a turn to the new.
            context = self.state.context if chat.context is None else chat.context
            self.state = chat
            self.jobs.follow(chat)
        self._backlog.append(partial(self._publish, step, context))
        if not self._is_publishing:
            self._drain()

    def _drain(self) -> None:
        self._is_publishing = True
        try:
            while self._backlog:
                self._backlog.popleft()()
        finally:
            self._is_publishing = False
        if self._rested and not self.state.is_busy:
            self._rested.set()
            self._rested = None
        escaped, self._error_to_raise = self._error_to_raise, None
        if escaped:
            raise escaped

    def _publish(self, step: Step, context: Context | None) -> None:
        shown = self._published[1].snapshot
        chat, reader, effects = self._published = step
        for _context, effect in effects:
            if type(effect) is TurnEnded:  # This step's snapshot may be the next turn's already.
                self.turns[effect.turn].stop_listening(step)
        if self.steps.subscriptions and (reader.new_events or reader.snapshot is not shown):
            _run_in(context, self.steps.emit, step)
        for context, effect in effects:
            _run_in(context, self._perform, effect)
        if chat.is_closed and not self._backlog:
            for subject in self.steps, self.checkpoints, self.finishes:
                subject.close()

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Notice():
                self._on_notice(effect)
            case TurnBegan(id):
                self._following.append(self.turns[id])
                self.turns[id].on_effect(effect)
            case RequestSent() | ToolRan():
                if self._timer is None:
                    self._timer = TurnTimer(self.steps if self.finishes.subscriptions else None)
                self._timer.on_effect(effect)
                for turn in self._following:
                    turn.on_effect(effect)
            case Finished(snapshot, headers) if self.finishes.subscriptions:
                fields = finish_fields(snapshot, snapshot.error)
                if self._timer:
                    fields["metrics"] = self._timer.metrics(snapshot)
                self.finishes.emit(ChatFinishDetails(**fields, headers=headers))
            case Rested():
                self.jobs.end_turn(effect)
                if timer := self._timer:
                    self._timer = None
                    timer.stop()
            case TurnEnded(id):
                turn = self.turns.pop(id)
                turn.on_effect(effect)
                self._following = [other for other in self._following if other is not turn]
            case Interrupted():
                self.jobs.tell_transport(effect)
            case ChatError():
                self.errors.emit(effect)
            case CallPredicate():
                try:
                    self.jobs.call_predicate(effect)
                except BaseException as error:
                    self.report_error(error)
            case FollowUp(action):
                self._push(action)

    def _on_notice(self, notice: Notice) -> None:
        saved, shown = self._saved, self._published[1].snapshot
        if notice is Notice.CHECKPOINT:
            self._saved = shown
            if self.checkpoints.subscriptions and (
                saved.messages != shown.messages
                or forks_of(saved.messages) is not forks_of(shown.messages)
            ):
                self.checkpoints.emit(shown.messages)
        elif notice is Notice.CLOSING:
            self.jobs.expect_close()
        elif notice is Notice.SEEDED:
            self._saved = shown
        else:
            self.stops.emit(None)


def _run_in(context: Context | None, function: Callable[[T], None], argument: T) -> None:
    # Use a copy, since the turn's task may be running in the context itself.
    function(argument) if context is None else context.copy().run(function, argument)
