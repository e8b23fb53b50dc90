"""Telling whether a replay spells the reply that is shown, and whether it has caught up."""

from itertools import accumulate

from ...model import events
from ...model.messages import UIMessage
from ...model.parts import ReasoningUIPart, StepStartUIPart, TextUIPart, ToolUIPart


def _units(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")  # A delta can end inside an emoji.


def looks_cut(reply: UIMessage) -> bool:
    return any(getattr(part, "state", None) == "streaming" for part in reply.parts)


class Outline:
    """A reply's steps, texts and calls: the parts that only ever grow."""

    def __init__(self, reply: UIMessage) -> None:
        self.items: list[tuple[str, bytes]] = []
        """What each is, and its text."""
        self.offsets = [0]
        """For each count of parts, the count of items."""
        self.calls: dict[str, int] = {}
        for part in reply.parts:
            if isinstance(part, (TextUIPart, ReasoningUIPart)):
                self.items.append((part.type, _units(part.text.rstrip("\ufffd"))))
            elif isinstance(part, ToolUIPart):
                self.calls.setdefault(part.tool_call_id, len(self.items))
                self.items.append((part.tool_call_id, b""))
            elif isinstance(part, StepStartUIPart):
                self.items.append((part.type, b""))
            self.offsets.append(len(self.items))
        self.sizes = [0, *accumulate(len(text) for _, text in self.items)]
        """For each count of items, the size of their text."""


class Alignment:
    """Lays a replay's events along an outline, from the item at `offset` on."""

    def __init__(self, outline: Outline, offset: int, *, may_reset: bool) -> None:
        self._outline, self._offset, self._may_reset = outline, offset, may_reset
        self.place = offset
        """The item that comes next."""
        self._covered = outline.sizes[offset]
        self._open: dict[tuple[str, str], tuple[int, int]] = {}  # The item, and how much of it.
        self._calls: dict[str, int] = {}
        self._step = (offset, self._covered)
        self._has_diverged = False
        self.is_ahead = False
        """It has brought more than the outline holds."""

    @property
    def is_behind(self) -> bool:
        missing = len(self._outline.items) - self.place
        lacks_text = missing == 0 and self._covered < self._outline.sizes[-1]
        return missing > 0 or lacks_text or self._has_diverged

    @property
    def has_matched_text(self) -> bool:
        return self._covered > self._outline.sizes[self._offset]

    def fits(self, event: events.UIStreamEvent) -> bool:
        """Take in `event`. False if the replay cannot have begun at this offset."""
        if isinstance(event, events.ResetStepEvent):
            (self.place, self._covered), self._has_diverged = self._step, False
            self._calls = {id: at for id, at in self._calls.items() if at < self.place}
            self._open.clear()
        elif self._has_diverged and isinstance(event, (events.StartStepEvent, events.FinishEvent)):
            return False
        elif not self._agrees(event):
            # This may be content that a later `reset-step` removes, so it is not final yet.
            self._has_diverged = True
        return self._may_reset or not self._has_diverged

    def _agrees(self, event: events.UIStreamEvent) -> bool:
        match event:
            case events.TextDeltaEvent() | events.ReasoningDeltaEvent():
                key = event.type.removesuffix("-delta"), event.id
                return (key in self._open or self._begin_text(key)) and self._extend(
                    key, _units(event.delta)
                )
            case events.TextStartEvent() | events.ReasoningStartEvent():
                return self._begin_text((event.type.removesuffix("-start"), event.id))
            case events.TextEndEvent() | events.ReasoningEndEvent():
                self._open.pop((event.type.removesuffix("-end"), event.id), None)
            case events.StartStepEvent():
                self._step = self.place + 1, self._covered
                return self._begin(StepStartUIPart.type)
            case (
                events.ToolInputStartEvent()
                | events.ToolInputAvailableEvent()
                | events.ToolInputErrorEvent()
            ):
                return self._begin_call(event.tool_call_id)
            case _ if id := getattr(event, "tool_call_id", None):
                # The call must have come before: in the replay, or before the offset.
                return id in self._calls or self._outline.calls.get(id, -1) < self._offset
        return True

    def _begin(self, name: str) -> bool:
        self.place += 1
        items = self._outline.items
        self.is_ahead |= self.place > len(items)
        return self.place > len(items) or items[self.place - 1][0] == name

    def _begin_text(self, key: tuple[str, str]) -> bool:
        self._open[key] = self.place, 0
        return self._begin(key[0])

    def _begin_call(self, id: str) -> bool:
        is_repeated = self._step[0] == self._offset > self._outline.calls.get(id, self._offset)
        if is_repeated or self._calls.get(id, -1) >= self._step[0]:
            return True  # A continuation may open with the input of the call that it answers.
        self._calls[id] = self.place
        return self._begin(id)

    def _extend(self, key: tuple[str, str], piece: bytes) -> bool:
        (index, size), items = self._open[key], self._outline.items
        self._open[key] = index, size + len(piece)
        shown = items[index][1][size : size + len(piece)] if index < len(items) else b""
        self._covered += len(shown)
        self.is_ahead |= len(piece) > len(shown)
        return piece.startswith(shown)
