"""The pipeline itself: bytes to lines to events to snapshots, and events back to bytes."""

from collections.abc import Iterable

from reactivex import abc
from reactivex import operators as ops

from ..protocol import ChatError, ChatLimitError, ChatSnapshot, Limits, UIMessage, UIStreamEvent
from ..protocol.model.json_text import deep_merge
from ..protocol.model.limits import DEFAULT_LIMITS
from ..protocol.model.messages import as_messages
from ..protocol.model.snapshot import looks_different
from ..protocol.reduce.apply import MergeMetadata
from ..protocol.response.read import ResponseReader
from ..protocol.wire.sse import EventParser, LineSplitter, encode_event
from .stage import Operator, Stage, operator


def sse_lines(*, limits: Limits = DEFAULT_LIMITS) -> Operator[bytes, str]:
    r"""The lines of a body, without their endings, however it was cut into reads.

    --b"da"--b"ta: 1\n\n"--|
    ---------"data: 1",""--|
    """
    return operator(lambda observer, scheduler: _Lines(observer, scheduler, limits))


def parse_events(*, limits: Limits = DEFAULT_LIMITS) -> Operator[str, UIStreamEvent]:
    """The events that SSE lines spell. Bad input ends it with a `ChatError`.

    --'data: {"type":"start"}'--""------------|
    ----------------------------StartEvent()--|
    """
    return operator(lambda observer, scheduler: _Events(observer, scheduler, limits))


def scan_snapshots(
    messages: Iterable[UIMessage] = (), *, merge_metadata: MergeMetadata = deep_merge
) -> Operator[UIStreamEvent, ChatSnapshot]:
    """A snapshot for each event that changes something, on top of the transcript `messages`.

    The last snapshot is ready, or holds the error that the server sent. A broken stream reaches
    `on_error`, after every snapshot that came before the break.

    --start--text-start--text-delta--finish--|
    ---------s1----------s2------------------ready|
    """
    history = as_messages(messages)
    return operator(
        lambda observer, scheduler: _Snapshots(
            observer, scheduler, ResponseReader(history, merge_metadata)
        )
    )


def to_sse() -> Operator[UIStreamEvent, bytes]:
    """Events as wire bytes, unknown types and keys included. It adds no event of its own."""
    return ops.map(encode_event)


class _Lines(Stage[bytes, str]):
    def __init__(
        self, observer: abc.ObserverBase[str], scheduler: abc.SchedulerBase | None, limits: Limits
    ) -> None:
        super().__init__(observer, scheduler)
        self._splitter = LineSplitter(self.emit, observer.on_error, limits)
        self.on_next = self._splitter.feed  # type: ignore[method-assign, assignment]

    def on_end(self, error: Exception | None) -> Exception | None:
        self._splitter.close()
        return error


class _Events(Stage[str, UIStreamEvent]):
    def __init__(
        self,
        observer: abc.ObserverBase[UIStreamEvent],
        scheduler: abc.SchedulerBase | None,
        limits: Limits,
    ) -> None:
        super().__init__(observer, scheduler)
        self._parser = EventParser(self.emit, self._fail, limits)
        self._cause: Exception | None = None
        self.on_next = self._parser.feed  # type: ignore[method-assign, assignment]

    def _fail(self, error: ChatError) -> None:
        # A broken connection explains an event that was cut short.
        self.observer.on_error(self._cause or error)

    def on_end(self, error: Exception | None) -> Exception | None:
        if isinstance(error, ChatLimitError):
            return error.at_event(self._parser.count + 1)
        self._cause = error
        self._parser.close()
        return error


class _Snapshots(Stage[UIStreamEvent, ChatSnapshot]):
    def __init__(
        self,
        observer: abc.ObserverBase[ChatSnapshot],
        scheduler: abc.SchedulerBase | None,
        reader: ResponseReader,
    ) -> None:
        super().__init__(observer, scheduler)
        self._reader = reader

    def on_next(self, value: UIStreamEvent) -> None:
        reader = self._reader
        before = reader.snapshot
        try:
            reader.feed(value)
        except Exception as error:
            self.on_error(error)
        else:
            if looks_different(before, reader.snapshot):
                self.emit(reader.snapshot)

    def on_end(self, error: Exception | None) -> Exception | None:
        if error is not None and not isinstance(error, ChatError):
            return error
        before = self._reader.snapshot
        error = self._reader.close(error)
        if looks_different(before, self._reader.snapshot):
            self.emit(self._reader.snapshot)
        return None if error is self._reader.snapshot.error else error
