"""What subscribers have had of a response, in brief, so that a replay brings nothing twice."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Any

from ...model.events import (
    AppendPartEvent,
    DataEvent,
    DoneEvent,
    MessageMetadataEvent,
    ReasoningDeltaEvent,
    StartEvent,
    TextDeltaEvent,
    ToolInputDeltaEvent,
    ToolOutputAvailableEvent,
    UIStreamEvent,
)
from ...model.messages import UIMessage
from ...model.value import fast_evolve

_DELTA_FIELDS: dict[type, tuple[str, str]] = {
    TextDeltaEvent: ("id", "delta"),
    ReasoningDeltaEvent: ("id", "delta"),
    ToolInputDeltaEvent: ("tool_call_id", "input_text_delta"),
}
_id_and_text = {kind: attrgetter(*fields) for kind, fields in _DELTA_FIELDS.items()}.get


def _digest(data: Any) -> Hashable:
    try:
        return hash(tuple(data.values()))  # Most are flat objects, and this is quick.
    except (AttributeError, TypeError):
        return repr(data)


_TELLING: dict[type, Callable[[Any], Hashable]] = {
    DataEvent: lambda event: (event.name, event.id, _digest(event.data)),
    ToolOutputAvailableEvent: lambda e: (e.tool_call_id, e.preliminary and _digest(e.output)),
    MessageMetadataEvent: lambda event: _digest(event.message_metadata),
    AppendPartEvent: attrgetter("part"),
    StartEvent: type,  # With or without its id.
}
"""What tells an event from others of its type, where the strings that its hash covers do not."""


def _mark(event: UIStreamEvent) -> int:
    telling = _TELLING.get(type(event))
    return hash(telling(event) if telling else event)


class DeliveredEvents:
    """One request's events. Deltas count by length: a replay may cut text in other places."""

    def __init__(self, base: UIMessage | None) -> None:
        self.base = base
        """The reply as it stood when the request went out. None if another process sent it."""
        self.count = 0
        self.first: UIStreamEvent | None = None
        self.start: StartEvent | None = None
        self.kinds: set[type] = set()
        """The types of event, apart from deltas."""
        self.characters: defaultdict[str, int] = defaultdict(int)
        self.marks = array("q")

    def add(self, event: UIStreamEvent) -> None:
        if not self.count:
            self.first = event
        self.count += 1
        if read := _id_and_text(type(event)):
            id, text = read(event)
            if text:
                self.characters[id] += len(text)
                return
        self.marks.append(_mark(event))
        self.kinds.add(type(event))
        if type(event) is StartEvent and not (self.start and self.start.message_id):
            self.start = event

    @property
    def chunk_count(self) -> int:
        """The events that the server counts: [DONE] is none of them."""
        return self.count - (self.marks.count(_mark(DoneEvent())) if DoneEvent in self.kinds else 0)


class DuplicateFilter:
    """Takes out of a replay what has been heard."""

    def __init__(self, responses: Iterable[DeliveredEvents]) -> None:
        self._characters: Counter[str] = Counter()
        self._marks: Counter[int] = Counter()
        for delivered in responses:
            self._characters.update(delivered.characters)
            self._marks.update(delivered.marks)

    def undelivered(self, event: Any) -> UIStreamEvent | None:
        """All of `event`, the end of a delta, or None."""
        if (read := _id_and_text(type(event))) and read(event)[1]:
            id, text = read(event)
            known = self._characters[id]
            self._characters[id] = max(0, known - len(text))
            rest = {_DELTA_FIELDS[type(event)][1]: text[known:]}
            return fast_evolve(event, **rest) if len(text) > known else None
        mark = _mark(event)
        self._marks[mark] -= 1
        return event if self._marks[mark] < 0 else None
