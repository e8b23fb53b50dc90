"""The prompts of `rxaisdk batch`, checked and copied before the first is sent."""

import json
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import suppress

from ...batch.files.prompts import Entry, read_prompts
from ...batch.files.result_lines import fingerprint, flat_entry
from ...batch.foreign_messages import role_of
from ...protocol import ChatValueError
from ...protocol.internal import dumps
from ..inputs import UsageError, name_of, reading


class PromptFile:
    """The prompts of a batch, which are all checked before any is sent.

    Iterating reads them from a temporary copy, because a pipe cannot be read twice and a file
    may be edited while the batch runs.
    """

    def __init__(self, path: str, column: str | None) -> None:
        self.name = name_of(path)
        self.fingerprints = array("q")
        self.renamed: dict[str, str] = {}
        """The new name of each key of the input that clashes with a key of a result."""
        self.has_history = False
        """Whether a prompt has messages that get no request of their own."""
        self._copy = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
        try:
            self._keep(_entries(path, column))
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self.fingerprints)

    def __iter__(self) -> Iterator[Entry]:
        self._copy.seek(0)
        return map(json.loads, self._copy)

    def close(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._copy.close()

    def _keep(self, entries: Iterator[Entry]) -> None:
        try:
            for entry in entries:
                if isinstance(entry["prompt"], list):
                    self.has_history |= any(role_of(item) != "user" for item in entry["prompt"])
                flat = flat_entry(entry)
                self.renamed |= {
                    old: new for old, new in zip(entry, flat, strict=True) if old != new
                }
                self._copy.write(dumps(entry).encode() + b"\n")
                self.fingerprints.append(fingerprint(flat))
            self._copy.flush()
        except OSError as error:
            raise UsageError(
                f"cannot keep a temporary copy of the prompts: {error.strerror}"
            ) from None


def _entries(path: str, column: str | None) -> Iterator[Entry]:
    try:
        with reading(path):
            yield from read_prompts(path, column)
    except (ChatValueError, ImportError) as error:
        raise UsageError(error) from None
