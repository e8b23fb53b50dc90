"""The chat's one scan, and what hangs on it: the job that runs, and the subscribers."""

import copy
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable, SingleAssignmentDisposable

from ..operators.clock import hand_over, running_loop
from ..operators.stage import scan
from ..protocol import (
    ChatSnapshot,
    DataEvent,
    PendingApproval,
    ToolApprovalRequestEvent,
    UIStreamEvent,
    apply_event,
)
from ..protocol.snapshot import looks_different
from ..protocol.value import Value
from . import turns
from .delivery import Channel, guarded
from .jobs import Jobs
from .received import DELTA_FIELDS
from .state import Announce, ChatState, Command, Effect, Release, Stopped
from .transport import as_chat_error
from .values import ChatFinishDetails

T = TypeVar("T")

Step = tuple[ChatState, ChatSnapshot, Any]
"""The state, the snapshot, and what led here: an event, None for a command, or its exception.

The snapshot stands beside the state so that an event need not copy the state.
"""


def reduce(step: Step, item: Any) -> Step:
    """The reducer of the scan. It must not raise: that would end the chat's observables."""
    chat, snapshot, _ = step
    if isinstance(item, Value):
        try:
            return chat, apply_event(snapshot, item, chat.settings.merge_metadata), item  # type: ignore[arg-type]
        except Exception as error:
            item = partial(_refuse_event, event=item, error=error)
    edited = copy.copy(chat)
    edited.snapshot, edited.effects = snapshot, []
    try:
        item(edited)
    except Exception as error:
        return chat, snapshot, error
    turns.show_queue(edited)
    return edited, edited.snapshot, None


def _refuse_event(chat: ChatState, event: Any, error: Exception) -> None:
    assert chat.received
    chat.effects.append(Announce(event))
    turns.end_response(chat, as_chat_error(error, "merge_metadata").at_event(chat.received.count))


class Pipeline:
    """Commands change the state at once. Only their delivery waits, for the one under way."""

    def __init__(self, chat: ChatState) -> None:
        self.loop = running_loop()
        self.snapshots = Channel[ChatSnapshot](lambda: [self._shown])
        self.events = Channel[UIStreamEvent]()
        self.data_events = Channel[DataEvent]()
        self.approvals = Channel[PendingApproval](lambda: list(self._open_approvals.values()))
        self.finishes = Channel[ChatFinishDetails]()
        self.stops = Channel[None]()
        self._step: Step = (chat, chat.snapshot, None)
        self._shown = chat.snapshot
        self._open_approvals: dict[tuple[str, str], PendingApproval] = {}
        self._outbox: deque[Step] = deque()
        self._delivering = False
        self._refusal: Exception | None = None
        self._announce_approvals()
        Observable(self._connect).pipe(scan(reduce, self._step)).subscribe(self._on_step)
        self.jobs = Jobs(self._push, lambda: self._step[1])

    def _connect(self, observer: abc.ObserverBase[Any], _: Any = None) -> abc.DisposableBase:
        self._push = observer.on_next
        return Disposable()

    @property
    def snapshot(self) -> ChatSnapshot:
        return self._step[1]

    def dispatch(self, command: Command) -> None:
        """Run `command` on the chat's thread. If that is this one, its exception is raised here."""
        if hand_over(self.loop, partial(guarded, self.dispatch, command)):
            return
        self.loop = running_loop() or self.loop
        self._push(command)
        refusal, self._refusal = self._refusal, None
        if refusal:
            raise refusal

    def observable(self, channel: Channel[T]) -> Observable[T]:
        def subscribe(observer: abc.ObserverBase[T], _: Any = None) -> abc.DisposableBase:
            subscription = SingleAssignmentDisposable()

            def join() -> None:
                subscription.disposable = self.in_order(lambda: channel.add(observer))

            if not hand_over(self.loop, join):
                join()
            return subscription

        return Observable(subscribe)

    def in_order(self, action: Callable[[], T]) -> T:
        """Do `action` as part of a delivery, so that what it sets off is delivered after it."""
        if self._delivering:
            return action()
        self._delivering = True
        try:
            return action()
        finally:
            self._deliver(self._outbox.popleft() if self._outbox else None)

    def _on_step(self, step: Step) -> None:
        chat, _, cause = step
        if isinstance(cause, Exception):
            self._refusal = cause
            return
        self._step = step
        if cause is None:
            self.jobs.follow(chat)
        if self._delivering:
            self._outbox.append(step)
        else:
            self._deliver(step)

    def _deliver(self, step: Step | None) -> None:
        """Deliver `step`, and then the steps that subscribers set off meanwhile."""
        self._delivering = True
        try:
            while step:
                chat, snapshot, event = step
                if event is not None and (self.events.observers or self.data_events.observers):
                    self._announce(event)
                shown, self._shown = self._shown, snapshot
                if event is None:
                    self._deliver_command(chat, shown)
                else:
                    if looks_different(shown, snapshot):
                        self.snapshots.emit(snapshot)
                    if type(event) is ToolApprovalRequestEvent or (
                        self._open_approvals and type(event) not in DELTA_FIELDS
                    ):
                        self._announce_approvals()
                step = self._outbox.popleft() if self._outbox else None
        finally:
            self._delivering = False

    def _deliver_command(self, chat: ChatState, before: ChatSnapshot) -> None:
        now = self._shown
        # By value, since a command can rebuild a snapshot without changing what it shows.
        if looks_different(before, now) and before != now:
            self.snapshots.emit(now)
        self._announce_approvals()
        for effect in chat.effects:
            self._perform(effect)
        if chat.closed and not self._outbox:
            self._complete()

    def _announce(self, event: UIStreamEvent) -> None:
        self.events.emit(event)
        if type(event) is DataEvent:
            self.data_events.emit(event)

    def _announce_approvals(self) -> None:
        known = self._open_approvals
        pending = {(a.approval_id, a.tool_call_id): a for a in self._shown.pending_approvals}
        self._open_approvals = {key: approval for key, approval in pending.items() if key in known}
        for key, approval in pending.items():
            if key not in known:
                self._open_approvals[key] = approval
                self.approvals.emit(approval)

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Release(waiter, snapshot):
                guarded(waiter, snapshot)
            case Announce(event):
                self._announce(event)
            case Stopped():
                self.stops.emit(None)
            case ChatFinishDetails():
                self.finishes.emit(effect)
            case _:
                guarded(self.dispatch, effect)

    def _complete(self) -> None:
        for channel in self.snapshots, self.events, self.data_events, self.approvals, self.finishes:
            channel.complete()
