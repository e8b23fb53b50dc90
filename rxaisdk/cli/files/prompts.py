"""The prompts of `rxaisdk batch`: a text file with one to a line, or JSON Lines."""

import io
import json
import re
import sys
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from ..._util.jsonl import numbered_lines
from ..._util.text import excerpt
from ...batch.prompts import questions_of
from ...protocol import ChatError
from ...protocol.internal import dumps, loads
from ..inputs import MAX_TEXT_BYTES, UsageError, name_of, reading
from .result_lines import OWN_KEYS, Entry, fingerprint

_JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
_TABLE_SUFFIXES = ".csv", ".tsv", ".xlsx", ".parquet"
_LIKE_JSON = re.compile(r'[{\[]\s*($|["{])')
_ADVICE = 'write one object to a line, such as {"prompt": "Hi"}'


class PromptFile:
    """The prompts of a batch, which are all checked before any is sent.

    Iterating reads them from a temporary copy, because a pipe cannot be read twice and a file
    may be edited while the batch runs.
    """

    def __init__(self, path: str) -> None:
        self.name = name_of(path)
        self.fingerprints = array("q")
        self.renamed: dict[str, str] = {}
        """The new name of each key of the input that clashes with a key of a result."""
        self.has_history = False
        """Whether a prompt has messages that get no request of their own."""
        self._copy = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
        try:
            self._check_and_copy(path)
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

    def _check_and_copy(self, path: str) -> None:
        suffix = PurePath(path).suffix.lower()
        if suffix in _TABLE_SUFFIXES:
            raise UsageError(f"{self.name} is a table; save it as JSON Lines: {_ADVICE}")
        is_json = suffix in _JSON_SUFFIXES
        try:
            for number, line in _lines(path):
                # A pipe has no suffix, so the first line decides whether this is JSON Lines. In a
                # .txt file, JSON that has no `prompt` key is itself a prompt.
                if not self and not is_json and _LIKE_JSON.match(line):
                    is_json = suffix != ".txt" or _is_entry(line)
                try:
                    entry = self._from_json(line) if is_json else _from_text(line)
                except (ValueError, ChatError) as error:
                    raise UsageError(f"{self.name}, line {number}: {error}") from None
                self._copy.write(dumps(entry).encode() + b"\n")
                self.fingerprints.append(fingerprint(entry))
            self._copy.flush()
        except OSError as error:
            raise UsageError(
                f"cannot keep a temporary copy of the prompts: {error.strerror}"
            ) from None
        if not self:
            raise UsageError(f"{self.name} has no prompts")

    def _from_json(self, line: str) -> Entry:
        try:
            given: Any = loads(line)
        except ValueError:
            raise ValueError(f"{excerpt(line, 40)!r} is not JSON; {_ADVICE}") from None
        if not isinstance(given, dict) or "prompt" not in given:
            raise ValueError(f"{excerpt(line, 40)!r} has no `prompt`; {_ADVICE}")
        if not isinstance(given["prompt"], str):
            questions = questions_of(given["prompt"], str)
            self.has_history |= any(question.history for question in questions)
        entry = {"prompt": given["prompt"]}
        for key, item in given.items():
            name = key
            if key in OWN_KEYS:
                while name in given:
                    name = self.renamed[key] = f"input_{name}"
            entry[name] = item
        return entry


def _from_text(line: str) -> Entry:
    if _is_entry(line):
        raise ValueError("it is JSON with a `prompt`, but the first line is not; use one form")
    return {"prompt": line}


def _is_entry(line: str) -> bool:
    with suppress(ValueError, ChatError):
        return line.startswith("{") and "prompt" in loads(line)
    return False


def _lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    name = name_of(path)
    with (
        reading(path),
        io.TextIOWrapper(sys.stdin.buffer if path == "-" else open(path, "rb"), "utf-8") as file,
    ):
        try:
            for number, line in numbered_lines(file, MAX_TEXT_BYTES):
                if "\0" in line:
                    raise UsageError(f"{name}, line {number}: a NUL byte; save it as UTF-8 text")
                if len(line) >= MAX_TEXT_BYTES:
                    limit = f"{MAX_TEXT_BYTES // 2**20} MiB"
                    raise UsageError(f"{name}, line {number}: it is past the limit of {limit}")
                # Any line can start with a byte order mark, if files were concatenated.
                if text := line.lstrip("\ufeff").strip():
                    yield number, text
        except UnicodeError:
            raise UsageError(f"{name} is not UTF-8 text") from None
