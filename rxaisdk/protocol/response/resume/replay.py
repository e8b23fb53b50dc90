"""A resumed stream that starts again from the beginning.

Its events wait until they have caught up with what is shown. Then the reply is built afresh
from them, once: so text never shrinks, and the server's version wins in the end.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...model import events
from ...model.events import UIStreamEvent
from ...model.messages import UIMessage
from ...model.parts import StepStartUIPart, ToolState, ToolUIPart
from ...model.value import fast_evolve
from ...reduce.draft import Draft
from .align import Alignment, Outline
from .delivered import DeliveredEvents, DuplicateFilter

_FILTERED_AT_ONCE = 1000
_MOST_PASSES = 16
_FREE_COMPARISONS = 10_000  # So a short reply always has all its origins tried.
_HAS_OUTPUT = 4  # A call's stage is its index in `ToolState`. The three results count as one.
_STAGES: dict[type, int] = {
    events.ToolInputStartEvent: 0,
    events.ToolInputDeltaEvent: 0,
    events.ToolInputAvailableEvent: 1,
    events.ToolApprovalRequestEvent: 2,
}
_DELTAS = events.TextDeltaEvent, events.ReasoningDeltaEvent
_FRAMING = (
    events.StartEvent,
    events.MessageMetadataEvent,
    events.FinishStepEvent,
    events.FinishEvent,
    events.AbortEvent,
    events.DoneEvent,
)


class Origin(NamedTuple):
    """A request that the replay may be the answer to."""

    part_count: int
    """How much of the reply there was when it went out."""
    delivered: Sequence[DeliveredEvents] = ()
    """What has been delivered of its response, and of those since."""
    is_new_message: bool = False


def origins_of(reply: UIMessage, responses: Sequence[DeliveredEvents]) -> Iterator[Origin]:
    """The requests that a replay may answer. The earliest is first, as the easiest to rule out."""
    for index, delivered in enumerate(responses):
        if delivered.base is not None:
            yield Origin(min(len(delivered.base.parts), len(reply.parts)), responses[index:])
            continue
        # It went out before the reply, or after one of the steps that called a tool.
        yield Origin(0, responses)
        has_call = False
        for count, part in enumerate((*reply.parts, StepStartUIPart())):
            if isinstance(part, StepStartUIPart) and has_call:
                yield Origin(count, responses)
            has_call = isinstance(part, ToolUIPart) or (has_call and part.type != "step-start")


class Replay:
    """`add` each event until that returns True. Then build on `base`, and `filter` the rest."""

    def __init__(self, shown: UIMessage, origins: list[Origin]) -> None:
        self.events: list[UIStreamEvent] = []
        self._runs: list[tuple[Any, list[str]]] = []
        self._shown, self._outline = shown, Outline(shown)
        # Where the outline cannot tell requests apart, keep the latest of them.
        offsets = self._outline.offsets
        distinct = {(offsets[o.part_count], o.is_new_message): o for o in origins}
        self._origins = deque(distinct.values())
        self._ahead: dict[str, int] = {}
        self._comparisons = 0
        self._begin()

    @property
    def origin(self) -> Origin:
        return self._origins[0]

    def _begin(self) -> None:
        may_reset = any(
            events.ResetStepEvent in delivered.types for delivered in self.origin.delivered
        )
        offset = self._outline.offsets[self.origin.part_count]
        self._alignment: Alignment | None = Alignment(self._outline, offset, may_reset=may_reset)
        self._duplicates: DuplicateFilter | None = None
        self._new_events: list[UIStreamEvent] = []
        self._filtered = self._checked = 0

    def add(self, event: UIStreamEvent) -> bool:
        """Return whether the replay has passed what is shown."""
        self.events.append(event)
        self._add_to_runs(event)
        unchecked = [event]
        while self._alignment and not all(map(self._fits, unchecked)):
            if len(self._origins) == 1:
                # It differs from what is shown, so go by what was delivered.
                self._alignment = None
            else:
                self._next_origin()
                unchecked = self.events
        if self._alignment and self._alignment.is_behind:
            if len(self.events) % _FILTERED_AT_ONCE == 0:
                self.new_events()  # Doing it all at the end would block the loop for long.
            return False
        new_events, self._checked = self.new_events()[self._checked :], len(self._new_events)
        return (
            any(map(_is_content, new_events)) if self._is_of_earlier_request() else bool(new_events)
        )

    def _fits(self, event: UIStreamEvent) -> bool:
        assert self._alignment
        self._comparisons += 1
        return self._alignment.fits(event)

    def _next_origin(self) -> None:
        self._origins.popleft()
        # If all steps look alike, each origin fits for long, and trying them all is quadratic.
        if (
            self._comparisons
            > _MOST_PASSES * (len(self.events) + len(self._outline.items)) + _FREE_COMPARISONS
        ):
            self._origins = deque([self._origins[-1]])
        self._begin()

    def _add_to_runs(self, event: Any) -> None:
        is_delta = type(event) in _DELTAS
        if is_delta and self._runs and event.provider_metadata is None:
            first, pieces = self._runs[-1]
            if type(first) is type(event) and first.id == event.id:
                return pieces.append(event.delta)
        self._runs.append((event, [event.delta] if is_delta else []))

    def new_events(self) -> list[UIStreamEvent]:
        """What subscribers have not had of the events so far."""
        duplicates = self._duplicates = self._duplicates or DuplicateFilter(self.origin.delivered)
        self._new_events += filter(None, map(duplicates.undelivered, self.events[self._filtered :]))
        self._filtered = len(self.events)
        return self._new_events

    def _is_of_earlier_request(self) -> bool:
        return len(self.origin.delivered) > 1

    def is_stale(self) -> bool:
        """At its end: whether it was only an earlier response, which another request followed."""
        if self._alignment is None or self._is_of_earlier_request():
            return self._alignment is not None
        place, offsets = self._alignment.place, self._outline.offsets
        later = list(self._origins)[1:]
        return self._alignment.is_behind and any(offsets[o.part_count] == place for o in later)

    def joined(self) -> list[UIStreamEvent]:
        """The events so far with each run of deltas as one, which is quicker to apply."""
        return [
            fast_evolve(first, delta="".join(pieces)) if pieces[1:] else first
            for first, pieces in self._runs
        ]

    def base(self) -> UIMessage:
        """The reply as it stood when the request went out, under the id that it has now."""
        known = self.origin.delivered[0].base
        base = known or fast_evolve(self._shown, parts=self._shown.parts[: self.origin.part_count])
        return fast_evolve(base, id=self._shown.id)

    def keep_answers(self, draft: Draft, shown: UIMessage) -> None:
        """A rule that puts back the client's decisions and results, which no replay has."""
        places = [n for n, part in enumerate(draft.parts) if isinstance(part, ToolUIPart)]
        for index, old in zip(places, shown.tool_calls(), strict=False):
            new = draft.parts[index]
            if old.tool_call_id == new.tool_call_id and _stage(old) > _stage(new):
                draft.put(index, old)
                self._ahead[old.tool_call_id] = _stage(old)

    @property
    def has_caught_up(self) -> bool:
        """Whether `filter` would pass each later event as it is."""
        return not (self._duplicates or self._ahead)

    def filter(self, event: Any) -> tuple[bool, UIStreamEvent | None]:
        """Whether to apply an event that comes after catching up, and what of it is new."""
        new_events = self._duplicates.undelivered(event) if self._duplicates else event
        if new_events and _is_content(new_events):
            self._duplicates = None  # A replay may leave events out, so expect no more duplicates.
        if isinstance(event, events.StartStepEvent):
            self._ahead.clear()  # From here on, the same id is another call.
        stage = _STAGES.get(type(event))
        return stage is None or stage >= self._ahead.get(event.tool_call_id, 0), new_events


def _is_content(event: UIStreamEvent) -> bool:
    return not (isinstance(event, _FRAMING) or getattr(event, "transient", False))


def _stage(call: ToolUIPart) -> int:
    return min(list(ToolState).index(call.state), _HAS_OUTPUT)
