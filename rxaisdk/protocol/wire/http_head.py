"""Checking a response's status and headers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus

from ..model.errors import ChatHttpError, ChatProtocolError
from ..model.text import excerpt
from .other_formats import recognise

EVENT_STREAM = "text/event-stream"
PROTOCOL_HEADER = "x-vercel-ai-ui-message-stream"
STREAM_HEADERS = {"content-type": EVENT_STREAM, PROTOCOL_HEADER: "v1"}

MAX_ERROR_BODY = 64 * 1024


def without_url_secrets(text: str) -> str:
    """`text`, with the user info, query and fragment cut from each URL in it."""
    text = re.sub(r"(?<=//)[^/?#\s]*@", "", text)
    return re.sub(r"(/[^\s?#'\"]*)[?#][^\s'\"]*", r"\1", text)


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
    return ChatHttpError(message, status_code=status_code, headers=headers, body=text)


def content_type_error(headers: Mapping[str, str], opening: bytes) -> ChatProtocolError | None:
    """The error for a response that is not an event stream. `opening` is its first bytes."""
    if media_type(headers) == EVENT_STREAM:
        return None
    text = opening[:1024].decode("utf-8-sig", "replace")
    found = f"content-type is {excerpt(media_type(headers), 60) or 'missing'}, not {EVENT_STREAM}"
    if other := recognise(text):
        return ChatProtocolError(f"{found}; {other}", fix=other.fix)
    return ChatProtocolError(
        f"{found}: {excerpt(text)}" if text else found,
        fix=f"Send `content-type: {EVENT_STREAM}`. For plain text, use TextStreamChatTransport.",
    )


def protocol_header_error(headers: Mapping[str, str]) -> ChatProtocolError | None:
    if headers.get(PROTOCOL_HEADER, "").strip() == "v1":
        return None
    return ChatProtocolError(
        f"the response lacks `{PROTOCOL_HEADER}: v1`. If it is a UI message stream all the same,"
        " use ChatController(require_protocol_header=False)",
        fix=f"Send the header `{PROTOCOL_HEADER}: v1`.",
    )
