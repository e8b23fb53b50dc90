"""Reading a file a piece at a time, within limits."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from ..exchange import RecordingError

MAX_BYTES = 256 * 2**20
BLOCK = 2**16
LEAST_READ = 100
"""What a shorter value or line counts as, so that the limit on reading bounds the time too."""

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_decode = json.JSONDecoder().raw_decode


class Budget:
    """What one load may still read, and keep in memory. Passing either is a `RecordingError`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = self._to_keep = max_bytes
        # Most of a HAR is other requests, and most of a recording is the same messages again.
        self._max_read = self._to_read = 4 * max_bytes
        self.max_value = max_bytes // 2
        """For a value that is parsed at once, and so is in memory twice."""

    def expect(self, size: int | None, *, kept: bool = False) -> None:
        """Refuse at once a file that will prove too large."""
        if size and kept and size > self._to_keep:
            self.keep(size)
        if size and size > self._to_read:
            self.read(size)

    def read(self, size: int) -> None:
        self._to_read -= size
        if self._to_read < 0:
            raise _past("the file is", self._max_read)

    def keep(self, size: int) -> None:
        self._to_keep -= size
        if self._to_keep < 0:
            raise _past("the chats in the file are", self._max_bytes)

    def check_value(self, size: int, name: str) -> None:
        if size > self.max_value:
            raise _past(f"{name} is", self.max_value)


def _past(subject: str, limit: int) -> RecordingError:
    size = f"{limit // 2**20:,} MiB" if limit % 2**20 == 0 else f"{limit:,} bytes"
    return RecordingError(f"{subject} over the limit of {size} (raise `max_bytes`, or --max-bytes)")


class Source(io.RawIOBase):
    """`file` without its BOM, counted against `budget`. It leaves `file` open."""

    def __init__(self, file: IO[bytes], budget: Budget) -> None:
        self._file, self.budget = file, budget
        head = b""
        while len(head) < BLOCK and (more := file.read(BLOCK - len(head))) != b"":
            if not isinstance(more, bytes):
                raise TypeError('open the file in binary mode ("rb"), or pass sys.stdin.buffer')
            head += more
        budget.read(len(head))
        self.head = self._unread = head.removeprefix(codecs.BOM_UTF8)
        """The opening, which tells the kind of file."""
        self._has_more = len(head) == BLOCK

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        if not data and self._has_more:
            data = self._file.read(len(buffer))
            self.budget.read(len(data))
        buffer[: len(data)] = data
        return len(data)

    def kept_blocks(self) -> Iterator[bytes]:
        while block := self.read(BLOCK):
            self.budget.keep(len(block))
            yield block

    def text(self) -> io.TextIOWrapper:
        """As text, with every line ending as LF."""
        return io.TextIOWrapper(io.BufferedReader(self, BLOCK), "utf-8")


class JsonStream:
    """Walks JSON that is too large to parse at once. Bad JSON is a ValueError with its line."""

    def __init__(self, text: IO[str], budget: Budget) -> None:
        self._text, self._budget = text, budget
        self._buffer = ""
        self._start = self._end = self._lines_before = 0

    @property
    def last_text(self) -> str:
        """The latest value as it is written."""
        return self._buffer[self._start : self._end]

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._end)):
            self._end = len(self._buffer)
            if not self._read_more():
                return ""
        self._end = found.start()
        return found[0]

    def take(self, token: str) -> bool:
        """Step over `token` if it comes next."""
        if self.peek() != token[0]:
            return False
        if len(self._buffer) - self._end < len(token):
            self._read_more()
        if found := self._buffer.startswith(token, self._end):
            self._end += len(token)
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._buffer, self._end)
            except json.JSONDecodeError as error:
                problem, place = error.msg.removesuffix(" at"), error.pos
            else:
                # A number that touches the end of the buffer may have more digits.
                if type(value) in (int, float) and self._is_near_end(end) and self._read_more():
                    continue
                self._start, self._end = self._end, end
                if end - self._start < LEAST_READ:
                    self._budget.read(LEAST_READ - (end - self._start))
                return value
            is_open = problem.startswith("Unterminated") or self._is_near_end(place)
            if not (is_open and self._read_more()):
                raise self._error(problem, place)

    def items(self) -> Iterator[Any]:
        """The values of the array that comes next."""
        for _ in self._between("[", "]"):
            yield self.value()

    def members(self) -> Iterator[Any]:
        """The keys of the object that comes next. The caller reads the value after each."""
        for _ in self._between("{", "}"):
            key = self.value()
            self._need(":")
            yield key

    def close(self) -> None:
        if self.peek():
            raise self._error("there is more after the end of the JSON", self._end)

    def _between(self, opening: str, closing: str) -> Iterator[None]:
        self._need(opening)
        while not self.take(closing):
            yield
            if not self.take(","):
                return self._need(closing)

    def _need(self, token: str) -> None:
        if not self.take(token):
            raise self._error(f"expected `{token}`" if self.peek() else "it is cut off", self._end)

    def _is_near_end(self, place: int) -> bool:
        return len(self._buffer) - place < 16  # The longest literal or escape fits in this.

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._end
        self._budget.check_value(held, "one entry of the file")
        # Doubling keeps the cost of parsing a large value again and again linear.
        more = self._text.read(max(4 * BLOCK, min(held, self._budget.max_value + 1 - held)))
        if more:
            self._lines_before += self._buffer.count("\n", 0, self._end)
            self._buffer, self._start, self._end = self._buffer[self._end :] + more, 0, 0
        return bool(more)

    def _error(self, problem: str, place: int) -> ValueError:
        line = self._lines_before + self._buffer.count("\n", 0, place) + 1
        return ValueError(f"line {line}: {problem}")
