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

from ..._util.text import excerpt
from ...batch.prompts import questions_of
from ...protocol import ChatError
from ...protocol.internal import dumps, loads
from ..inputs import MAX_TEXT_BYTES, UsageError, name_of, reading
from .result_lines import OWN_KEYS, Entry, fingerprint

_JSON = ".jsonl", ".ndjson", ".json"
_TABLES = ".csv", ".tsv", ".xlsx", ".parquet"
_LIKE_JSON = re.compile(r'[{\[]\s*($|["{])')
_FORM = 'write one object to a line, such as {"prompt": "Hi"}'


class PromptFile:
    """All of it is checked before any is sent. It is then read again from a copy, since a pipe
    cannot be read twice, and a file may be edited while the batch runs."""

    def __init__(self, path: str) -> None:
        self.name = name_of(path)
        self.fingerprints = array("q")
        self.renamed: dict[str, str] = {}
        """The carried keys that a result needs for itself, and what they are called instead."""
        self.has_history = False
        """Whether a prompt has messages that get no request of their own."""
        self._copy = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
        try:
            self._take_in(path)
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self.fingerprints)

    def __iter__(self) -> Iterator[Entry]:
        self._copy.seek(0)
        return map(json.loads, self._copy)

    def close(self) -> None:
        with suppress(OSError):  # On a full disk it tries once more to write.
            self._copy.close()

    def _take_in(self, path: str) -> None:
        suffix = PurePath(path).suffix.lower()
        if suffix in _TABLES:
            raise UsageError(f"{self.name} is a table; save it as JSON Lines: {_FORM}")
        is_json = suffix in _JSON
        try:
            for number, line in _lines(path):
                # A pipe has no name to go by. In a .txt, JSON without a `prompt` is a prompt.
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
            raise ValueError(f"{excerpt(line, 40)!r} is not JSON; {_FORM}") from None
        if not isinstance(given, dict) or "prompt" not in given:
            raise ValueError(f"{excerpt(line, 40)!r} has no `prompt`; {_FORM}")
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
    """Those that are not blank, with their numbers."""
    name = name_of(path)
    with (
        reading(path),
        io.TextIOWrapper(sys.stdin.buffer if path == "-" else open(path, "rb"), "utf-8") as file,
    ):
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_TEXT_BYTES), ""), 1):
                if "\0" in line:
                    raise UsageError(f"{name}, line {number}: a NUL byte; save it as UTF-8 text")
                if len(line) == MAX_TEXT_BYTES:
                    limit = f"{MAX_TEXT_BYTES // 2**20} MiB"
                    raise UsageError(f"{name}, line {number}: it is past the limit of {limit}")
                if text := line.lstrip("\ufeff").strip():  # Files that were joined have several.
                    yield number, text
        except UnicodeError:
            raise UsageError(f"{name} is not UTF-8 text") from None
