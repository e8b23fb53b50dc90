"""Reading what the user names: files, stdin and the values of options."""

import json
import sys
from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from ..protocol.internal import without_url_secrets

MAX_TEXT_BYTES = 64 * 2**20
"""The limit for what goes into one request: a message, a body or a curl command."""


class UsageError(Exception):
    """The command was misused, or a file cannot be read or written. It exits with 2."""


def name_of(path: str) -> str:
    return "stdin" if path == "-" else without_url_secrets(path)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn an `OSError` into a `UsageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {name_of(path)}: {error.strerror}") from None


def read_bytes(path: str, limit: int = MAX_TEXT_BYTES) -> bytes:
    """The content of a file, or of stdin for `-`."""
    with reading(path):
        if path == "-":
            return _read_up_to(limit, sys.stdin.buffer, path)
        with open(path, "rb") as file:
            return _read_up_to(limit, file, path)


def _read_up_to(limit: int, file: BinaryIO, path: str) -> bytes:
    # Read in steps, because `file.read(limit)` would allocate all that memory at once.
    pieces, size, step = [], 0, 2**20
    while size <= limit:
        pieces.append(file.read(step))
        size += len(pieces[-1])
        # A short read means the end. At a terminal, one more read would wait for a second Ctrl-D.
        if len(pieces[-1]) < step and size <= limit:
            return b"".join(pieces)
    raise UsageError(f"{name_of(path)} is larger than the limit of {limit // 2**20} MiB")


def read_text(path: str) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{name_of(path)} is not UTF-8 text") from None


# Types for argparse


def header(text: str) -> tuple[str, str]:
    name, colon, content = text.partition(":")
    # The error does not quote the text, because it may be a credential.
    if not colon or not name.strip():
        raise ArgumentTypeError("write a header as 'Name: value'")
    return name.strip().lower(), content.strip()


def json_object(text: str) -> dict[str, Any]:
    try:
        parsed = json.loads(read_bytes(text[1:]) if text.startswith("@") else text)
    except (ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"this is not JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ArgumentTypeError('give a JSON object, such as \'{"model": "small"}\'')
    return parsed


def speed(text: str) -> float:
    if not float(text) > 0:
        raise ArgumentTypeError("the speed must be above 0")
    return float(text)
