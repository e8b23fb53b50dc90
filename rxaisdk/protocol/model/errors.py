"""Every error that rxaisdk reports about a stream.

ChatError
├── ChatProtocolError      the response is not a valid UI message stream
│   └── ChatHttpError      its status is not 2xx
├── ChatConnectionError    the connection failed, broke or fell silent
├── AiStreamError          the server sent an `error` chunk
├── ChatLimitError         a limit was passed
└── ChatValueError         a JSON value does not fit the type that was asked for
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from .text import excerpt

if TYPE_CHECKING:
    from .messages import UIMessage


class ChatError(Exception):
    """The base of all errors. The message is short and holds no credential."""

    event_number: int | None = None
    """The event at fault, counted from 1 in its response."""

    partial_message: "UIMessage | None" = None
    """From `read_message` and `scan_snapshots`: what had arrived before the failure."""

    def at_event(self, number: int) -> Self:
        """Name the event at fault, unless one is named already."""
        if self.event_number is None:
            self.event_number = number
            self.args = (f"Event {number}: {self}",)
        return self


class ChatProtocolError(ChatError):
    """The response is not a valid UI message stream."""

    def __init__(self, message: str, *, fix: str = "") -> None:
        super().__init__(message)
        self.fix = fix
        """What the server's author should change."""


class ChatHttpError(ChatProtocolError):
    """The server answered with a status other than 2xx."""

    def __init__(
        self,
        message: str,
        *,
        status_code: int = 0,
        headers: Mapping[str, str] | None = None,
        body: str = "",
    ) -> None:
        super().__init__(message, fix="Answer with status 200.")
        self.status_code = status_code
        self.headers = dict(headers or {})
        self.body = body


class ChatConnectionError(ChatError):
    """The connection could not be made, broke, or fell silent."""


class AiStreamError(ChatError):
    """The server reported a failure in an `error` chunk. `error_text` is its whole text."""

    def __init__(self, error_text: str) -> None:
        super().__init__(excerpt(error_text, 300))
        self.error_text = error_text


class ChatLimitError(ChatError):
    """The input, or the number of automatic requests, passed one of the `Limits`."""


class ChatValueError(ChatError, ValueError):
    """A JSON value does not fit the type that was asked for."""


# These are not exported: they tell the controller what is worth reconnecting after.


class TruncatedStreamError(ChatProtocolError):
    """The body closed early. Without chunked encoding, a cut connection looks like this."""


class UnreachableError(ChatConnectionError):
    """No connection was made, so the server never saw the request."""


DISCONNECTS = (ChatConnectionError, TruncatedStreamError)
