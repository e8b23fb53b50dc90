"""Operators on the text that events carry."""

from typing import Any

from reactivex import abc

from .._util.text import rejoin, well_formed
from ..protocol import (
    DoneEvent,
    FinishEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
    ResetStepEvent,
    StartEvent,
    StartStepEvent,
    TextDeltaEvent,
    TextEndEvent,
    UIStreamEvent,
)
from ..protocol.internal import STEP_GAP, loads_partial
from .stage import Operator, Stage, operator


def text_deltas() -> Operator[UIStreamEvent, str]:
    """Each new piece of text, for widgets that append. An emoji split in two is rejoined.

    --start--delta("He")--delta("llo")--finish--|
    ---------"He"---------"llo"-----------------|
    """
    return operator(_TextDeltas)


def reasoning_deltas() -> Operator[UIStreamEvent, str]:
    """Each new piece of reasoning, as `text_deltas` gives text."""
    return operator(_ReasoningDeltas)


def turn_text() -> Operator[UIStreamEvent, str]:
    """As `text_deltas`, with a blank line between steps, so that the pieces add up to `text`."""
    return operator(_TurnText)


def partial_json() -> Operator[UIStreamEvent, Any]:
    """Streamed text as a growing JSON value. Each step of a reply starts a new value.

    --delta('{"a":"x')--delta('y"}')--|
    --{"a": "x"}--------{"a": "xy"}---|

    Text is parsed again once it has grown by 1/256, and at its end. So short text gives a value
    for each delta, and long text still takes linear time.
    """
    return operator(_PartialJson)


class _TextDeltas(Stage[UIStreamEvent, str]):
    delta_type: Any = TextDeltaEvent
    end_type: Any = TextEndEvent

    def __init__(
        self, observer: abc.ObserverBase[str], scheduler: abc.SchedulerBase | None
    ) -> None:
        super().__init__(observer, scheduler)
        self._held: dict[str, str] = {}

    def on_next(self, value: Any) -> None:
        if type(value) is self.delta_type:
            text, held = rejoin(self._held.pop(value.id, ""), value.delta)
            if held:
                self._held[value.id] = held
            if text:
                self.emit(text)
        elif type(value) is self.end_type and value.id in self._held:
            self.emit(well_formed(self._held.pop(value.id)))
        else:
            self.require_event(value)


class _ReasoningDeltas(_TextDeltas):
    delta_type = ReasoningDeltaEvent
    end_type = ReasoningEndEvent


class _TurnText(_TextDeltas):
    def __init__(
        self, observer: abc.ObserverBase[str], scheduler: abc.SchedulerBase | None
    ) -> None:
        super().__init__(observer, scheduler)
        self._gap: str | None = None  # None until there has been text.
        self.emit = self._emit_after_gap

    def on_next(self, value: Any) -> None:
        if type(value) is StartStepEvent and self._gap is not None:
            self._gap = STEP_GAP
        super().on_next(value)

    def _emit_after_gap(self, value: str) -> None:
        gap, self._gap = self._gap, ""
        self.observer.on_next(gap + value if gap else value)


class _PartialJson(Stage[UIStreamEvent, Any]):
    """Collects a step's text, and parses it whenever it has grown enough."""

    def __init__(
        self, observer: abc.ObserverBase[Any], scheduler: abc.SchedulerBase | None
    ) -> None:
        super().__init__(observer, scheduler)
        self._restart()

    def _restart(self) -> None:
        self._pieces: list[str] = []
        self._parsed = self._unparsed = 0
        self._last: Any = None

    def on_next(self, value: UIStreamEvent) -> None:
        if isinstance(value, TextDeltaEvent):
            self._pieces.append(value.delta)
            self._unparsed += len(value.delta)
            if self._unparsed > self._parsed // 256:
                self._parse()
        elif isinstance(value, (TextEndEvent, FinishEvent)):
            self._parse()
        elif isinstance(value, (StartEvent, StartStepEvent, ResetStepEvent, DoneEvent)):
            self._parse()
            self._restart()
        else:
            self.require_event(value)

    def on_end(self, error: Exception | None) -> Exception | None:
        self._parse()
        return error

    def _parse(self) -> None:
        if self._unparsed:
            self._pieces = ["".join(self._pieces)]
            text, _ = rejoin("", self._pieces[0], "surrogatepass")
            self._parsed, self._unparsed = len(text), 0
            parsed = loads_partial(text)
            if parsed is not None and parsed != self._last:
                self._last = parsed
                self.emit(parsed)
