"""`--out`: a file that takes each result as it ends, and from which a batch goes on."""

import os
import stat
import sys
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from ...protocol.internal import dumps
from ..inputs import UsageError, name_of
from ..outputs import note
from .prompts import PromptFile
from .replacing import replacing
from .result_lines import Line, fingerprint, is_torn, read_line

_NONE = -1
_OWNER_ONLY = 0o600
_LONGEST_LINE = 2**30


class ResultFile:
    """Lines are only appended while chats run, so a kill can do no more than tear the last."""

    def __init__(self, path: str, prompts: PromptFile) -> None:
        self.name, self._path = name_of(path), Path(os.path.realpath(path))  # A link stays a link.
        if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
            raise UsageError(f"--out needs a regular file, and {path!r} is not one")
        self._prompts = prompts
        self._places = array("q", [_NONE]) * len(prompts)  # Where each prompt's result starts.
        self._is_good = bytearray(len(prompts))
        self._has_superseded = self._is_loaded = False
        with self._writing():
            self._file = self._locked()

    def has_good(self, index: int) -> bool:
        return bool(self._is_good[index])

    def load(self) -> Iterator[Line]:
        """Yield each good result. The file changes only once all of it is known to match."""
        size, is_ended = 0, True
        with self._writing():
            for number, (place, data) in enumerate(self._lines(), 1):
                if is_torn(data):
                    break
                if data.strip():
                    try:
                        line = read_line(data)
                    except ValueError as error:
                        raise self._refusal(f"line {number} {error}") from None
                    self._require_match(line, number)
                    if self._keep(line, place) and self._is_good[line["index"]]:
                        yield line
                size, is_ended = place + len(data), data.endswith(b"\n")
            if self._path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                self._path.chmod(_OWNER_ONLY)
            if self._file.seek(0, os.SEEK_END) != size:
                self._file.truncate(size)
            if not is_ended:
                self._file.write(b"\n")
        self._is_loaded = True

    def add(self, line: Line) -> None:
        with self._writing():
            place, data = self._file.seek(0, os.SEEK_END), dumps(line).encode() + b"\n"
            try:
                while data:
                    data = data[self._file.write(data) :]
            except BaseException:
                self._file.truncate(place)
                raise
        self._keep(line, place)

    def close(self) -> None:
        """Leave one line for each prompt that has a result."""
        with self._file, self._writing():
            os.fsync(self._file.fileno())
            if self._is_loaded and self._has_superseded:
                try:
                    self._drop_superseded()
                except OSError as error:
                    note(f"rxaisdk: {self.name} keeps its superseded lines: {error.strerror}")

    def _drop_superseded(self) -> None:
        with replacing(self._path) as draft:
            kept = iter(sorted(place for place in self._places if place != _NONE))
            wanted = next(kept)
            for place, data in self._lines():
                if place == wanted:
                    draft.write(data)
                    wanted = next(kept, _NONE)
            if sys.platform == "win32":  # There an open file cannot be replaced.
                self._file.close()

    def _keep(self, line: Line, place: int) -> bool:
        """A prompt's result is its good line, or else its last. Return whether this one is it."""
        index = line["index"]
        self._has_superseded |= self._places[index] != _NONE
        if self._is_good[index]:
            return False
        self._places[index], self._is_good[index] = place, line["status"] == "ready"
        return True

    def _require_match(self, line: Line, number: int) -> None:
        prompts, index = self._prompts, line["index"]
        if index >= len(prompts):
            problem = f"line {number} has index {index}, and there are only {len(prompts)} prompts"
        elif fingerprint(line) != prompts.fingerprints[index]:
            problem = f"the prompt with index {index}, or a key beside it, differs on line {number}"
        else:
            return
        raise self._refusal(f"{prompts.name} no longer matches it: {problem}")

    def _refusal(self, problem: str) -> UsageError:
        advice = "Nothing was changed. To start anew, give another --out"
        return UsageError(f"cannot go on from {self.name}: {problem}. {advice}")

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        """Each, and where it starts."""
        place = self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as file:
            while data := file.readline(_LONGEST_LINE):
                yield place, data
                place += len(data)

    def _locked(self) -> FileIO:
        file = FileIO(
            self._path, "a+", opener=lambda name, flags: os.open(name, flags, _OWNER_ONLY)
        )
        if sys.platform == "win32":
            return file
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Another run may have ended, and replaced the file, since it was opened.
            if not os.path.samestat(os.fstat(file.fileno()), self._path.stat()):
                raise BlockingIOError
        except BlockingIOError:
            file.close()
            raise UsageError(f"another batch is writing to {self.name}") from None
        return file

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"cannot write {self.name}: {error.strerror}") from None
