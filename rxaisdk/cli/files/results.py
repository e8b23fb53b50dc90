"""`--out`: the file that gets each result of a batch, and lets a later run resume it."""

import os
import sys
from array import array
from collections.abc import Iterator, Mapping
from io import FileIO

from ..._util.jsonl import append_line, make_private, numbered_lines, open_private
from ...batch.files.result_lines import LONGEST_LINE, Line, fingerprint, is_torn, read_line
from ...protocol.internal import dumps
from ..inputs import UsageError, name_of
from ..outputs import note
from .prompts import PromptFile
from .writing import regular_file, replacing, writing

_NONE = -1


class ResultFile:
    """The results of one batch, locked against other runs.

    While chats run, lines are only appended, so killing the process can damage only the last.
    A prompt that is run again gets a second line, and `close` removes the one it supersedes.
    """

    def __init__(self, path: str, prompts: PromptFile, settings: Mapping[str, str]) -> None:
        self.name, self._path = name_of(path), regular_file("--out", path)
        self._prompts, self._settings = prompts, settings
        self._offsets = array("q", [_NONE]) * len(prompts)  # Where each prompt's result starts.
        self._succeeded = bytearray(len(prompts))
        self._has_superseded = self._is_loaded = False
        with writing(self.name):
            self._file = self._open_locked()

    def has_succeeded(self, index: int) -> bool:
        return bool(self._succeeded[index])

    def load(self) -> Iterator[Line]:
        """Yield each result that succeeded. The file is changed only if all of it is valid."""
        size, ends_in_newline = 0, True
        with writing(self.name):
            for number, offset, data in self._lines():
                if is_torn(data):
                    break
                if data.strip():
                    try:
                        line = read_line(data)
                    except ValueError as error:
                        raise self._resume_error(f"line {number} {error}") from None
                    self._require_match(line, number)
                    if self._keep(line, offset) and self._succeeded[line["index"]]:
                        yield line
                size, ends_in_newline = offset + len(data), data.endswith(b"\n")
            make_private(self._path)
            if self._file.seek(0, os.SEEK_END) != size:
                self._file.truncate(size)
            if not ends_in_newline:
                self._file.write(b"\n")
        self._is_loaded = True

    def add(self, line: Line) -> None:
        with writing(self.name):
            offset = self._file.seek(0, os.SEEK_END)
            append_line(self._file, dumps(line).encode() + b"\n")
        self._keep(line, offset)

    def close(self) -> None:
        """Leave one line for each prompt that has a result."""
        with self._file, writing(self.name):
            os.fsync(self._file.fileno())
            if self._is_loaded and self._has_superseded:
                try:
                    self._drop_superseded()
                except OSError as error:
                    note(f"rxaisdk: {self.name} keeps its superseded lines: {error.strerror}")

    def _drop_superseded(self) -> None:
        with replacing(self._path) as draft:
            kept = iter(sorted(offset for offset in self._offsets if offset != _NONE))
            wanted = next(kept)
            for _, offset, data in self._lines():
                if offset == wanted:
                    draft.write(data)
                    wanted = next(kept, _NONE)
            if sys.platform == "win32":  # Windows cannot replace a file that is open.
                self._file.close()

    def _keep(self, line: Line, offset: int) -> bool:
        """Make `line` its prompt's result, unless that has succeeded. Return whether it was."""
        index = line["index"]
        self._has_superseded |= self._offsets[index] != _NONE
        if self._succeeded[index]:
            return False
        self._offsets[index], self._succeeded[index] = offset, line["status"] == "ready"
        return True

    def _require_match(self, line: Line, number: int) -> None:
        prompts, index = self._prompts, line["index"]
        # A failure is run again, so correcting a wrong URL needs no new file.
        if line["status"] == "ready":
            changed = [
                name for name, it in line["settings"].items() if it != self._settings.get(name)
            ]
            if changed:
                raise self._resume_error(f"its results came from another {' and '.join(changed)}")
        if index >= len(prompts):
            problem = f"line {number} has index {index}, and there are only {len(prompts)} prompts"
        elif fingerprint(line) != prompts.fingerprints[index]:
            problem = (
                f"the prompt with index {index}, or one of its fields, differs on line {number}"
            )
        else:
            return
        raise self._resume_error(f"{prompts.name} no longer matches it: {problem}")

    def _resume_error(self, problem: str) -> UsageError:
        advice = "Nothing was changed. To start over, give another --out"
        return UsageError(f"cannot continue from {self.name}: {problem}. {advice}")

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        """Each line's number, its offset in the file, and the line."""
        offset = self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as file:
            for number, data in numbered_lines(file, LONGEST_LINE):
                yield number, offset, data
                offset += len(data)

    def _open_locked(self) -> FileIO:
        file = open_private(self._path, "a+")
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
