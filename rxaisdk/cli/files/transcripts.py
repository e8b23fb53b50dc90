"""Stored chats: `--messages`, which is read, and `--transcript`, which is also written."""

import json
import os
import tempfile
from argparse import _ActionsContainer
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...protocol import ChatError, UIMessage, dump_messages, load_messages
from ...protocol.internal import dumps
from ..inputs import UsageError, name_of, read_bytes
from .writing import regular_file, replacing, writing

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
        self._name, self._path = path, regular_file("--transcript", path)
        content = read_bytes(path, MAX_TRANSCRIPT_BYTES) if os.path.exists(path) else b""
        stored: Any = content if content.strip() else []
        # Text that is not one JSON value goes to `load_messages`, which reads it or says why not.
        with suppress(TypeError, ValueError, RecursionError):
            stored = json.loads(stored)
        self.messages = _load(stored, path)
        self.is_a_list = isinstance(stored, list) and bool(stored)
        self._other_keys = stored if isinstance(stored, dict) and "role" not in stored else {}
        self.chat_id = (
            None if self._other_keys.get("id") in (None, "") else str(self._other_keys["id"])
        )
        self.failure: UsageError | None = None
        """Why the latest save failed, or None if it succeeded."""
        # Test that the file can be written, so that no reply is fetched and then lost.
        with writing(path):
            if self._path.exists():
                open(path, "ab").close()
            tempfile.TemporaryFile(dir=self._path.parent).close()

    def save(self, chat_id: str, messages: Iterable[UIMessage]) -> None:
        text = dump_messages(messages)
        if not self.is_a_list:
            rest = self._other_keys | ({} if self.chat_id else {"id": chat_id})
            rest.pop("messages", None)
            text = f'{dumps(rest)[:-1]},"messages":{text}}}'
        try:
            with writing(self._name), replacing(self._path) as draft:
                draft.write(f"{text}\n".encode())
            self.failure = None
        except UsageError as error:
            self.failure = error
