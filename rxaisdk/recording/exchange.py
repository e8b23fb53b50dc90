"""One request and its response, whatever file they came from."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs

from .._util.text import printable
from ..chat import ChatRequest
from ..protocol import (
    AiStreamError,
    ChatConnectionError,
    ChatError,
    ChatHttpError,
    ChatLimitError,
    ChatProtocolError,
    ChatTimeoutError,
)
from ..protocol.internal import PROTOCOL_HEADER, TruncatedStreamError, UnreachableError

# Only these headers are kept, because a list of headers to drop could miss a credential.
_KEPT_HEADERS = {
    "content-type",
    "content-encoding",
    "cache-control",
    "retry-after",
    PROTOCOL_HEADER,
}

ERROR_TYPES: dict[str, type[ChatError]] = {
    "ChatError": ChatError,
    "ChatConnectionError": ChatConnectionError,
    "UnreachableError": UnreachableError,
    "ChatProtocolError": ChatProtocolError,
    "TruncatedStreamError": TruncatedStreamError,
    "ChatHttpError": ChatHttpError,
    "ChatLimitError": ChatLimitError,
    "ChatTimeoutError": ChatTimeoutError,
    "AiStreamError": AiStreamError,
}
"""The keys are stored in recordings, so they must stay the same if a class is renamed."""


class RecordingError(ChatError, ValueError):
    """A file cannot be read as a recording or a capture."""


@attrs.define
class Exchange:
    """One request and its response.

    Times are seconds since the recording began. A field that a capture lacks is None.
    """

    request: ChatRequest | None = None
    is_resume: bool = False
    time: float = 0.0
    status_code: int | None = None
    headers: Mapping[str, str] | None = None
    reads: list[tuple[float, bytes]] = attrs.field(factory=list, repr=False)
    """The body, as (time, bytes) for each read."""
    is_timed: bool = False
    """Whether the times of the reads were measured."""
    ending: Literal["closed", "stopped", "broken", "missing"] = "closed"
    """Closed by the server, stopped by the client, broken, or incomplete in the file (missing)."""
    error: str | None = None
    """Why it broke, or why its body is missing and how to export it."""
    error_type: type[ChatError] = ChatConnectionError
    """The class of the error that it broke with."""
    error_status: int = 0
    """The status in that error, if it is a `ChatHttpError`."""
    notes: dict[str, Any] = attrs.Factory(dict)
    """How the chat read the response. It is empty for a capture, which does not have this."""
    cut_short: ChatError | bool = False
    """After this response the turn was stopped (True), or failed in the client (the error)."""
    is_framed: bool = True
    """False if the file had bare chunks, and the SSE around them in `reads` was added on load."""
    was_data_stream: bool = False
    """True if the file had AI SDK 4's data stream, and `reads` has its translation."""
    ended_at: float | None = None
    """When the response was closed, cut or stopped."""
    posted: Any = attrs.field(default=None, repr=False, eq=False)
    """The request's body as the file has it: its JSON, or its text if that is not JSON."""
    request_warning: str | None = None
    """A warning if the file has only part of the request. `request` may then lack messages."""

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Exchange.__init__(self, **state)  # A pickle from 0.2.0 lacks the later fields.

    @property
    def end_time(self) -> float:
        """`ended_at`, or else the last time that the file has for this exchange."""
        return max(self.ended_at or 0, self.reads[-1][0] if self.reads else self.time)

    @property
    def chat_id(self) -> str:
        """The id of the chat that made the request, or "" if the file does not name it."""
        return self.request.conversation_id if self.request else ""

    @property
    def body(self) -> bytes:
        """The response's complete body: all of `reads`, joined."""
        return b"".join(data for _, data in self.reads)

    def breakage(self) -> ChatError | None:
        """The error that the response broke with, or a `RecordingError` if its body is missing."""
        if self.ending not in ("broken", "missing"):
            return None
        text = self.error or "the connection broke"
        if self.error_type is AiStreamError:
            return AiStreamError(text)
        text = printable(text[:1000])
        if self.error_type is ChatHttpError:
            return ChatHttpError(text, status_code=self.error_status)
        return RecordingError(text) if self.ending == "missing" else self.error_type(text)


def group_by_chat(exchanges: Iterable[Exchange]) -> dict[str, list[Exchange]]:
    """The exchanges of each chat by its id, with the chats in the order of their first requests."""
    chats: dict[str, list[Exchange]] = {}
    for exchange in exchanges:
        chats.setdefault(exchange.chat_id, []).append(exchange)
    return chats


def chunk_type_pattern(*types: str) -> bytes:
    """A regex for the `type` key of a chunk of these types, to find one without parsing a body."""
    return rb'"type":\s*"(?:%s)"' % "|".join(types).encode()


def kept_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower(): content for name, content in headers if name.lower() in _KEPT_HEADERS}


def unsupported_file(problem: str) -> RecordingError:
    return RecordingError(
        f"{problem}. The kinds of file that rxaisdk reads are its recordings, the output of curl,"
        " HAR files, and chunks as JSON Lines or a JSON array"
    )
