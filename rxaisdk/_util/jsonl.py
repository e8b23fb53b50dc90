"""Reading and appending JSON Lines. What to do about a bad line is up to each caller."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import IO, Any, AnyStr

_OWNER_ONLY = 0o600
_NOT_SPACE = re.compile(r"\S")
_decode = json.JSONDecoder().raw_decode


def numbered_lines(file: IO[AnyStr], limit: int) -> Iterator[tuple[int, AnyStr]]:
    """Each line with its number, from 1.

    A line longer than `limit` is cut at `limit + 1`, so that it cannot fill the memory and the
    caller can tell it by its length.
    """
    number = 0
    while line := file.readline(limit + 1):
        number += 1
        yield number, line


def consecutive_values(text: str) -> Iterator[Any]:
    """The JSON values that follow each other in `text`, however they are spread over lines."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        value, end = _decode(text, start.start())
        yield value


def open_private(path: Path, mode: str) -> FileIO:
    """Open `path` unbuffered. If that creates the file, only its owner can read it.

    Without a buffer, a written line survives a crash, and `close` does not retry a failed one.
    """
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY))


def make_private(path: Path) -> None:
    """Take away the access that users other than its owner have to an existing file."""
    if path.stat().st_mode & 0o077:
        path.chmod(_OWNER_ONLY)


def append_line(file: FileIO, line: bytes) -> None:
    """Write all of `line` or, as far as the system allows, none of it."""
    written = 0
    try:
        while written < len(line):
            written += file.write(line[written:])
    except BaseException:
        if written:
            with suppress(OSError):
                file.truncate(file.tell() - written)
        raise
