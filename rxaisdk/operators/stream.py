"""The pipeline itself: bytes to lines to events to snapshots, and events back to bytes."""

from collections.abc import Iterable

from reactivex import abc
from reactivex import operators as ops

from ..protocol import (
    AiStreamError,
    ChatError,
    ChatLimitError,
    ChatSnapshot,
    Limits,
    UIMessage,
    UIStreamEvent,
)
from ..protocol.internal import (
    DEFAULT_LIMITS,
    Closed,
    EventParser,
    LineSplitter,
    MergeMetadata,
    Opened,
    Posted,
    ReadOptions,
    ReadStage,
    SingleResponse,
    as_messages,
    deep_merge,
    encode_event,
    looks_different,
)
from .stage import EVENT_TYPES, Operator, Stage, operator, wrong_kind

_CLOSED = ReadStage.CLOSED


def sse_lines(*, limits: Limits = DEFAULT_LIMITS) -> Operator[bytes, str]:
    r"""The lines of a body, without their endings, however it was cut into reads, up to `limits`.

    --b"da"--b"ta: 1\n\n"--|
    ---------"data: 1",""--|
    """
    return operator(lambda observer, scheduler: _Lines(observer, scheduler, limits))


def parse_events(*, limits: Limits = DEFAULT_LIMITS) -> Operator[str, UIStreamEvent]:
    """The events that SSE lines spell. Bad input, or passing `limits`, ends it with a `ChatError`.

    --'data: {"type":"start"}'--""------------|
    ----------------------------StartEvent()--|
    """
    return operator(lambda observer, scheduler: _Events(observer, scheduler, limits))


def scan_snapshots(
    messages: Iterable[UIMessage] = (),
    *,
    merge_metadata: MergeMetadata = deep_merge,
    require_finish: bool = False,
) -> Operator[UIStreamEvent, ChatSnapshot]:
    """A snapshot for each event that changes something, on top of the transcript `messages`.

    The last snapshot is ready, or holds the error that the server sent. A broken stream reaches
    `on_error`, after every snapshot that came before the break. `merge_metadata` and
    `require_finish` are as for `ChatController`.

    --start--text-start--text-delta--finish--|
    ---------s1----------s2------------------ready|
    """
    posted = Posted(as_messages(messages))
    rules = ReadOptions(require_finish=require_finish, merge_metadata=merge_metadata)
    return operator(
        lambda observer, scheduler: _Snapshots(
            observer, scheduler, SingleResponse(posted, rules, awaits_close=False)
        )
    )


def to_sse() -> Operator[UIStreamEvent, bytes]:
    """Events as wire bytes, unknown types and keys included. It adds no event of its own."""
    return ops.map(_encode)


def _encode(event: UIStreamEvent) -> bytes:
    if type(event) not in EVENT_TYPES:
        raise wrong_kind(event, "events")
    return encode_event(event)


class _Lines(Stage[bytes, str]):
    def __init__(
        self, observer: abc.ObserverBase[str], scheduler: abc.SchedulerBase | None, limits: Limits
    ) -> None:
        super().__init__(observer, scheduler)
        self._splitter = LineSplitter(self._emit_each, observer.on_error, limits)

    def on_next(self, value: bytes) -> None:
        if isinstance(value, (bytes, bytearray)):
            self._splitter.feed(value)
        else:
            self.on_error(wrong_kind(value, "bytes"))

    def _emit_each(self, lines: list[str]) -> None:
        for line in lines:
            self.emit(line)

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

    def on_next(self, value: str) -> None:
        if isinstance(value, str):
            self._parser.feed((value,))
        else:
            self.on_error(wrong_kind(value, "lines, from `sse_lines()`"))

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
        reading: SingleResponse,
    ) -> None:
        super().__init__(observer, scheduler)
        self._reading = reading
        reading.step(Opened())

    def on_next(self, value: UIStreamEvent) -> None:
        if type(value) not in EVENT_TYPES:
            return self.on_error(wrong_kind(value, "events"))
        reading = self._reading
        before = reading.snapshot
        reading.step(value)
        if reading.reader.stage is _CLOSED:
            self.on_completed()
        elif looks_different(before, reading.snapshot):
            self.emit(reading.snapshot)

    def on_end(self, error: Exception | None) -> Exception | None:
        if error is not None and not isinstance(error, ChatError):
            return error
        before = self._reading.snapshot
        error = self._reading.close(Closed(error))
        if error and not isinstance(error, AiStreamError):
            return error
        if looks_different(before, self._reading.snapshot):
            self.emit(self._reading.snapshot)
        return None
