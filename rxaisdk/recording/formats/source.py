"""Reading a file a piece at a time, within limits."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from ..._util.text import excerpt
from ..exchange import RecordingError

MAX_BYTES = 256 * 2**20
BLOCK = 2**16
LEAST_READ = 100
"""A shorter value or line counts as this many bytes, so that the read limit also bounds time."""

MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
"""What a reader raises when it meets JSON that is invalid, or has the wrong shape."""

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_decode = json.JSONDecoder().raw_decode


def describe_damage(error: Exception, length: int = 80) -> str:
    """What `error`, which a reader raised, says about the file."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return excerpt(f"{error} is missing" if isinstance(error, KeyError) else str(error), length)


@contextmanager
def reporting_damage(
    prefix: Callable[[], str], errors: tuple[type[Exception], ...] = MALFORMED
) -> Iterator[None]:
    """Turn `errors` into a `RecordingError`, whose message starts with `prefix()`."""
    try:
        yield
    except (RecordingError, UnicodeDecodeError):
        raise  # These are ValueErrors too, but each has a better message of its own.
    except errors as error:
        raise RecordingError(prefix() + describe_damage(error)) from None


class Budget:
    """What one load may still read, and keep in memory. Passing either is a `RecordingError`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = self._to_keep = max_bytes
        # More may be read than kept, because most of a HAR is other requests, and most of a
        # recording is the same messages again.
        self._max_read = self._to_read = 4 * max_bytes
        self.max_value = max_bytes // 2
        """The limit for one JSON value, which is in memory twice: as text and parsed."""

    def expect(self, size: int | None, *, kept: bool = False) -> None:
        """Refuse at once a file that will prove too large."""
        if size and kept and size > self._to_keep:
            self.keep(size)
        if size and size > self._to_read:
            self.read(size)

    def read(self, size: int) -> None:
        self._to_read -= size
        if self._to_read < 0:
            raise _limit_error("the file is", self._max_read)

    def keep(self, size: int) -> None:
        self._to_keep -= size
        if self._to_keep < 0:
            raise _limit_error("the chats in the file are", self._max_bytes)

    def check_value(self, size: int, name: str) -> None:
        if size > self.max_value:
            raise _limit_error(f"{name} is", self.max_value)


def _limit_error(subject: str, limit: int) -> RecordingError:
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
        """The first block, from which the kind of file is detected."""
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
        """The file as text, with every line ending turned into LF."""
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
                problem, position = error.msg.removesuffix(" at"), error.pos
            else:
                # A number that touches the end of the buffer may have more digits.
                if type(value) in (int, float) and self._is_near_end(end) and self._read_more():
                    continue
                self._start, self._end = self._end, end
                if end - self._start < LEAST_READ:
                    self._budget.read(LEAST_READ - (end - self._start))
                return value
            is_open = problem.startswith("Unterminated") or self._is_near_end(position)
            if not (is_open and self._read_more()):
                raise self._error(problem, position)

    def items(self) -> Iterator[Any]:
        """The values of the array that comes next."""
        for _ in self._between("[", "]"):
            yield self.value()

    def members(self) -> Iterator[Any]:
        """The keys of the object that comes next. The caller reads the value after each."""
        for _ in self._between("{", "}"):
            key = self.value()
            self._require(":")
            yield key

    def close(self) -> None:
        if self.peek():
            raise self._error("there is more after the end of the JSON", self._end)

    def _between(self, opening: str, closing: str) -> Iterator[None]:
        self._require(opening)
        while not self.take(closing):
            yield
            if not self.take(","):
                return self._require(closing)

    def _require(self, token: str) -> None:
        if not self.take(token):
            raise self._error(f"expected `{token}`" if self.peek() else "it is cut off", self._end)

    def _is_near_end(self, position: int) -> bool:
        return len(self._buffer) - position < 16  # The longest literal or escape fits in this.

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._end
        self._budget.check_value(held, "one entry of the file")
        # An unfinished value is parsed again after each read. Doubling the buffer keeps the total
        # cost of that linear.
        more = self._text.read(max(4 * BLOCK, min(held, self._budget.max_value + 1 - held)))
        if more:
            self._lines_before += self._buffer.count("\n", 0, self._end)
            self._buffer, self._start, self._end = self._buffer[self._end :] + more, 0, 0
        return bool(more)

    def _error(self, problem: str, position: int) -> ValueError:
        line = self._lines_before + self._buffer.count("\n", 0, position) + 1
        return ValueError(f"line {line}: {problem}")
