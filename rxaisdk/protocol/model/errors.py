"""Every error that rxaisdk reports about a stream.

ChatError
├── ChatProtocolError      the response is not a valid UI message stream
│   └── ChatHttpError      its status is not 2xx
├── ChatConnectionError    the connection failed, broke or fell silent
├── AiStreamError          the server sent an `error` chunk
├── ChatTimeoutError       the turn took longer than the chat's `timeout`
├── ChatLimitError         a limit was passed
└── ChatValueError         a JSON value does not fit the type that was asked for
"""

from collections.abc import Mapping
from typing import Any, Self

from ..._util.text import excerpt


class ChatError(Exception):
    """The base of all errors. The message is short and contains no credential."""

    event_number: int | None = None
    """The event at fault, counted from 1 in its response."""

    # The type is `Any` because importing `UIMessage` here would be circular.
    partial_message: Any = None
    """From `read_message`, `scan_snapshots` and `require_reply`: the message that had arrived."""

    def __init__(self, message: str = "", *more: object, fix: str = "") -> None:
        super().__init__(message, *more)
        self.problem = message
        """The message, without the event's number."""
        self.fix = fix
        """What the server's author should change, if that is known."""

    def at_event(self, number: int) -> Self:
        """Name the event at fault, unless one is named already."""
        return self._add_location(number, f"Event {number}")

    def after_event(self, count: int) -> Self:
        """Say how far the stream had come, unless an event is named already."""
        return self._add_location(count, f"After event {count}" if count else "Before any event")

    def _add_location(self, number: int, location: str) -> Self:
        if self.event_number is None:
            self.event_number, self.args = number, (f"{location}: {self}",)
        return self


class ChatProtocolError(ChatError):
    """The response is not a valid UI message stream."""


class ChatHttpError(ChatProtocolError):
    """The response's `status_code` is not 2xx. `body` has up to 64 KiB of its body."""

    retry_after = 0.0
    """The seconds that its Retry-After header asked to wait."""

    def __init__(
        self,
        message: str,
        *,
        status_code: int = 0,
        headers: Mapping[str, str] | None = None,
        body: str = "",
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = dict(headers or {})
        self.body = body


class ChatConnectionError(ChatError):
    """The connection could not be made, broke, or fell silent."""


class AiStreamError(ChatError):
    """The server reported a failure in an `error` chunk. `error_text` is its full text."""

    def __init__(self, error_text: str) -> None:
        super().__init__(excerpt(error_text, 300))
        self.error_text = error_text


class ChatTimeoutError(ChatError):
    """The turn took longer than the chat's `timeout`, and was stopped."""


class ChatLimitError(ChatError):
    """The input, or the number of automatic requests, exceeded one of the `Limits`."""


class ChatValueError(ChatError, ValueError):
    """A JSON value does not fit the type that was asked for."""


# These are not exported. They tell the chat what to retry, and `check` which side is at fault.


class TruncatedStreamError(ChatProtocolError):
    """The body closed early. Without chunked encoding, a cut connection looks like this."""


class TooDeepError(ChatLimitError):
    """`Limits.max_depth` was passed. The AI SDK's own client has no such limit."""


class UnreachableError(ChatConnectionError):
    """No connection was made, so the server never saw the request."""


DISCONNECTS = (ChatConnectionError, TruncatedStreamError)
