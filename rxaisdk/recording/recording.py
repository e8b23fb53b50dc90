"""A loaded recording, and the ways to look at it."""

import codecs
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, cast

import attrs
from reactivex import Observable, abc

from ..chat import ChatRequest
from ..protocol import ChatSnapshot, UIMessage, UIStreamEvent
from ..protocol.model.snapshot import looks_different
from ..protocol.model.text import excerpt
from . import captures, jsonl
from .exchange import Exchange, RecordingError
from .pacing import moments
from .playback import play

if TYPE_CHECKING:
    import pandas


@attrs.frozen(repr=False)
class Recording:
    """Requests and their responses, in the order that they were made."""

    exchanges: tuple[Exchange, ...]

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        messages: Iterable[UIMessage] = (),
        chat: str | None = None,
    ) -> Self:
        """Read a recording, the output of `curl -N` (with or without `-i`), or a HAR file.

        `messages` is the transcript that the first response answers, if the file lacks it.
        """
        try:
            return cls.from_bytes(Path(path).read_bytes(), messages=messages, chat=chat)
        except RecordingError as error:
            raise RecordingError(f"{os.fspath(path)}: {error}") from None

    @classmethod
    def from_bytes(
        cls, content: bytes, *, messages: Iterable[UIMessage] = (), chat: str | None = None
    ) -> Self:
        """As `load`, for a file's content."""
        content = content.removeprefix(codecs.BOM_UTF8)
        if b"\0" in content[:16]:
            raise RecordingError("this is not UTF-8 text (is it UTF-16, or compressed?)")
        if re.match(rb'\s*\{[^\n]{0,80}"%s"' % jsonl.FORMAT.encode(), content):
            exchanges = jsonl.read(content)
        elif re.match(rb'\s*\{\s*"log"', content):
            exchanges = captures.read_har(content)
        elif re.match(rb'\s*\{[^\n]{0,80}"exchange"|[\s\[]*\{\s*"format"', content):
            raise RecordingError("a recording must have one record to a line, its header first")
        else:
            exchanges = captures.read_curl(content)
        if exchanges and exchanges[0].request is None:
            exchanges[0].request = ChatRequest("", messages)
        return cls(tuple(exchanges))._only(chat)

    @classmethod
    def from_file(
        cls, file: IO[bytes], *, messages: Iterable[UIMessage] = (), chat: str | None = None
    ) -> Self:
        """As `load`, for a file that is open in binary mode, such as `sys.stdin.buffer`."""
        return cls.from_bytes(file.read(), messages=messages, chat=chat)

    @property
    def chats(self) -> tuple[str, ...]:
        """The ids of the chats in the file, in the order of their first requests."""
        return tuple(dict.fromkeys(filter(None, map(_chat_of, self.exchanges))))

    def _only(self, chat: str | None) -> Self:
        if chat is None:
            return self
        if chat not in (chats := self.chats):
            listed = ", ".join(excerpt(each) for each in chats[:20]) + ", …" * (len(chats) > 20)
            there = f"its chats are {listed}" if chats else "it names no chat"
            raise RecordingError(f"there is no chat {excerpt(chat)!r} in this file: {there}")
        return type(self)(tuple(each for each in self.exchanges if _chat_of(each) == chat))

    def __repr__(self) -> str:
        size = sum(len(data) for exchange in self.exchanges for _, data in exchange.reads)
        return f"<Recording of {len(self.exchanges)} requests, {size:,} bytes>"

    def events(
        self, *, speed: float | None = None, scheduler: abc.SchedulerBase | None = None
    ) -> Observable[UIStreamEvent]:
        """Every event: at once, at `speed` times the recorded pace, or on `scheduler`.

        If the last response is broken, its error follows the events.
        """
        events = moments(self.exchanges, speed, scheduler).map(lambda moment: moment.event)
        return cast(Observable[UIStreamEvent], events.filter(lambda event: event is not None))

    def snapshots(
        self, *, speed: float | None = None, scheduler: abc.SchedulerBase | None = None
    ) -> Observable[ChatSnapshot]:
        """The snapshots that a chat would have shown, paced as for `events`."""
        snapshots = moments(self.exchanges, speed, scheduler).map(lambda moment: moment.snapshot)
        return snapshots.distinct_until_changed(comparer=_look_alike)

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row for each event: `time`, `turn`, `type`, `id`, `size` and `payload`."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_dataframe needs pandas: install the `notebook` extra") from error
        rows = [
            (moment.time, moment.turn, event.type, _id_of(payload), moment.size, payload)
            for moment in play(self.exchanges)
            if (event := moment.event) and (payload := event.to_json())
        ]
        return pandas.DataFrame(rows, columns=["time", "turn", "type", "id", "size", "payload"])


def _chat_of(exchange: Exchange) -> str:
    return exchange.request.conversation_id if exchange.request else ""


def _look_alike(first: ChatSnapshot, second: ChatSnapshot) -> bool:
    return not looks_different(first, second)


def _id_of(payload: dict[str, Any]) -> Any:
    for key in "id", "toolCallId", "approvalId", "sourceId", "messageId":
        if key in payload:
            return payload[key]
    return None
