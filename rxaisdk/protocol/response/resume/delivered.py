"""A brief record of what subscribers have had, so that a replay delivers nothing twice."""

from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ...model.events import (
    EVENT_TYPES,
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

MOST_ENTRIES = 2**15
"""A log is summed up at this size. Doing it only at a huge response's end would block the loop."""

_DELTA_FIELDS: dict[type, tuple[str, str]] = {
    TextDeltaEvent: ("id", "delta"),
    ReasoningDeltaEvent: ("id", "delta"),
    ToolInputDeltaEvent: ("tool_call_id", "input_text_delta"),
}


def _digest(data: Any) -> Hashable:
    try:
        return hash(tuple(data.values()))  # Most data is a flat object, for which this is quick.
    except (AttributeError, TypeError):
        return repr(data)


_IDENTITY: dict[type, Callable[[Any], Hashable]] = {
    ToolOutputAvailableEvent: lambda e: (e.tool_call_id, e.preliminary and _digest(e.output)),
    MessageMetadataEvent: lambda event: _digest(event.message_metadata),
    AppendPartEvent: attrgetter("part"),
    StartEvent: type,  # A replay may add the message's id, or leave it out.
}
"""What tells an event from others of its type, where its own hash does not."""


def _type_and_hash(event: UIStreamEvent) -> tuple[type, int]:
    identity = _IDENTITY.get(type(event))
    return type(event), hash(identity(event) if identity else event)


LOG_ENTRY: dict[type, Callable[[Any], tuple[Any, Any]]] = {
    **dict.fromkeys(EVENT_TYPES, _type_and_hash),
    DataEvent: lambda event: (DataEvent, hash((event.name, event.id, _digest(event.data)))),
    **{kind: attrgetter(*fields) for kind, fields in _DELTA_FIELDS.items()},
}
"""By an event's type, what gives its entry: a delta's id and text, or else its type and hash."""


class DeliveredEvents(NamedTuple):
    """One request's events. Deltas count by length, since a replay may cut text in other places."""

    base: UIMessage | None
    """The reply as it stood when the request went out. None if another process sent it."""
    first: UIStreamEvent | None = None
    start: StartEvent | None = None
    total: int = 0
    characters: Mapping[str, int] = {}
    """By the id that the deltas had."""
    hashes: Sequence[int] = ()
    """Of the events other than deltas."""
    types: Mapping[type, int] = {}
    """How many of those there were of each type."""

    @property
    def chunks(self) -> int:
        """How many there were as a server counts them: less [DONE]."""
        return self.total - self.types.get(DoneEvent, 0)

    def with_entries(self, entries: list[Any]) -> "DeliveredEvents":
        """With more events, as the two items of each one's `LOG_ENTRY` in one flat list."""
        characters, hashes, types = dict(self.characters), array("q", self.hashes), dict(self.types)
        items = iter(entries)
        for key, detail in zip(items, items, strict=True):
            if type(key) is not str:
                hashes.append(detail)
                types[key] = types.get(key, 0) + 1
            elif detail:
                characters[key] = characters.get(key, 0) + len(detail)
            else:  # An empty delta has no length to be counted by.
                hashes.append(hash(key))
        total = self.total + len(entries) // 2
        return DeliveredEvents(self.base, self.first, self.start, total, characters, hashes, types)


class DeliveryLog:
    """The `DeliveredEvents` of each request for one reply, while a step of the reader edits them.

    To keep a token cheap, an event only adds its entry to `entries`. They are summed up
    later. Each version of the reader shares that list, and knows how much of it is its own.
    """

    __slots__ = ("before_resume", "entries", "responses")

    def __init__(
        self,
        responses: tuple[DeliveredEvents, ...],
        entries: list[Any],
        before_resume: DeliveredEvents | None = None,
    ) -> None:
        self.responses, self.entries = responses, entries
        self.before_resume = before_resume
        """What the last request had brought before its latest resume."""

    def branch(self, size: int) -> "DeliveryLog":
        """A copy to edit, of the log as it stood when `entries` had `size` items."""
        entries = self.entries if 0 < size == len(self.entries) else self.entries[:size]
        return DeliveryLog(self.responses, entries, self.before_resume)

    @property
    def count(self) -> int:
        """How many events the last request has brought."""
        return self.responses[-1].total + len(self.entries) // 2

    @property
    def has_new_events(self) -> bool:
        """Whether any have come since the latest resume or, with none, since the request."""
        return self.count > (self.before_resume.total if self.before_resume else 0)

    @property
    def has_new_chunks(self) -> bool:
        """As `has_new_events`, but a resume that brings only [DONE] has none."""
        before = self.before_resume
        return self.sum_up()[-1].chunks > before.chunks if before else self.has_new_events

    def add(self, event: UIStreamEvent) -> None:
        last = self.responses[-1]
        is_start = type(event) is StartEvent and not (last.start and last.start.message_id)
        if is_start or last.first is None:
            start: Any = event if is_start else last.start
            last = DeliveredEvents(last.base, last.first or event, start, *last[3:])
            self.responses = (*self.responses[:-1], last)
        self.entries += LOG_ENTRY[type(event)](event)

    def sum_up(self) -> tuple[DeliveredEvents, ...]:
        if self.entries:
            *earlier, last = self.responses
            self.responses, self.entries = (*earlier, last.with_entries(self.entries)), []
        return self.responses

    def begin(self, base: UIMessage | None, earlier: Iterable[DeliveredEvents] = ()) -> None:
        """Start the record of another request."""
        self.responses, self.entries = (*earlier, DeliveredEvents(base)), []
        self.before_resume = None

    def set_base(self, index: int, base: UIMessage) -> None:
        responses = list(self.responses)
        responses[index] = responses[index]._replace(base=base)
        self.responses = tuple(responses)


class DuplicateFilter:
    """Takes out of a replay what has been delivered."""

    def __init__(self, responses: Iterable[DeliveredEvents]) -> None:
        self._characters: Counter[str] = Counter()
        self._hashes: Counter[int] = Counter()
        for delivered in responses:
            self._characters.update(delivered.characters)
            self._hashes.update(delivered.hashes)

    def undelivered(self, event: UIStreamEvent) -> UIStreamEvent | None:
        """All of `event`, the end of a delta, or None."""
        key, detail = LOG_ENTRY[type(event)](event)
        if type(key) is str and detail:
            known = self._characters[key]
            self._characters[key] = max(0, known - len(detail))
            rest = {_DELTA_FIELDS[type(event)][1]: detail[known:]}
            return fast_evolve(event, **rest) if len(detail) > known else None
        event_hash = hash(key) if type(key) is str else detail
        self._hashes[event_hash] -= 1
        return event if self._hashes[event_hash] < 0 else None
