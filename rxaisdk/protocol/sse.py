"""Server-sent events, by the WHATWG rules: bytes to lines, lines to events, and back."""

from collections.abc import Callable

from .codec import dumps
from .errors import ChatError, ChatLimitError, ChatProtocolError, TruncatedStreamError
from .events import DoneEvent, UIStreamEvent, UnknownStreamEvent, read_event
from .foreign import recognise, refuse_provider_stream
from .jsontext import loads
from .limits import DEFAULT_LIMITS, Limits
from .text import excerpt
from .tolerance import tolerate

_DONE = DoneEvent()


def encode_event(event: UIStreamEvent) -> bytes:
    """An event as it goes over the wire."""
    return frame(event.type if isinstance(event, DoneEvent) else dumps(event))


def frame(data: str) -> bytes:
    return f"data: {data}\n\n".encode()


def _event_too_large(limit: int) -> ChatLimitError:
    return ChatLimitError(f"an event is larger than {limit:,} bytes (Limits.max_event_bytes)")


class LineSplitter:
    """Calls `emit` with each line of a body, however the body is cut into reads."""

    __slots__ = ("_after_cr", "_at_start", "_emit", "_limits", "_max_line", "_pending", "_room")

    def __init__(self, emit: Callable[[str], None], limits: Limits = DEFAULT_LIMITS) -> None:
        self._emit = emit
        self._limits = limits
        self._max_line = limits.max_event_bytes
        self._room = limits.max_response_bytes
        self._pending = bytearray()
        self._at_start = True
        self._after_cr = False

    def feed(self, data: bytes) -> None:
        """Raises `ChatLimitError`, after emitting the lines that came before the limit."""
        size = len(data)
        if size > self._room or size > self._max_line:
            return self._feed_in_pieces(data)
        self._room -= size
        if data and (self._after_cr or 13 in data):
            data = self._with_plain_newlines(data)
        whole, newline, rest = data.rpartition(b"\n")
        if pending := self._pending:
            if len(pending) + (data.index(10) if newline else size) > self._max_line:
                raise _event_too_large(self._max_line)
            if newline:
                whole = b"".join((pending, whole))
                pending.clear()
        if rest:
            pending += rest
        if newline:
            # A newline is never part of a longer character, so whole lines decode alone.
            text = whole.decode("utf-8", "replace")
            if self._at_start:
                self._at_start, text = False, text.removeprefix("\ufeff")
            emit = self._emit
            for line in text.split("\n"):
                emit(line)

    def close(self) -> None:
        """Emit a last line that has no line ending."""
        if self._pending:
            self._room, self._after_cr = 1, False
            self.feed(b"\n")

    def _feed_in_pieces(self, data: bytes) -> None:
        allowed = min(len(data), self._room)
        for start in range(0, allowed, self._max_line):
            self.feed(data[start : min(start + self._max_line, allowed)])
        if allowed < len(data):
            limit = self._limits.max_response_bytes
            raise ChatLimitError(
                f"the response is larger than {limit:,} bytes (Limits.max_response_bytes)"
            )

    def _with_plain_newlines(self, data: bytes) -> bytes:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class EventParser:
    """Turns lines into events. After an error it is ready for the next event."""

    __slots__ = ("_data", "_limits", "_more", "_size", "_stray", "count", "text")

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self.count = 0
        """Events so far, bad ones included."""
        self.text = ""
        """The data of the latest event."""
        self._limits = limits
        self._data: str | None = None
        self._more: list[str] = []
        self._size = 0
        self._stray = ""

    def feed(self, line: str) -> UIStreamEvent | None:
        """The event that `line` completes, if any. Raises `ChatError`."""
        if line:
            if self._data is None and line[:6] == "data: ":
                self._data = line[6:]
            else:
                self._read_field(line)
            return None
        data, self._data = self._data, None
        if data is None:
            return None
        if self._more:
            data, self._more = "\n".join([data, *self._more]), []
        self.count += 1
        self.text = data
        try:
            event = read_event(loads(data, self._limits.max_depth))
            if self.count == 1 and type(event) is UnknownStreamEvent:
                refuse_provider_stream(event.type, data)
        except ValueError as error:
            return self._read_non_json(data, error)
        except ChatError as error:
            raise error.at_event(self.count) from None
        return event

    def close(self) -> UIStreamEvent | None:
        """The last event, if it is whole but lacks its blank line."""
        if self._data is None and self._stray and not self.count:
            raise ChatProtocolError(
                f"the response has no `data:` lines: {self._stray}",
                fix="Send each chunk as `data: {...}` and a blank line.",
            )
        try:
            return self.feed("")
        except ChatProtocolError as error:
            if not isinstance(error.__cause__, ValueError):
                raise
            raise TruncatedStreamError(
                f"the stream ended in the middle of this event: {excerpt(self.text)}",
                fix="Look for a crash or a timeout in the server or a proxy.",
            ).at_event(self.count) from None

    def _read_field(self, line: str) -> None:
        name, _, content = line.partition(":")
        if name == "data":
            self._add_data(content.removeprefix(" "))
        elif name not in ("", "event", "id", "retry") and not self.count and not self._stray:
            self._stray = excerpt(line)
            if self._data is None and (error := recognise(line)):
                raise error

    def _add_data(self, content: str) -> None:
        first = self._data
        if first is None:
            self._data = content
            return
        if not self._more:
            self._size = len(first.encode(errors="replace"))
            # Said now, not at the blank line, which such a server never sends.
            if content.startswith(("{", "[DONE]")) and self._is_whole(first):
                self._data = content
                self.count += 1
                raise ChatProtocolError(
                    f"there is no blank line between events: {excerpt(first)}",
                    fix='End each event with two newlines: "data: {...}\\n\\n".',
                ).at_event(self.count)
        self._size += len(content.encode(errors="replace")) + len("data:\n")
        if self._size > self._limits.max_event_bytes:
            self._data, self._more = None, []
            raise _event_too_large(self._limits.max_event_bytes).at_event(self.count + 1)
        self._more.append(content)

    def _is_whole(self, data: str) -> bool:
        try:
            loads(data, self._limits.max_depth)
        except ValueError:
            return False
        return True

    def _read_non_json(self, data: str, error: ValueError) -> DoneEvent | None:
        if data.strip() == _DONE.type:
            if data != _DONE.type:
                tolerate("there is white space around [DONE]", "Send exactly `data: [DONE]`.")
            return _DONE
        if not data.strip():
            tolerate("the event has no data", "Keep a stream alive with a comment: `: ping`.")
            self.count -= 1
            return None
        raise ChatProtocolError(
            f"the data is not JSON ({excerpt(str(error), 60)}): {excerpt(data)}",
            fix="Serialize each chunk with a JSON library.",
        ).at_event(self.count) from error.with_traceback(None)
