"""Standard output and error, which can fill up or lose their reader at any write."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from .._util.text import printable


def note(text: str) -> None:
    """Tell the user something that is no part of the command's output."""
    print(printable(text), file=sys.stderr)


@contextmanager
def guarded_output() -> Iterator[None]:
    """Write UTF-8 to files and pipes, and make a failed write end the program.

    A broken pipe ends it without a message.
    """
    for stream, errors in (sys.stdout, "replace"), (sys.stderr, "backslashreplace"):
        if isinstance(stream, io.TextIOWrapper):
            # On Windows a file or a pipe would get a code page, which lacks most characters.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors=errors)
    out, error = (cast(TextIO, _GuardedStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(error):
        try:
            yield
        finally:
            out.flush()


class _GuardedStream:
    """Stands in for stdout or stderr, and ends the program if a write fails."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> Any:
        return self._attempt(self._stream.write, text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, call: Callable[..., Any], *arguments: str) -> Any:
        try:
            return call(*arguments)
        except OSError as error:
            # Send all further output to the null device, so that what is still buffered, or is
            # printed while the chat closes, does not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            # Raise SystemExit, because a chat would log an Exception and keep streaming.
            # Windows reports a pipe that has lost its reader as an invalid argument.
            if isinstance(error, BrokenPipeError) or (
                sys.platform == "win32" and error.errno == errno.EINVAL
            ):
                raise SystemExit(141) from None
            note(f"rxaisdk: cannot write the output: {error.strerror}")
            raise SystemExit(2) from None
