"""The pipeline itself: bytes to lines to events to snapshots, and events back to bytes."""

from collections.abc import Callable, Iterable

from reactivex import abc
from reactivex import operators as ops

from ..protocol import (
    AiStreamError,
    ChatError,
    ChatSnapshot,
    Limits,
    ResponseInfo,
    UIMessage,
    UIStreamEvent,
)
from ..protocol.internal import (
    DEFAULT_LIMITS,
    EVENT_TYPES,
    EventParser,
    LineSplitter,
    MergeMetadata,
    Posted,
    ReadOptions,
    ReadStage,
    ResponseReader,
    as_messages,
    deep_merge,
    encode_event,
    final_snapshot,
    looks_different,
    open_reader,
    wrong_kind,
)
from .stage import Operator, Stage, operator


def sse_lines(*, limits: Limits = DEFAULT_LIMITS) -> Operator[bytes, str]:
    r"""The lines of a body, without their endings, however it was cut into reads, up to `limits`.

    --b"da"--b"ta: 1\n\n"--|
    ---------"data: 1",""--|
    """
    return operator(lambda observer, _: _Lines(observer, limits))


def parse_events(
    *,
    limits: Limits = DEFAULT_LIMITS,
    response: ResponseInfo | None = None,
    on_chunk: Callable[[int, str], None] | None = None,
) -> Operator[str, UIStreamEvent]:
    """Parse SSE lines into events. Bad input ends the stream with a `ChatError`.

        --'data: {"type":"start"}'--""------------|
        ----------------------------StartEvent()--|

    Args:
        limits: Exceeding one is a `ChatLimitError`.
        response: Becomes the `response` of each event.
        on_chunk: Called with each event's number, from 1, and its data, before that is parsed.
    """
    return operator(lambda observer, _: _Events(observer, limits, response, on_chunk))


def scan_snapshots(
    messages: Iterable[UIMessage] = (),
    *,
    merge_metadata: MergeMetadata = deep_merge,
    require_finish: bool = False,
) -> Operator[UIStreamEvent, ChatSnapshot]:
    """A snapshot for each event that changes something, on top of the transcript `messages`.

    The last snapshot is ready, or has the error that the server sent. A broken stream reaches
    `on_error`, after every snapshot that came before the break. `merge_metadata` and
    `require_finish` are as for `ChatController`.

    --start--text-start--text-delta--finish--|
    ---------s1----------s2------------------ready|
    """
    options = ReadOptions(require_finish=require_finish, merge_metadata=merge_metadata)
    seed = open_reader(Posted(as_messages(messages)), options, awaits_close=False)
    return operator(lambda observer, _: _Snapshots(observer, seed))


def to_sse() -> Operator[UIStreamEvent, bytes]:
    """Events as wire bytes, unknown types and keys included. It adds no event of its own."""
    return ops.map(_encode)


def _encode(event: UIStreamEvent) -> bytes:
    if type(event) not in EVENT_TYPES:
        raise wrong_kind(event, "events")
    return encode_event(event)


class _Lines(Stage[bytes, str]):
    def __init__(self, observer: abc.ObserverBase[str], limits: Limits) -> None:
        super().__init__(observer)
        # Before `parse_events` the two stages are fused: a read's lines pass in one call.
        emit = observer.parser.feed if isinstance(observer, _Events) else self._emit_each
        self._splitter = LineSplitter(emit, self.finish, limits)
        vars(self)["on_next"] = self._splitter.feed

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
        limits: Limits,
        response: ResponseInfo | None,
        on_chunk: Callable[[int, str], None] | None,
    ) -> None:
        super().__init__(observer)
        self.parser = EventParser(self.emit, self.finish, limits, response, on_chunk)

    def on_next(self, value: str) -> None:
        if isinstance(value, str):
            self.parser.feed((value,))
        else:
            self.on_error(wrong_kind(value, "lines, from `sse_lines()`"))

    def on_end(self, error: Exception | None) -> Exception | None:
        self.parser.close(error)
        return error

    def dispose(self) -> None:
        super().dispose()
        self.parser.emit = self.emit


class _Snapshots(Stage[UIStreamEvent, ChatSnapshot]):
    def __init__(self, observer: abc.ObserverBase[ChatSnapshot], seed: ResponseReader) -> None:
        super().__init__(observer)
        self._reader = seed

    def on_next(self, value: UIStreamEvent) -> None:
        if type(value) not in EVENT_TYPES:
            return self.on_error(wrong_kind(value, "events"))
        before = self._reader
        reader = self._reader = before.step(value)
        if reader.state.stage is ReadStage.CLOSED:
            self.on_completed()
        elif looks_different(before.snapshot, reader.snapshot):
            self.emit(reader.snapshot)

    def on_end(self, error: Exception | None) -> Exception | None:
        if error is not None and not isinstance(error, ChatError):
            return error
        snapshot = final_snapshot(self._reader, error)
        if snapshot.error and not isinstance(snapshot.error, AiStreamError):
            return snapshot.error
        if looks_different(self._reader.snapshot, snapshot):
            self.emit(snapshot)
        return None
