"""The chat's one scan, and what hangs on it: the job that runs, and the subscribers."""

from collections import deque
from functools import partial
from typing import Any, TypeVar, cast

import attrs
from reactivex import Observable, Observer, abc
from reactivex.disposable import SingleAssignmentDisposable

from ..operators.clock import hand_over, running_loop
from ..operators.stage import Inlet, join, scan
from ..protocol import (
    ChatSnapshot,
    DataEvent,
    PendingApproval,
    ToolApprovalRequestEvent,
    UIStreamEvent,
    apply_event,
)
from ..protocol.model.snapshot import looks_different
from . import turns
from .delivery import Channel, guarded
from .jobs import Jobs
from .received import DELTA_FIELDS
from .state import Announce, ChatState, Command, Effect, Release, Stopped
from .transport import as_chat_error
from .values import ChatFinishDetails

T = TypeVar("T")

Step = tuple[ChatState, ChatSnapshot, UIStreamEvent | None]
"""The state, the snapshot, and the event that led here, if it was no command.

The snapshot stands beside the state so that an event need not copy the state.
"""


def reduce(step: Step, item: Any) -> Step:
    """The reducer of the scan. It must not raise: that would end the chat's observables."""
    chat, snapshot, _ = step
    if not callable(item):
        try:
            return chat, apply_event(snapshot, item, chat.settings.merge_metadata), item
        except Exception as error:
            item = partial(_refuse_event, event=item, error=error)
    edited = attrs.evolve(chat, snapshot=snapshot, effects=[], refusal=None)
    try:
        item(edited)
    except Exception as error:
        return attrs.evolve(chat, effects=[], refusal=error), snapshot, None
    turns.show_queue(edited)
    return edited, edited.snapshot, None


def _refuse_event(chat: ChatState, event: Any, error: Exception) -> None:
    assert chat.received
    chat.effects.append(Announce(event))
    turns.end_response(chat, as_chat_error(error, "merge_metadata").at_event(chat.received.count))


class Pipeline(Observer[Step]):
    """Commands change the state at once. Only their delivery waits, for the one under way."""

    def __init__(self, chat: ChatState) -> None:
        super().__init__()
        self.loop = running_loop()
        self.snapshots = Channel[ChatSnapshot](lambda: [self._shown])
        self.events = Channel[UIStreamEvent]()
        self.data_events = Channel[DataEvent]()
        self.approvals = Channel[PendingApproval](lambda: list(self._open_approvals.values()))
        self.finishes = Channel[ChatFinishDetails]()
        self.stops = Channel[None]()
        self._step = cast(Step, (chat, chat.snapshot, None))
        self._shown = chat.snapshot
        self._open_approvals: dict[tuple[str, str], PendingApproval] = {}
        self._outbox: deque[Step] = deque()
        self._delivering = False
        self._refusal: Exception | None = None
        self._announce_approvals()
        inputs = Inlet[Any]()
        join(inputs.pipe(scan(reduce, self._step)), self)
        self._push = inputs.observer.on_next
        self.jobs = Jobs(self._push, lambda: self._step[1])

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

            def add(_: object = None) -> None:
                subscription.disposable = channel.add(observer)

            if self._delivering and self.loop is running_loop():
                add()
            else:  # As an effect, so that what its first value sets off is delivered in order.
                self.dispatch(lambda chat: chat.effects.append(Release(add, chat.snapshot)))
            return subscription

        return Observable(subscribe)

    def on_next(self, step: Step) -> None:
        """Take in `step`. Then deliver it, and the steps that subscribers set off meanwhile."""
        self._step = step
        if step[2] is None:
            if step[0].refusal:
                self._refusal = step[0].refusal
                return
            self.jobs.follow(step[0])
        if self._delivering:
            self._outbox.append(step)
            return
        self._delivering = True
        try:
            while True:
                chat, snapshot, event = step
                shown = self._shown
                if event is None:
                    self._shown = snapshot
                    self._deliver_command(chat, shown)
                else:
                    if self.events.observers or self.data_events.observers:
                        self._announce(event)
                    self._shown = snapshot
                    if snapshot._reply is not shown._reply or snapshot._frame is not shown._frame:
                        self.snapshots.emit(snapshot)
                    if self._open_approvals or type(event) is ToolApprovalRequestEvent:
                        self._announce_approvals(event)
                if not self._outbox:
                    return
                step = self._outbox.popleft()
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

    def _announce_approvals(self, cause: UIStreamEvent | None = None) -> None:
        is_automatic = isinstance(cause, ToolApprovalRequestEvent) and cause.is_automatic
        if is_automatic or type(cause) in DELTA_FIELDS or type(cause) is DataEvent:
            return  # These are frequent, and cannot open or close an approval.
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
