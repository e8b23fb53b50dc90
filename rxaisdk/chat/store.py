"""The chat's one scan, and what hangs on it: the job that runs, and the subscribers."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from reactivex import Observer, abc
from reactivex.disposable import SingleAssignmentDisposable

from .._util.callbacks import LOGGED_ERRORS, call_and_log, log
from .._util.loops import hand_over, running_loop
from ..operators.metrics import first_event
from ..operators.stage import Inlet, join, scan
from ..protocol import (
    ChatError,
    ChatSnapshot,
    DataEvent,
    PendingApproval,
    ResetStepEvent,
    ToolApprovalRequestEvent,
    UIStreamEvent,
)
from ..protocol.internal import Messages, NewEvents, ReadStage, looks_different, one_edit
from .approvals import OpenApprovals
from .jobs.runner import Jobs
from .state.chat_state import (
    Begin,
    CallPredicate,
    ChatFinishDetails,
    ChatState,
    CutShort,
    Effect,
    Notice,
    Release,
)
from .state.inputs import Command, Sent, Stop, ToolReported, Waiter
from .state.reducer import Step, reduce
from .subject import IsolatedSubject

T = TypeVar("T")


class Pipeline(Observer[Step]):
    """Inputs change the state at once. Only their delivery waits, for the one under way."""

    def __init__(self, chat: ChatState) -> None:
        super().__init__()
        self.loop = running_loop()
        self.state, self.snapshot = chat, chat.snapshot
        self.is_reducing = False
        """The reducer is in the user's `merge_metadata`, so commands must wait."""
        self.snapshots: IsolatedSubject[ChatSnapshot] = IsolatedSubject(
            self.report_error, lambda: [self._shown]
        )
        self.events: IsolatedSubject[UIStreamEvent] = IsolatedSubject(self.report_error)
        self.data_events: IsolatedSubject[DataEvent] = IsolatedSubject(self.report_error)
        self._open = OpenApprovals()
        self.approvals: IsolatedSubject[PendingApproval] = IsolatedSubject(
            self.report_error, self._open.each
        )
        self.checkpoints: IsolatedSubject[Messages] = IsolatedSubject(self.report_error)
        self.finishes: IsolatedSubject[ChatFinishDetails] = IsolatedSubject(self.report_error)
        self.errors: IsolatedSubject[ChatError] = IsolatedSubject(self.report_error)
        self.stops: IsolatedSubject[None] = IsolatedSubject(self.report_error)
        self.rests: IsolatedSubject[None] = IsolatedSubject(self.report_error)
        """Each time that a step leaves nothing running."""
        self._shown = self._saved = chat.snapshot
        self._outbox: deque[Step | Callable[[], object]] = deque()
        self._is_delivering = False
        self._following: list[Waiter] = []
        self._asked_at: float | None = None
        self._escaped: BaseException | None = None
        if chat.sent:
            self._announce_approvals(None)
        inputs: Inlet[Any] = Inlet()
        seed: Step = chat, chat.snapshot, ()
        join(scan(reduce, seed)(inputs), self)
        self._push = inputs.observer.on_next
        self.jobs = Jobs(chat.settings, self._push, self.report_error)

    @property
    def has_loop(self) -> bool:
        """Whether a command that is given now could start a job."""
        return bool(running_loop() or (self.loop and self.loop.is_running()))

    def settle_in(self) -> None:
        """Make the running loop the chat's, unless it has one that runs."""
        if not (self.loop and self.loop.is_running()):
            self.loop = running_loop() or self.loop

    async def idle(self) -> ChatSnapshot:
        rested = asyncio.Event()

        def wake(_: None) -> None:
            rested.set()

        self.settle_in()
        self.rests.listen(wake)
        try:
            while True:
                await self.jobs.all_done()
                await self.jobs.settled()
                await asyncio.sleep(0)  # What a subscriber has made a task of begins now.
                if not self.state.is_busy and self.jobs.is_quiet:
                    return self.snapshot
                if self.state.is_busy:
                    rested.clear()
                    await rested.wait()
        finally:
            self.rests.forget(wake)

    def dispatch(self, command: Command) -> None:
        """Run `command` on the chat's thread. If that is this one, its exception is raised here."""
        here = running_loop()
        if self.loop is not here and hand_over(
            self.loop, partial(call_and_log, self.dispatch, command)
        ):
            return
        if self.is_reducing and here:
            here.call_soon(call_and_log, self.dispatch, command)
            return
        self.loop = here or self.loop
        self._push(command)

    def subscribe(
        self, subject: IsolatedSubject[T], observer: abc.ObserverBase[T]
    ) -> abc.DisposableBase:
        subscription = SingleAssignmentDisposable()

        def add() -> None:
            if hand_over(self.loop, add):
                return
            self.settle_in()
            if self._is_delivering:
                subscription.disposable = subject.add(observer)
            else:  # As a delivery, so that what its first value sets off comes in order.
                self._outbox.append(add)
                self._drain()

        add()
        return subscription

    def report_error(self, error: BaseException) -> None:
        """Deal with what a subscriber or a job raised. It may be a host's way to stop a script."""
        if isinstance(error, LOGGED_ERRORS):
            return log.error("A subscriber or callback raised", exc_info=error)
        waiters = {*self._following, *self.state.waiters}
        for waiter in waiters:
            waiter.interrupt(error)
        if not waiters:
            self._escaped = error
        if self.state.is_busy:
            self._push(Stop())

    def on_next(self, step: Step) -> None:
        chat, snapshot, new_events = step
        self.snapshot = snapshot
        if chat is not self.state:
            self.state = chat
            if chat.command_error:
                raise chat.command_error
            self.jobs.follow(chat.job)
            if chat.reader.stage is ReadStage.CLOSING:
                self.jobs.expect_close()
        elif not self._is_delivering:  # A plain event.
            self._is_delivering = True
            try:
                if self.events.listeners or self.data_events.listeners:
                    self._announce(new_events)
                shown, self._shown = self._shown, snapshot
                if looks_different(shown, snapshot):
                    self.snapshots.emit(snapshot)
                if (
                    self._open
                    or len(new_events) != 1
                    or type(new_events[0]) is ToolApprovalRequestEvent
                ):
                    self._announce_approvals(shown, new_events)
            finally:
                self._is_delivering = False
            if self._outbox or self._escaped:
                self._drain()
            return
        self._outbox.append(step)
        if not self._is_delivering:
            self._drain()

    def _drain(self) -> None:
        self._is_delivering = True
        try:
            while self._outbox:
                item = self._outbox.popleft()
                self._deliver(*item) if isinstance(item, tuple) else item()
        finally:
            self._is_delivering = False
        if self.rests.listeners and not self.state.is_busy:
            self.rests.emit(None)
        escaped, self._escaped = self._escaped, None
        if escaped:
            raise escaped

    def _deliver(self, chat: ChatState, snapshot: ChatSnapshot, new_events: NewEvents) -> None:
        effects = chat.effects
        self._announce(new_events)
        before, self._shown = self._shown, snapshot
        for effect in effects:
            if type(effect) is Release:  # This snapshot may belong to the next turn already.
                effect.waiter.leave()
        if looks_different(before, snapshot):
            # By value too, since a command can rebuild a snapshot without changing what it shows.
            if self.snapshots.listeners and (one_edit(before, snapshot) or before != snapshot):
                self.snapshots.emit(snapshot)
            self._announce_approvals(before, new_events)
        for effect in effects:
            self._perform(effect)
        effects.clear()  # The events that follow share this state.
        if chat.is_closed and not self._outbox:
            self._complete()

    def _announce(self, new_events: NewEvents) -> None:
        for event in new_events:
            if self._asked_at is not None:
                first_event.set((event, asyncio.get_running_loop().time() - self._asked_at))
                self._asked_at = None
            self.events.emit(event)
            if type(event) is DataEvent:
                self.data_events.emit(event)

    def _announce_approvals(self, before: ChatSnapshot | None, new_events: NewEvents = ()) -> None:
        drops_parts = any(type(event) is ResetStepEvent for event in new_events)
        for approval in self._open.follow(None if drops_parts else before, self._shown):
            self.approvals.emit(approval)

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Notice.CHECKPOINT:
                saved, self._saved = self._saved, self._shown
                if self.checkpoints.listeners and saved.messages != self._shown.messages:
                    self.checkpoints.emit(self._shown.messages)
            case Begin(waiter):
                self._following.append(waiter)
                waiter.begin()
            case Sent(time, _, is_resume):
                if not is_resume or not self.state.reader.delivered.count:
                    self._asked_at = time
                for waiter in self._following:
                    waiter.on_sent(effect)
            case ChatFinishDetails():
                self.finishes.emit(effect)
            case Release(waiter, snapshot):
                waiter.end(snapshot)
                self._following = [other for other in self._following if other is not waiter]
            case ToolReported():
                for waiter in self._following:
                    waiter.on_tool(effect)
            case CutShort(error):
                self.jobs.note_cut_short(error)
            case Notice.SEEDED:
                self._saved = self._shown
            case Notice.STOPPED:
                self.stops.emit(None)
            case ChatError():
                self.errors.emit(effect)
            case CallPredicate():
                try:
                    self.jobs.ask(effect)
                except BaseException as error:
                    self.report_error(error)
            case _:
                self._push(effect)

    def _complete(self) -> None:
        public = self.snapshots, self.events, self.data_events, self.approvals
        for subject in *public, self.checkpoints, self.finishes:
            subject.close()
