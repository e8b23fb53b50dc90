"""Server-sent events, by the WHATWG rules: bytes to lines, lines to events, and back."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jiter import from_json

from ..._util.text import excerpt
from ..model.codec import WireValue, invalid
from ..model.errors import ChatError, ChatLimitError, ChatProtocolError, TruncatedStreamError
from ..model.events import DoneEvent, ResponseInfo, UIStreamEvent
from ..model.json_text import loads
from ..model.json_values import dumps
from ..model.limits import Limits
from ..model.snapshot import ChatSnapshot
from ..model.tolerance import tolerate
from ..model.value import build
from .chunks import EVENT_READERS
from .other_formats import foreign_chunk_error, no_events_error, recognise, refuse_provider_stream

Fail = Callable[[Any], None]
OnChunk = Callable[[int, str], None]
Item = UIStreamEvent | Mapping[str, Any] | bytes

DONE = b"data: [DONE]\n\n"
_LF, _CR = b"\n\r"


def encode_event(event: UIStreamEvent) -> bytes:
    """An event as it goes over the wire."""
    return frame(event.type if isinstance(event, DoneEvent) else dumps(event))


def encode_item(item: Item) -> bytes:
    """An event, a chunk as a dict, or bytes that are on the wire already."""
    if isinstance(item, (bytes, bytearray)):
        return item
    if isinstance(item, Mapping):
        return frame(DoneEvent.type if item.get("type") == DoneEvent.type else dumps(item))
    if not isinstance(item, WireValue):
        raise TypeError(f"expected bytes, chunks as dicts, or events, not {type(item).__name__}")
    return encode_event(item)


def lacks_done(last: Item) -> bool:
    """Whether to add [DONE] after the `last` item. Bytes are taken to be a whole body."""
    return not isinstance(last, (bytes, bytearray)) and encode_item(last) != DONE


def require_chunks(items: object) -> None:
    """Refuse what can be iterated, but would give letters or keys."""
    if isinstance(items, (str, Mapping)):
        hint = "response.content, not response.text" if isinstance(items, str) else "a list of them"
        raise TypeError(f"expected bytes or chunks: pass {hint}")


def as_reads(body: bytes | Iterable[Item]) -> Iterator[bytes]:
    """A body as bytes. After chunks or events comes the [DONE] that a server would add."""
    require_chunks(body)
    item: Item = b""
    for item in [body] if isinstance(body, (bytes, bytearray)) else body:
        yield encode_item(item)
    if lacks_done(item):
        yield DONE


def frame(data: str) -> bytes:
    return f"data: {data}\n\n".encode()


def wrong_kind(value: object, wanted: str) -> TypeError:
    """The error of an operator that is given `value`, and takes `wanted`."""
    hint = ""
    if isinstance(value, ChatSnapshot):
        hint = ": pipe `chat.events` or `turn.events`, not `snapshots` or `chat.turn()`"
    return TypeError(f"this operator takes {wanted}, and got a {type(value).__name__}{hint}")


def _event_too_large(limit: int) -> ChatLimitError:
    return ChatLimitError(f"an event is larger than {limit:,} bytes (Limits.max_event_bytes)")


class LineSplitter:
    """Calls `emit` with the lines that each read completes, and `fail` at a limit."""

    def __init__(self, emit: Callable[[list[str]], None], fail: Fail, limits: Limits) -> None:
        self._emit = emit
        self._fail = fail
        self._limits = limits
        self._max_line = limits.max_event_bytes
        self._room = limits.max_response_bytes
        self._pending = bytearray()
        self._at_start = True
        self._after_cr = False
        # True when a read starts a new line, and none of the three above needs attention.
        self._is_between = False

    def feed(self, data: bytes) -> None:
        if type(data) is not bytes and not isinstance(data, (bytes, bytearray)):
            return self._fail(wrong_kind(data, "bytes"))
        size = len(data)
        if size > self._room or size > self._max_line:
            return self._feed_in_pieces(data)
        self._room -= size
        if not (self._is_between and data.endswith(b"\n") and _CR not in data):
            data = self._whole_lines(data)
        # A newline is never part of a longer character, so whole lines decode alone.
        lines = data.decode("utf-8", "replace").split("\n")
        lines.pop()
        self._emit(lines)

    def close(self) -> None:
        """Emit a last line that has no line ending."""
        if self._pending:
            self._room, self._after_cr = 1, False
            self.feed(b"\n")

    def _whole_lines(self, data: bytes) -> bytes:
        """The lines that `data` completes, each ended by LF. The rest waits for the next read."""
        if data:
            after_cr, self._after_cr = self._after_cr, data[-1] == _CR
            data = data.removeprefix(b"\n") if after_cr else data
        if _CR in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end, whole = data.rfind(_LF) + 1, b""
        if len(self._pending) + (data.index(_LF) if end else len(data)) > self._max_line:
            self._pending.clear()
            self._fail(_event_too_large(self._max_line))
            return b""
        if end:
            whole, self._pending = b"".join((self._pending, data[:end])), bytearray()
            if self._at_start:
                whole, self._at_start = whole.removeprefix(codecs.BOM_UTF8), False
        self._pending += data[end:]
        self._is_between = not (self._pending or self._at_start or self._after_cr)
        return whole

    def _feed_in_pieces(self, data: bytes) -> None:
        allowed = min(len(data), self._room)
        for start in range(0, allowed, self._max_line):
            self.feed(data[start : min(start + self._max_line, allowed)])
        if allowed < len(data):
            limit = self._limits.max_response_bytes
            message = f"the response is larger than {limit:,} bytes (Limits.max_response_bytes)"
            self._fail(ChatLimitError(message))


class EventParser:
    """Calls `emit` with each event that the lines spell, and `fail` for each bad one.

    `response` and `on_chunk` are as for the operator `parse_events`.
    """

    def __init__(
        self,
        emit: Callable[[UIStreamEvent], None],
        fail: Fail,
        limits: Limits,
        response: ResponseInfo | None = None,
        on_chunk: OnChunk | None = None,
    ) -> None:
        self.count = 0
        """Events so far, bad ones included."""
        self.emit = emit
        self._response, self._on_chunk = response, on_chunk
        self._fail = fail
        self._limits = limits
        self._max_depth = limits.max_depth
        self._data: str | None = None
        self._more: list[str] = []
        self._size = 0
        self._stray = ""
        self._at_end = False

    def feed(self, lines: Iterable[str]) -> None:
        for line in lines:
            data = self._data
            if line:
                content = line.removeprefix("data: ")
                if data is None and content != line:
                    self._data = content
                else:
                    self._read_field(line)
            elif data is not None:
                if self._more:
                    data, self._more = "\n".join([data, *self._more]), []
                self._data = None
                self.count += 1
                if self._on_chunk:
                    self._on_chunk(self.count, data)
                try:
                    # Short text cannot be nested too deeply, so it needs none of `loads`' checks.
                    is_short = len(data) <= self._max_depth and data != "[DONE]"
                    chunk = from_json(data.encode(), allow_inf_nan=False) if is_short else None
                except ValueError:
                    chunk = None
                if chunk is None and self._read_marker(data):
                    continue
                try:
                    if chunk is None:
                        chunk = self._parse(data)
                    kind = chunk.pop("type", None) if type(chunk) is dict else None
                    if type(kind) is not str:
                        raise foreign_chunk_error(chunk)
                    event = EVENT_READERS[kind](chunk)
                    if self.count == 1:
                        refuse_provider_stream(kind, data)
                except ValueError as error:
                    self._fail(
                        invalid(f"{excerpt(str(kind), 40)} chunk", error).at_event(self.count)
                    )
                except ChatError as error:
                    self._fail(error.at_event(self.count))
                else:
                    event.__dict__["response"] = self._response
                    self.emit(event)

    def close(self, cause: Exception | None = None) -> None:
        """End the stream. `cause` is what broke it, if anything did, and goes to `fail`.

        A last event counts if it is whole, though it lacks its blank line.
        """
        if isinstance(cause, ChatLimitError):
            return self._fail(cause.at_event(self.count + 1))
        fail = self._fail
        if cause:  # A broken connection explains an event that was cut short.
            self._fail = lambda _: None
        if self._data is None and self._stray and not self.count:
            self._fail(no_events_error(self._stray))
        self._at_end = True
        self.feed([""])
        if cause:
            fail(cause)

    def _read_field(self, line: str) -> None:
        name, _, content = line.partition(":")
        if name == "data":
            self._add_data(content.removeprefix(" "))
        elif name not in ("", "event", "id", "retry") and not self.count and not self._stray:
            self._stray = excerpt(line)
            if self._data is None and (error := recognise(line)):
                self.count += 1
                self._fail(error)

    def _add_data(self, content: str) -> None:
        first = self._data
        if first is None:
            self._data = content
            return
        if not self._more:
            self._size = len(first.encode(errors="replace"))
            # Report it now, because a server with this fault never sends the blank line.
            if content.startswith(("{", "[DONE]")) and self._is_whole(first):
                self.feed([""])
                self._data = content
                error = ChatProtocolError(
                    f"there is no blank line between events: {excerpt(first)}",
                    fix='End each event with two newlines: "data: {...}\\n\\n".',
                )
                return self._fail(error.at_event(self.count))
        self._size += len(content.encode(errors="replace")) + len("data:\n")
        if self._size > self._limits.max_event_bytes:
            self._data, self._more = None, []
            self._fail(_event_too_large(self._limits.max_event_bytes).at_event(self.count + 1))
        else:
            self._more.append(content)

    def _is_whole(self, data: str) -> bool:
        try:
            loads(data, self._max_depth)
        except (ValueError, ChatLimitError):
            return False
        return True

    def _read_marker(self, data: str) -> bool:
        """Deal with [DONE], and with an event that has no data. Return False for any other."""
        stripped = data.strip()
        if stripped == DoneEvent.type:
            if data != stripped:
                tolerate("there is white space around [DONE]", "Send exactly `data: [DONE]`.")
            self.emit(build(DoneEvent, {"response": self._response}))
        elif not (stripped or self._at_end):
            tolerate("the event has no data", "Keep a stream alive with a comment: `: ping`.")
        return stripped in ("", DoneEvent.type)

    def _parse(self, data: str) -> Any:
        try:
            return loads(data, self._max_depth)
        except ValueError as error:
            problem = str(error)
        if self._at_end:
            raise TruncatedStreamError(
                f"the stream ended in the middle of this event: {excerpt(data)}",
                fix="Look for a crash or a timeout in the server or a proxy.",
            )
        raise ChatProtocolError(
            f"the data is not JSON ({excerpt(problem, 60)}): {excerpt(data)}",
            fix="Serialize each chunk with a JSON library.",
        )
