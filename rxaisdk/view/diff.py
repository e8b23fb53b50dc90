"""What changes in `items` from one snapshot to another."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import compress, count
from operator import is_not

import attrs
from reactivex import abc

from ..operators.stage import Operator, Stage, operator
from ..protocol import ChatSnapshot, UIMessage
from ..protocol.internal import forks_of, messages_from_reply, reply_place, wrong_kind
from .parts import EARLIER, MessageState, PartView, current_states, message_key, part_view, text_of


class ChangeKind(StrEnum):
    """What to do at a change's index."""

    ADDED = "added"
    UPDATED = "updated"
    REMOVED = "removed"


@attrs.frozen
class PartChange:
    """One edit to the list of `items`: insert, replace or delete `item` at `index`."""

    kind: ChangeKind
    index: int
    item: PartView
    appended: str | None = None
    """The added text, if the part's text has only grown. It is not escaped: show it as text."""


def changes() -> Operator[ChatSnapshot, PartChange]:
    """The edits that keep a list, empty at first, equal to `items(snapshot)`.

    Snapshots may be skipped, so put `throttle` before this operator and never after it.

    --s("Hi")---s("Hi you")-------------------s()---------|
    --added(0)--updated(0, appended=" you")---removed(0)--|
    """
    return operator(_Changes)


class _Changes(Stage[ChatSnapshot, PartChange]):
    def __init__(
        self, observer: abc.ObserverBase[PartChange], scheduler: abc.SchedulerBase | None
    ) -> None:
        super().__init__(observer, scheduler)
        self._differ = _ItemDiffer()

    def on_next(self, value: ChatSnapshot) -> None:
        if type(value) is not ChatSnapshot:
            return self.on_error(wrong_kind(value, "snapshots"))
        for change in self._differ.update(value):
            self.emit(change)


_NO_MESSAGE = UIMessage("", "assistant", ())


def _differing(old: Sequence[object], new: Sequence[object]) -> Iterator[int]:
    """The indexes that both have, and at which they have different objects."""
    return compress(count(), map(is_not, old, new))


class _ItemDiffer:
    """Remembers the items of the last snapshot, and looks again only at what may have changed."""

    def __init__(self) -> None:
        self._snapshot = ChatSnapshot()
        self._states: dict[int, MessageState] = {}
        self._rows: list[_MessageItems] = []
        self._count = 0

    def update(self, snapshot: ChatSnapshot) -> list[PartChange]:
        old, self._snapshot = self._snapshot, snapshot
        first, messages = reply_place(snapshot), messages_from_reply(old, snapshot)
        is_reply_only = messages is not None
        if messages is None:
            before, after, states = old.messages, snapshot.messages, current_states(snapshot)
            shared = next(_differing(before, after), min(len(before), len(after)))
            forks, old_forks = forks_of(after), forks_of(before)
            forked = (n for n in {*forks, *old_forks} if forks.get(n) is not old_forks.get(n))
            first = min([shared, *forked, *states, *self._states])
            messages, self._states = after[first:], states
        rows, end, found = self._rows, first + len(messages), list[PartChange]()
        # Messages that are gone go first and from the end, which is cheapest for any list.
        while len(rows) > end:
            row = rows.pop()
            self._count -= len(row.shown)
            found += row.update(_NO_MESSAGE, "", EARLIER, self._count)
        rows += (_MessageItems() for _ in range(len(rows), end))
        self._count -= sum(len(row.shown) for row in rows[first:])
        for position, message in enumerate(messages, first):
            row = rows[position]
            key = row.key if is_reply_only else message_key(snapshot, position)
            found += row.update(message, key, self._states.get(position, EARLIER), self._count)
            self._count += len(row.shown)
        return found


class _MessageItems:
    """The items of the message at one position."""

    def __init__(self) -> None:
        self.key, self._message, self._state = "", _NO_MESSAGE, EARLIER
        self.shown: list[int] = []
        """The indexes of the parts that show, in order."""
        # The text is kept because a streaming part is slow to read once a later one has been.
        self._items: dict[int, tuple[PartView, str | None]] = {}

    def update(
        self, message: UIMessage, key: str, state: MessageState, start: int
    ) -> Iterator[PartChange]:
        """The changes, for a message whose first item is at `start`."""
        old, parts = self._message, message.parts
        is_same_message = (old.id, old.role) == (message.id, message.role)
        is_alike = is_same_message and (self.key, self._state) == (key, state)
        indexes: Sequence[int] = range(len(parts))
        if is_alike and old.metadata is message.metadata:
            indexes = [*_differing(old.parts, parts), *indexes[len(old.parts) :]]
        self.key, self._message, self._state = key, message, state
        while self.shown and self.shown[-1] >= len(parts):
            item, _ = self._items.pop(self.shown.pop())
            yield PartChange(ChangeKind.REMOVED, start + len(self.shown), item)
        for index in indexes:
            yield from self._put(index, part_view(message, key, index, state), start)

    def _put(self, index: int, item: PartView | None, start: int) -> Iterator[PartChange]:
        at = bisect_left(self.shown, index)
        old, old_text = self._items.pop(index, (None, None))
        if old and not (item and item.key == old.key):
            del self.shown[at]
            yield PartChange(ChangeKind.REMOVED, start + at, old)
            old = None
        if item is None:
            return
        text = text_of(item.part)
        self._items[index] = item, text
        if old is None:
            self.shown.insert(at, index)
            yield PartChange(ChangeKind.ADDED, start + at, item)
        elif text and old_text and text != old_text:
            appended = text[len(old_text) :] if text.startswith(old_text) else None
            yield PartChange(ChangeKind.UPDATED, start + at, item, appended)
        elif _has_more_input(old, item) or item != old:
            yield PartChange(ChangeKind.UPDATED, start + at, item)


def _has_more_input(old: PartView, item: PartView) -> bool:
    """Whether a call's input is arriving. To compare two such calls would parse both inputs."""
    return item.status == "streaming" and old.part is not item.part and text_of(item.part) is None
