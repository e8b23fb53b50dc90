"""Operators that pick one thing out of snapshots, and emit when it changes."""

from operator import is_
from typing import cast

from reactivex import Observable, abc

from ..protocol import ChatSnapshot, ChatStatus, ToolUIPart, UIMessage
from ..protocol.internal import last_message_of, new_parts, wrong_kind
from .stage import Operator, Stage, operator


def _checked(snapshot: ChatSnapshot) -> ChatSnapshot:
    if type(snapshot) is not ChatSnapshot:
        raise wrong_kind(snapshot, "snapshots")
    return snapshot


def statuses() -> Operator[ChatSnapshot, ChatStatus]:
    """The status, each time that it changes.

    --s(submitted)--s(streaming)--s(streaming)--s(ready)--|
    --submitted-----streaming-------------------ready-----|
    """
    return lambda source: source.map(lambda s: _checked(s).status).distinct_until_changed()


def last_message() -> Operator[ChatSnapshot, UIMessage]:
    """The last message, each time that it changes. An empty transcript gives nothing."""

    def apply(source: Observable[ChatSnapshot]) -> Observable[UIMessage]:
        changes = source.map(lambda s: last_message_of(_checked(s))).distinct_until_changed(
            comparer=is_
        )
        return cast(Observable[UIMessage], changes.filter(lambda message: message is not None))

    return apply


def tool_calls(name: str | None = None) -> Operator[ChatSnapshot, ToolUIPart]:
    """Each change of a call to the tool `name`, or to any tool. Preliminary outputs count.

    The calls in the first snapshot come out once, as they stand.
    """
    return operator(lambda observer, scheduler: _ToolCalls(observer, scheduler, name))


class _ToolCalls(Stage[ChatSnapshot, ToolUIPart]):
    def __init__(
        self,
        observer: abc.ObserverBase[ToolUIPart],
        scheduler: abc.SchedulerBase | None,
        name: str | None,
    ) -> None:
        super().__init__(observer, scheduler)
        self._name = name
        self._last = ChatSnapshot()

    def on_next(self, value: ChatSnapshot) -> None:
        if type(value) is not ChatSnapshot:
            return self.on_error(wrong_kind(value, "snapshots"))
        before, self._last = self._last, value
        for part in new_parts(before, value):
            if isinstance(part, ToolUIPart) and self._name in (None, part.tool_name):
                self.emit(part)
