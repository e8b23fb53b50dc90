"""The operators from a chat's steps to its events, snapshots and approvals."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from reactivex import abc

from ..operators.stage import Operator, Stage, operator
from ..protocol import (
    ChatSnapshot,
    DataEvent,
    PendingApproval,
    ResetStepEvent,
    ToolApprovalRequestEvent,
    ToolUIPart,
    UIPart,
    UIStreamEvent,
)
from ..protocol.internal import (
    differs_with_versions,
    is_asking,
    looks_different,
    one_edit,
    pending_approval,
    reply_of,
)
from .state.chat_state import Step
from .subject import ReportError

T = TypeVar("T")

_Key = tuple[str, str]
"""An approval's call id, and its own."""


def new_events(report_error: ReportError) -> Operator[Step, UIStreamEvent]:
    """Each event once. A step has several when a replay catches up."""
    return operator(lambda observer, _: _NewEvents(observer, report_error))


def data_events(report_error: ReportError) -> Operator[Step, DataEvent]:
    """The data events among `new_events`."""
    return operator(lambda observer, _: _DataEvents(observer, report_error))


def changed_snapshots() -> Operator[Step, ChatSnapshot]:
    """The first snapshot, and then each that shows something else."""
    return operator(_ChangedSnapshots)


def new_approvals(report_error: ReportError) -> Operator[Step, PendingApproval]:
    """The approvals that are open in the first step, and then each as it opens."""
    return operator(lambda observer, _: _NewApprovals(observer, report_error))


class _ManyPerStep(Stage[Step, T]):
    def __init__(self, observer: abc.ObserverBase[T], report_error: ReportError) -> None:
        super().__init__(observer)
        self._report_error = report_error

    def emit_each(self, values: Iterable[T]) -> None:
        """A subscriber that raises at one value still gets the next."""
        for each in values:
            try:
                self.emit(each)
            except BaseException as error:
                self._report_error(error)


class _NewEvents(_ManyPerStep[UIStreamEvent]):
    def on_next(self, value: Step) -> None:
        events = value[1].new_events
        self.emit(events[0]) if len(events) == 1 else self.emit_each(events)


class _DataEvents(_ManyPerStep[DataEvent]):
    def on_next(self, value: Step) -> None:
        for event in value[1].new_events:
            if type(event) is DataEvent:
                self.emit_each((event,))


class _ChangedSnapshots(Stage[Step, ChatSnapshot]):
    def __init__(self, observer: abc.ObserverBase[ChatSnapshot], _: object) -> None:
        super().__init__(observer)
        self._snapshot: ChatSnapshot | None = None
        self._chat: object = None
        self._read_state: object = None

    def on_next(self, value: Step) -> None:
        chat, reader, _ = value
        before = self._snapshot
        now = self._snapshot = reader.snapshot
        if reader.state is self._read_state and chat is self._chat:
            has_changed = before is not now  # An event's rule makes a new one only for an edit.
        else:
            has_changed = before is None or looks_different(before, now)
            if has_changed and before and chat is not self._chat:
                # A command can rebuild a snapshot and yet leave it the same.
                has_changed = bool(one_edit(before, now)) or differs_with_versions(before, now)
            self._chat, self._read_state = chat, reader.state
        if has_changed:
            self.emit(now)


class _NewApprovals(_ManyPerStep[PendingApproval]):
    """Remembers which approvals are open, so that an edit to one call needs no look at others."""

    def __init__(
        self, observer: abc.ObserverBase[PendingApproval], report_error: ReportError
    ) -> None:
        super().__init__(observer, report_error)
        self._open: Counter[_Key] = Counter()  # A server may use the same ids for several calls.
        self._in_reply: dict[int, _Key] = {}  # By the part's index.
        self._last: ChatSnapshot | None = None

    def on_next(self, value: Step) -> None:
        events, now = value[1].new_events, value[1].snapshot
        before, self._last = self._last, now
        is_plain = len(events) == 1 and type(events[0]) is not ToolApprovalRequestEvent
        if before is None:
            self._compare_all(now)
        elif (self._open or not is_plain) and looks_different(before, now):
            edits = one_edit(before, now)
            if edits is None or any(type(event) is ResetStepEvent for event in events):
                return self._compare_all(now)
            for index, part in edits.items():
                self._compare(index, part)

    def _compare(self, index: int, part: UIPart) -> None:
        closed, key = self._in_reply.pop(index, None), _key(part)
        is_new = key not in self._open
        if closed:
            self._open[closed] -= 1
            if not self._open[closed]:
                del self._open[closed]
        if key:
            self._in_reply[index] = key
            self._open[key] += 1
            if is_new and isinstance(part, ToolUIPart):
                self.emit_each((pending_approval(part),))

    def _compare_all(self, now: ChatSnapshot) -> None:
        known, self._open = self._open, Counter()
        keys = enumerate(map(_key, reply_of(now).parts))
        self._in_reply = {index: key for index, key in keys if key}
        for approval in now.pending_approvals:
            key = approval.tool_call_id, approval.approval_id
            self._open[key] += 1
            if key not in known and self._open[key] == 1:
                self.emit_each((approval,))


def _key(part: UIPart) -> _Key | None:
    if isinstance(part, ToolUIPart) and part.approval and is_asking(part):
        return part.tool_call_id, part.approval.id
    return None
