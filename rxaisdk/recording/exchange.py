"""One request and its response, whatever file they came from."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs

from ..chat import ChatRequest
from ..protocol import ChatConnectionError, ChatError
from ..protocol.model.text import excerpt
from ..protocol.wire.http_head import PROTOCOL_HEADER

# A list of what to keep, since no list of what to drop can name every kind of credential.
_KEPT_HEADERS = {
    "content-type",
    "content-encoding",
    "cache-control",
    "retry-after",
    PROTOCOL_HEADER,
}


class RecordingError(ChatError, ValueError):
    """A file cannot be read as a recording or a capture."""


@attrs.define
class Exchange:
    """Times are seconds since the recording began. What a capture does not tell is None."""

    request: ChatRequest | None = None
    is_resume: bool = False
    time: float = 0.0
    status_code: int | None = None
    headers: Mapping[str, str] | None = None
    reads: list[tuple[float, bytes]] = attrs.field(factory=list, repr=False)
    """The body, as (time, bytes) for each read."""
    is_timed: bool = False
    """Whether the times of the reads were measured."""
    ending: Literal["closed", "stopped", "broken"] = "closed"
    error: str | None = None
    """Why it broke."""

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)

    def breakage(self) -> ChatConnectionError | None:
        """The error that the connection broke with, if it did."""
        if self.ending != "broken":
            return None
        return ChatConnectionError(excerpt(str(self.error or "the connection broke"), 300))


def kept_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower(): content for name, content in headers if name.lower() in _KEPT_HEADERS}


def read_request(body: Mapping[str, Any]) -> ChatRequest:
    """The request that the default body spells."""
    trigger = body.get("trigger", "submit-message")
    return ChatRequest(body.get("id", ""), body["messages"], trigger, body.get("messageId"))
