"""Changing text while it streams."""

import re
from collections.abc import Callable
from typing import Any

from reactivex import abc

from .._util.text import rejoin, well_formed
from ..protocol import (
    AbortEvent,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
    ReasoningStartEvent,
    ResetStepEvent,
    StartEvent,
    TextDeltaEvent,
    TextEndEvent,
    TextStartEvent,
    UIStreamEvent,
)
from ..protocol.internal import fast_evolve
from .stage import Operator, Stage, operator

_REACH = 64  # How far back a boundary may begin. Searching all that is held would be quadratic.
_TEXT = dict.fromkeys([TextStartEvent, TextDeltaEvent, TextEndEvent], TextDeltaEvent)
_REASONING = dict.fromkeys(
    [ReasoningStartEvent, ReasoningDeltaEvent, ReasoningEndEvent], ReasoningDeltaEvent
)


def map_text(
    fn: Callable[[str], str], boundary: str | re.Pattern[str] = r"\s", *, reasoning: bool = False
) -> Operator[UIStreamEvent, UIStreamEvent]:
    """The same events, with each word of text replaced by `fn(word)`, however deltas cut it.

    --delta("a se")--delta("cret b")----end--------------|
    --delta(fn("a "))--delta(fn("secret "))--delta(fn("b")),end--|

    The last word of a stream that is cut, aborted or fails is dropped, since it may be half of one.

    Args:
        fn: Takes a word with the boundary that ends it, and returns the text to put there.
        boundary: A regular expression for what ends a word, up to 64 characters long.
        reasoning: Whether to change reasoning too. A provider that signs it will refuse it back.
    """
    pattern, kinds = re.compile(boundary), _TEXT | _REASONING if reasoning else _TEXT
    return operator(lambda observer, _: _MapText(observer, fn, pattern, kinds))


class _Words:
    """Cuts one part's text at boundaries, and holds what follows the last."""

    __slots__ = ("_half", "_held", "_lacks_start", "_search", "_tail", "is_stale")

    def __init__(self, boundary: re.Pattern[str], *, lacks_start: bool = False) -> None:
        self.is_stale = False
        """Another response has begun since its last delta."""
        self._search, self._lacks_start = boundary.finditer, lacks_start
        self._held: list[str] = []
        self._tail = ""  # The end of what is held.
        self._half = ""

    def add(self, delta: str) -> list[str]:
        """The words that `delta` completes."""
        if self._half or not delta.isascii():
            delta, self._half = rejoin(self._half, delta)
        words, held, start = [], self._held, len(self._tail)
        text, cut, self.is_stale = self._tail + delta, 0, False
        for match in self._search(text, start - _REACH if start > _REACH else 0):
            end = match.end()
            # An empty match at the very end, such as \b, may vanish when more text comes.
            if end >= start and end > cut and match.start() < len(text):
                held.append(text[start:end])
                words.append("".join(held))
                held.clear()
                start = cut = end
        held.append(text[start:])
        self._tail = text[cut:][-2 * _REACH :]
        if self._lacks_start and words:
            self._lacks_start = False
            del words[0]
        return words

    def rest(self) -> str:
        return "" if self._lacks_start else "".join(self._held) + well_formed(self._half)


class _MapText(Stage[UIStreamEvent, UIStreamEvent]):
    """Holds back the unfinished word of each open part, and maps the words that are whole."""

    def __init__(
        self,
        observer: abc.ObserverBase[UIStreamEvent],
        fn: Callable[[str], str],
        boundary: re.Pattern[str],
        kinds: dict[Any, Any],
    ) -> None:
        super().__init__(observer)
        self._fn, self._boundary, self._kinds = fn, boundary, kinds
        self._parts: dict[tuple[Any, str], _Words] = {}
        self._has_started = False

    def on_next(self, value: Any) -> None:
        kind = self._kinds.get(type(value))
        if kind is type(value):
            words = self._parts.get((kind, value.id))
            if words is None:
                # A resume that has had no `start` may have begun in the middle of a word.
                is_midway = value.response and value.response.is_resume and not self._has_started
                words = _Words(self._boundary, lacks_start=bool(is_midway))
                self._parts[kind, value.id] = words
            whole = words.add(value.delta)
            text = self._mapped(whole) if whole else ""
            if not (text or value.provider_metadata or value.extra):
                return
            value = fast_evolve(value, delta=text)
        elif kind:
            self._on_edge((kind, value.id), isinstance(value, TextEndEvent | ReasoningEndEvent))
        elif self.require_event(value):
            self._on_other(value)
        else:
            return
        self.emit(value)

    def _on_edge(self, key: tuple[Any, str], is_end: bool) -> None:
        words = self._parts.pop(key, None)
        if words and (is_end or not words.is_stale):
            self._flush(key, words)
        if not is_end:
            self._parts[key] = _Words(self._boundary)

    def _on_other(self, event: UIStreamEvent) -> None:
        if isinstance(event, StartEvent):
            self._has_started = True
            for words in self._parts.values():  # In a merged stream, these parts may yet go on.
                words.is_stale = True
        elif isinstance(event, FinishEvent):
            for key, words in self._parts.items():
                if not words.is_stale:
                    self._flush(key, words)
            self._parts.clear()
        elif isinstance(event, ResetStepEvent | AbortEvent | ErrorEvent | DoneEvent):
            self._parts.clear()

    def _flush(self, key: tuple[Any, str], words: _Words) -> None:
        if (rest := words.rest()) and (text := self._mapped([rest])):
            self.emit(key[0](key[1], text))

    def _mapped(self, words: list[str]) -> str:
        if self.is_disposed:
            return ""
        try:
            return "".join(map(self._fn, words))
        except Exception as error:
            self.on_error(error)
            return ""
