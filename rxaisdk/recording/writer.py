"""Writing a recording, so that the file is private and loads whatever happens to the disk."""

import os
import stat
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import attrs

from .._util.jsonl import append_line, make_private, open_private
from ..chat import ChatRequest
from ..chat.request import default_body
from ..chat.transport import Interruption
from ..protocol import ChatError
from ..protocol.internal import as_chat_error
from .formats import jsonl
from .notes import STOPPED_AFTER, write_notes


def create(path: Path, *, overwrite: bool) -> None:
    """Start a recording that has only its header."""
    if overwrite and path.is_file():
        make_private(path)  # Do this first, so that the file stays whole if it fails.
    with open_private(path, "wb" if overwrite else "xb") as file:
        append_line(file, jsonl.header_line())


def _note_cut_short(path: Path, exchange: int, began: float, error: ChatError | None) -> None:
    # The turn is over, so there is nobody to report a failure to. If the file was moved away, no
    # new one is begun for this line alone.
    with suppress(ChatError, OSError):
        if path.stat().st_size:
            with closing(ExchangeLog(path, exchange, began)) as log:
                log.write("cut-short", **jsonl.error_fields(error) if error else {})


class ExchangeLog:
    """One exchange's lines. A failure to write one is a `ChatError` that names the disk."""

    def __init__(self, path: Path, exchange: int, began: float) -> None:
        self._path, self._exchange, self._began = path, exchange, began
        self._is_open = False
        self._interruption: Interruption | None = None
        try:
            self._file = open_private(path, "ab")
        except OSError as error:
            raise self._disk_error(error) from error

    def begin(self, request: ChatRequest) -> None:
        found = os.fstat(self._file.fileno())
        if stat.S_ISREG(found.st_mode) and not found.st_size:  # The first file was moved away.
            self._write_line(jsonl.header_line())
        plain = attrs.evolve(request, extra_body={}, lacks_history=False)
        fields: dict[str, Any] = {"body": default_body(plain)}
        if request.lacks_history:
            fields["lastMessageOnly"] = True
        if request.context:
            fields["chat"] = write_notes(request.context)
        self.write("resume" if request.is_resume else "send", **fields)
        self._is_open = True

    def note(self, interruption: Interruption) -> None:
        """Record that the chat has ended its turn, during this exchange or after it."""
        if self._is_open:
            self._interruption = interruption
        else:
            _note_cut_short(self._path, self._exchange, self._began, interruption.error)

    def write(self, kind: str, **fields: Any) -> None:
        elapsed = round(time.monotonic() - self._began, 6)
        record = {"kind": kind, "exchange": self._exchange, "time": elapsed, **fields}
        self._write_line(jsonl.line(record))

    def end(self, how: str, **fields: Any) -> None:
        if self._is_open:
            self._is_open = False
            if interruption := self._interruption:
                fields["chat"] = {STOPPED_AFTER: interruption.events_read}
            self.write("end", how=how, **fields)
            if interruption and interruption.error:
                self.write("cut-short", **jsonl.error_fields(interruption.error))

    def fail(self, error: Exception) -> None:
        with suppress(ChatError):  # The first failure is the one to report.
            self.end("broken", **jsonl.error_fields(as_chat_error(error)))

    def close(self) -> None:
        with self._file:
            self.end("stopped")

    def _write_line(self, line: bytes) -> None:
        try:
            append_line(self._file, line)
        except OSError as error:
            failure = self._disk_error(error)
            self.fail(failure)
            raise failure from error

    def _disk_error(self, error: OSError) -> ChatError:
        # An OSError would pass for a lost connection, and the chat would try to resume.
        return ChatError(f"cannot write the recording {self._path.name} to disk: {error.strerror}")
