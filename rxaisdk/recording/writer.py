"""Writing a recording, so that the file is private and loads whatever happens to the disk."""

import os
import stat
import time
from contextlib import closing, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

import attrs

from ..chat import ChatRequest
from ..chat.transport import as_chat_error, default_body, lacks_history, notes_of
from ..protocol import ChatError
from .formats import jsonl

_OWNER_ONLY = 0o600  # A transcript is nobody else's business.


def create(path: Path, *, overwrite: bool) -> None:
    """Start a recording that has only its header."""
    if overwrite and path.is_file() and path.stat().st_mode & 0o077:
        path.chmod(_OWNER_ONLY)  # First, so that a file that cannot be made private stays whole.
    with _open(path, "wb" if overwrite else "xb") as file:
        _append(file, jsonl.header_line())


def _open(path: Path, mode: str) -> FileIO:
    # Unbuffered: each line outlives the process, and one that failed is not tried again on close.
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY))


def _append(file: FileIO, line: bytes) -> None:
    """Write all of `line` or, as far as the system allows, none of it."""
    written = 0
    try:
        while written < len(line):
            written += file.write(line[written:])
    except OSError:
        if written:
            with suppress(OSError):
                file.truncate(file.tell() - written)
        raise


def _note_cut_short(path: Path, exchange: int, began: float, error: ChatError | None) -> None:
    # The turn is over, so a failure has nobody to go to. A file that was moved stays away.
    with suppress(ChatError, OSError):
        if path.stat().st_size:
            with closing(ExchangeLog(path, exchange, began)) as log:
                log.write("cut-short", **jsonl.error_fields(error) if error else {})


class ExchangeLog:
    """One exchange's lines. A failure to write one is a `ChatError` that names the disk."""

    def __init__(self, path: Path, exchange: int, began: float) -> None:
        self._path, self._exchange, self._began = path, exchange, began
        self._is_open = False
        self._notes: dict[str, Any] = {}
        self._noted: dict[str, Any] = {}
        try:
            self._file = _open(path, "ab")
        except OSError as error:
            raise self._disk_error(error) from error

    def begin(self, kind: str, request: ChatRequest) -> None:
        found = os.fstat(self._file.fileno())
        if stat.S_ISREG(found.st_mode) and not found.st_size:  # The first file was moved away.
            self._write_line(jsonl.header_line())
        notes = self._notes = notes_of(request)
        notes.on_cut_short = partial(_note_cut_short, self._path, self._exchange, self._began)
        body = default_body(attrs.evolve(request, extra_body={}))
        form = {"lastMessageOnly": True} if lacks_history(request) else {}
        self.write(kind, body=body, **form, **self._new_notes())
        self._is_open = True

    def write(self, kind: str, **fields: Any) -> None:
        elapsed = round(time.monotonic() - self._began, 6)
        record = {"kind": kind, "exchange": self._exchange, "time": elapsed, **fields}
        self._write_line(jsonl.line(record))

    def end(self, how: str, **fields: Any) -> None:
        if self._is_open:
            self._is_open = False
            self.write("end", how=how, **fields, **self._new_notes())

    def fail(self, error: Exception) -> None:
        with suppress(ChatError):  # The first failure is the one to report.
            self.end("broken", **jsonl.error_fields(as_chat_error(error)))

    def close(self) -> None:
        with self._file:
            self.end("stopped")

    def _new_notes(self) -> dict[str, Any]:
        new = dict(item for item in self._notes.items() if item not in self._noted.items())
        self._noted |= new
        return {"chat": new} if new else {}

    def _write_line(self, line: bytes) -> None:
        try:
            _append(self._file, line)
        except OSError as error:
            failure = self._disk_error(error)
            self.fail(failure)
            raise failure from error

    def _disk_error(self, error: OSError) -> ChatError:
        # An OSError would pass for a lost connection, and the chat would try to resume.
        return ChatError(f"cannot write the recording {self._path.name} to disk: {error.strerror}")
