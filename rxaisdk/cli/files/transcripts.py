"""Stored chats: `--messages`, which is read, and `--transcript`, which is also written."""

import json
import os
import tempfile
from argparse import _ActionsContainer
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...protocol import ChatError, UIMessage, dump_messages, load_messages
from ...protocol.internal import dumps
from ..inputs import UsageError, name_of, read_bytes
from .replacing import replacing

MAX_TRANSCRIPT_BYTES = 256 * 2**20


def add_messages_argument(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "--messages",
        type=lambda path: _load(read_bytes(path, MAX_TRANSCRIPT_BYTES), path),
        default=(),
        metavar="FILE",
        help="the transcript so far, as JSON",
    )


def _load(stored: Any, path: str) -> tuple[UIMessage, ...]:
    try:
        return load_messages(stored)
    except ChatError as error:
        raise UsageError(f"cannot load {name_of(path)}: {error}") from None


class TranscriptFile:
    """`{"id": ..., "messages": [...]}`. An existing one keeps its other keys, or stays a list."""

    def __init__(self, path: str) -> None:
        self._name, self._path = path, Path(os.path.realpath(path))  # A link stays a link.
        if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
            raise UsageError(f"--transcript needs a regular file, which {name_of(path)} is not")
        content = read_bytes(path, MAX_TRANSCRIPT_BYTES) if os.path.exists(path) else b""
        stored: Any = content if content.strip() else []
        with suppress(TypeError, ValueError, RecursionError):  # Else load_messages says why not.
            stored = json.loads(stored)
        self.messages = _load(stored, path)
        self.is_a_list = isinstance(stored, list) and bool(stored)
        self._rest = stored if isinstance(stored, dict) and "role" not in stored else {}
        self.chat_id = None if self._rest.get("id") in (None, "") else str(self._rest["id"])
        self.failure: UsageError | None = None
        """Why the file is behind the chat, until a save succeeds."""
        try:  # Better to fail now than with an answer that has nowhere to go.
            if self._path.exists():
                open(path, "ab").close()
            tempfile.TemporaryFile(dir=self._path.parent).close()
        except OSError as error:
            raise self._cannot_write(error) from None

    def save(self, chat_id: str, messages: Iterable[UIMessage]) -> None:
        text = dump_messages(messages)
        if not self.is_a_list:
            rest = self._rest | ({} if self.chat_id else {"id": chat_id})
            rest.pop("messages", None)
            text = f'{dumps(rest)[:-1]},"messages":{text}}}'
        try:
            with replacing(self._path) as draft:
                draft.write(f"{text}\n".encode())
            self.failure = None
        except OSError as error:
            self.failure = self._cannot_write(error)

    def _cannot_write(self, error: OSError) -> UsageError:
        return UsageError(f"cannot write {self._name}: {error.strerror}")
