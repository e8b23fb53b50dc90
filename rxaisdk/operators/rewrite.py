"""Changing text while it streams."""

import re
from collections.abc import Callable
from typing import Any

from reactivex import abc

from .._util.text import rejoin, well_formed
from ..protocol import (
    AbortEvent,
    AppendPartEvent,
    DataEvent,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    FinishStepEvent,
    MessageMetadataEvent,
    ReasoningDeltaEvent,
    ReasoningEndEvent,
    ReasoningStartEvent,
    ResetStepEvent,
    StartEvent,
    TextDeltaEvent,
    TextEndEvent,
    TextStartEvent,
    UIStreamEvent,
    UnknownStreamEvent,
)
from ..protocol.internal import fast_evolve
from .stage import Operator, Stage, operator

_REACH = 64  # How far back a boundary may begin. Searching all that is held would be quadratic.
_TEXT = dict.fromkeys([TextStartEvent, TextDeltaEvent, TextEndEvent], TextDeltaEvent)
_REASONING = dict.fromkeys(
    [ReasoningStartEvent, ReasoningDeltaEvent, ReasoningEndEvent], ReasoningDeltaEvent
)
# Chinese and Japanese have no spaces, so their commas and stops end a word too.
_WORD_END = r"[\s\u3001\u3002\uff01\uff0c\uff1b\uff1f]"
_CUT_SHORT = ("length", "content-filter", "error", "interrupted")
# Servers send these whether or not the model was cut short, so they tell nothing of the last word.
_ENDS = TextEndEvent, ReasoningEndEvent, FinishStepEvent
_ASIDES = DataEvent, MessageMetadataEvent, AppendPartEvent, UnknownStreamEvent


def map_text(
    fn: Callable[[str], str],
    boundary: str | re.Pattern[str] = _WORD_END,
    *,
    reasoning: bool = False,
) -> Operator[UIStreamEvent, UIStreamEvent]:
    """The same events, with each word of text replaced by `fn(word)`, however deltas cut it.

    --delta("a se")----delta("cret b")-------end--finish---------------------|
    --delta(fn("a "))--delta(fn("secret "))-------delta(fn("b")),end,finish--|

    The last word of a stream that is cut, aborted, fails or runs out of tokens is dropped, since
    it may be half of one. So a part's last word and its end are delayed until a later event shows
    how the stream ended.

    Args:
        fn: Takes a word with the boundary that ends it, and returns the text to put there.
        boundary: A regular expression for what ends a word, up to 64 characters long. By default,
            white space, or a Chinese or Japanese comma or stop.
        reasoning: Whether to change reasoning too. Providers refuse signed reasoning if changed.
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
        self._ends: list[tuple[Any, _Words | None]] = []
        """Ends that wait, each with its part's last word, until it is known if that is whole."""

    def on_next(self, value: Any) -> None:
        if self._ends and type(value) not in _ENDS and type(value) not in _ASIDES:
            self._release_ends(is_whole=not _cuts_short(value))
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
        elif type(value) in _ENDS:
            words = self._parts.pop((kind, value.id), None) if kind else None
            if self._ends or (words and words.rest()):
                return self._ends.append((value, words))
        elif kind:
            self._on_start((kind, value.id))
        elif self.require_event(value):
            self._on_other(value)
        else:
            return
        self.emit(value)

    def on_end(self, error: Exception | None) -> Exception | None:
        if error is None:  # After a cut the parts stay open, so that a resume can finish them.
            self._release_ends(is_whole=True)
        return error

    def _release_ends(self, *, is_whole: bool) -> None:
        ends, self._ends = self._ends, []
        for end, words in ends:
            if words and is_whole:
                self._flush((self._kinds[type(end)], end.id), words)
            self.emit(end)

    def _on_start(self, key: tuple[Any, str]) -> None:
        words = self._parts.pop(key, None)
        if words and not words.is_stale:
            self._flush(key, words)
        self._parts[key] = _Words(self._boundary)

    def _on_other(self, event: UIStreamEvent) -> None:
        if isinstance(event, StartEvent):
            self._has_started = True
            for words in self._parts.values():  # In a merged stream, these parts may yet go on.
                words.is_stale = True
        elif _cuts_short(event) or isinstance(event, DoneEvent):
            self._parts.clear()
        elif isinstance(event, FinishEvent):
            for key, words in self._parts.items():
                if not words.is_stale:
                    self._flush(key, words)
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


def _cuts_short(event: UIStreamEvent) -> bool:
    """Whether the text before `event` may end in the middle of a word."""
    if isinstance(event, FinishEvent):
        return (event.finish_reason or "").replace("_", "-") in _CUT_SHORT
    return isinstance(event, ResetStepEvent | AbortEvent | ErrorEvent)
