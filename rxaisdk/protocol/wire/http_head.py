"""Checking a response's status and headers."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from http import HTTPStatus

from ..._util.text import excerpt
from ..model.errors import ChatHttpError, ChatProtocolError
from .error_text import without_url_secrets

EVENT_STREAM = "text/event-stream"
PROTOCOL_HEADER = "x-vercel-ai-ui-message-stream"
STREAM_HEADERS = {"content-type": EVENT_STREAM, PROTOCOL_HEADER: "v1"}

MAX_ERROR_BODY = 64 * 1024


def is_success(status_code: int) -> bool:
    return 200 <= status_code < 300


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def http_error(status_code: int, headers: Mapping[str, str], body: bytes) -> ChatHttpError:
    text = body[:MAX_ERROR_BODY].decode(errors="replace")
    message = f"HTTP {status_code}"
    with suppress(ValueError):
        message += f" {HTTPStatus(status_code).phrase}"
    if 300 <= status_code < 400 and "location" in headers:
        location = excerpt(without_url_secrets(re.split("[?#]", headers["location"])[0]), 200)
        message += f": a redirect to {location} (only a 307 or 308 within one origin is followed)"
    elif text.strip():
        message += f": {excerpt(text, 200)}"
    error = ChatHttpError(message, status_code=status_code, headers=headers, body=text)
    error.retry_after = _seconds_until(headers.get("retry-after", ""))
    return error


def _seconds_until(text: str) -> float:
    if not text:
        return 0.0
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    with suppress(ValueError, OverflowError):
        if text[0].isdigit():
            return float(text)
        date = parsedate_to_datetime(text)  # An HTTP date that names no zone is in GMT.
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0.0)
    return 0.0


def header_faults(headers: Mapping[str, str]) -> list[ChatProtocolError]:
    """What the protocol asks of a head, though `useChat` looks at neither."""
    faults = []
    if media_type(headers) != EVENT_STREAM:
        found = excerpt(media_type(headers), 60) or "missing"
        fix = f"Send `content-type: {EVENT_STREAM}`."
        faults.append(ChatProtocolError(f"content-type is {found}, not {EVENT_STREAM}", fix=fix))
    if headers.get(PROTOCOL_HEADER, "").strip() != "v1":
        fix = f"Send the header `{PROTOCOL_HEADER}: v1`."
        faults.append(ChatProtocolError(f"the response lacks `{PROTOCOL_HEADER}: v1`", fix=fix))
    return faults
