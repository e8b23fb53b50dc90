"""`load_prompts`: a file's rows, as prompts with the fields that go with them."""

import io
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from pathlib import PurePath
from typing import IO, Any

from ...protocol import ChatValueError
from ...protocol.internal import without_url_secrets
from ..foreign_messages import plain_text, role_of
from ..prompts import flat_fields, questions_of, split_prompt
from .columns import OTHER_FORMS, Row
from .text import text_rows
from .workbook import workbook_rows

Entry = dict[str, Any]
"""One row of a file: its `prompt`, and the fields that are carried to its result."""

_ZIP = b"PK\x03\x04"
_OTHER_FILES = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file",
    b"PAR1": "Parquet",
    b"%PDF": "a PDF",
    b"\x1f\x8b": "compressed with gzip",
}


def load_prompts(path: str | os.PathLike[str], column: str | None = None) -> list[dict[str, Any]]:
    """The prompts of a text, CSV, TSV, xlsx, JSON or JSON Lines file, for `run_batch`.

    Each is a dict with `prompt` and the row's other columns. A file that is anything else, or has
    a row that cannot be sent, raises a `ChatValueError` that says where and why.

    Args:
        path: The file, or "-" for stdin.
        column: The column that has the prompts. Without it, exactly one must be called `prompt`,
            `question`, `input`, `query`, `turns`, `messages` or `conversations`, in any case.
    """
    return list(read_prompts(os.fspath(path), column))


def read_prompts(path: str, column: str | None) -> Iterator[Entry]:
    """As `load_prompts`, one at a time. None may be sent until the last has been read."""
    name = "stdin" if path == "-" else without_url_secrets(path)
    is_empty = True
    with (
        nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file,
        closing(_rows(file, PurePath(path).suffix.lower(), column)) as rows,
    ):
        try:
            for row in rows:
                is_empty = False
                yield _entry(row)
        except UnicodeError:
            raise ChatValueError(f"{name} is not UTF-8 text; save it as UTF-8") from None
        except ValueError as error:
            raise ChatValueError(f"{name}: {error}") from None
    if is_empty:
        raise ChatValueError(f"{name} has no prompts")


def _rows(file: IO[bytes], suffix: str, column: str | None) -> Generator[Row, None, None]:
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    text = io.TextIOWrapper(buffered, "utf-8-sig")
    try:
        start = buffered.peek(4)
        for mark, kind in _OTHER_FILES.items():
            if start.startswith(mark):
                raise ValueError(f"it is {kind}; {OTHER_FORMS}")
        if start.startswith(_ZIP):
            yield from workbook_rows(buffered.read(), column)
        else:
            yield from text_rows(text, suffix, column)
    finally:
        text.detach().detach()  # Otherwise the wrappers would close stdin.


def _entry(row: Row) -> Entry:
    entry = {"prompt": row.prompt, **flat_fields(row.fields, {"prompt"})}
    if isinstance(row.prompt, str):
        return entry
    prompt: Any
    prompt, fields = split_prompt(entry)
    # Building every message only to check it would take most of the time.
    is_plain = isinstance(prompt, list) and prompt and all(map(plain_text, prompt))
    if not (is_plain and role_of(prompt[-1]) == "user"):
        try:
            questions_of(prompt, str)
        except ValueError as error:
            raise ValueError(f"{row.place}: {error}") from None
    return {"prompt": prompt, **fields}
