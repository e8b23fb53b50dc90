"""A loaded recording, and the ways to look at it."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, cast

import attrs
from reactivex import Observable, abc

from .._util.text import excerpt
from ..chat import ChatRequest
from ..protocol import ChatSnapshot, UIMessage, UIStreamEvent
from ..protocol.internal import as_messages, looks_different
from .exchange import Exchange, RecordingError, group_by_chat
from .formats import detect
from .formats.rebuild_history import complete_requests
from .formats.source import MAX_BYTES, Budget
from .frame import events_frame
from .pacing import paced_steps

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
        max_bytes: int = MAX_BYTES,
    ) -> Self:
        """Read a recording, the output of curl, a HAR file or its zip, or a file of chunks.

        `messages` is the transcript that the first request posted, if the file lacks it.
        `chat` keeps only the chat with that id. `max_bytes` limits the messages and responses that
        are kept in memory. A file that cannot be read raises `RecordingError`, with the cause.
        """
        try:
            with open(path, "rb") as file:
                return cls._read(file, Path(path).parent, messages, chat, max_bytes)
        except RecordingError as error:
            raise RecordingError(f"{os.fspath(path)}: {error}") from None

    @classmethod
    def from_bytes(
        cls,
        content: bytes,
        *,
        messages: Iterable[UIMessage] = (),
        chat: str | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> Self:
        """As `load`, for a file's content."""
        return cls._read(io.BytesIO(content), None, messages, chat, max_bytes)

    @classmethod
    def from_file(
        cls,
        file: IO[bytes],
        *,
        messages: Iterable[UIMessage] = (),
        chat: str | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> Self:
        """As `load`, for a file that is open in binary mode, such as `sys.stdin.buffer`."""
        return cls._read(file, None, messages, chat, max_bytes)

    @classmethod
    def _read(
        cls,
        file: IO[bytes],
        folder: Path | None,
        messages: Iterable[UIMessage],
        chat: str | None,
        max_bytes: int,
    ) -> Self:
        history, budget = as_messages(messages), Budget(max_bytes)
        try:
            loaded = detect.read(file, budget, folder)
            complete_requests(
                [(each, posted) for each, posted in loaded if posted], history, chat, budget
            )
        except UnicodeDecodeError:
            problem = "this is not UTF-8 text: save it as UTF-8"
        except MemoryError:
            problem = "there is not enough memory to read this file"
        else:
            exchanges = tuple(exchange for exchange, _ in loaded)
            if exchanges and exchanges[0].request is None:
                exchanges[0].request = ChatRequest("", history)
            return cls(exchanges)._only(chat)
        # Raise outside `except`, so that no traceback keeps alive what was read before the error.
        raise RecordingError(problem)

    @property
    def chats(self) -> tuple[str, ...]:
        """The ids of the chats in the file, in the order of their first requests."""
        return tuple(filter(None, group_by_chat(self.exchanges)))

    def _only(self, chat: str | None) -> Self:
        if chat is None:
            return self
        if chat not in (chats := self.chats):
            listed = ", ".join(excerpt(each) for each in chats[:20]) + ", …" * (len(chats) > 20)
            there = f"its chats are {listed}" if chats else "it names no chat"
            raise RecordingError(f"there is no chat {excerpt(chat)!r} in this file: {there}")
        return type(self)(tuple(each for each in self.exchanges if each.chat_id == chat))

    def __repr__(self) -> str:
        size = sum(len(data) for exchange in self.exchanges for _, data in exchange.reads)
        return f"<Recording of {len(self.exchanges)} requests, {size:,} bytes>"

    def events(
        self, *, speed: float | None = None, scheduler: abc.SchedulerBase | None = None
    ) -> Observable[UIStreamEvent]:
        """Every event: without delay, at `speed` times the recorded pace, or on `scheduler`.

        The recorded chat's `operators` are not applied. If the last response is broken, the
        observable fails with its error after the last event.
        """
        events = paced_steps(self.exchanges, speed, scheduler).map(lambda step: step.event)
        return cast(Observable[UIStreamEvent], events.filter(lambda event: event is not None))

    def snapshots(
        self, *, speed: float | None = None, scheduler: abc.SchedulerBase | None = None
    ) -> Observable[ChatSnapshot]:
        """The snapshots that a chat would have shown, paced as for `events`."""
        snapshots = paced_steps(self.exchanges, speed, scheduler).map(lambda step: step.snapshot)
        return snapshots.distinct_until_changed(comparer=lambda a, b: not looks_different(a, b))

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row for each event that was received, including those that the chat did not apply.

        The columns are `time`, `turn`, `type`, `id`, `size`, `payload`, `chat`, `request`,
        `event`, `applied`, `problem` and `data`.
        """
        return events_frame(self.exchanges)


def as_recording(source: Recording | str | os.PathLike[str], options: dict[str, Any]) -> Recording:
    """`source`, which is loaded with `options` if it is a path."""
    if not isinstance(source, Recording):
        return Recording.load(source, **options)
    if options:
        raise TypeError(f"{', '.join(options)}: options for loading need a path, not a Recording")
    return source
