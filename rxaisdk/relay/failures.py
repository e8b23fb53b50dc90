"""What a client is told of a failure. The cause can quote unredacted text, so it is logged."""

import json
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

from .._util.callbacks import log
from ..chat import ChatResponse
from ..operators.chain import OperatorError
from ..protocol import AiStreamError, ChatHttpError, ChatLimitError
from ..protocol.internal import (
    DISCONNECTS,
    as_chat_error,
    dumps,
    http_error,
    media_type,
    without_address,
)

_BARE_ADDRESS = re.compile(
    r"""
    \b\d{1,3}(\.\d{1,3}){3}(:\d+)?\b
    | \[[0-9a-f:]{2,39}\]:\d+
    | (?<![\w.-])[a-z][\w-]*((\.[\w-]+)+:\d{2,5}|:\d{4,5})\b
    """,
    re.IGNORECASE | re.VERBOSE,
)


def without_addresses(text: str) -> str:
    """An error's text as the upstream wrote it, less any URL, IP address or `host:port`."""
    return _BARE_ADDRESS.sub("the server", without_address(text))


def chunk_text(error: Exception) -> str:
    """The text of the `error` chunk that stands for `error`."""
    if isinstance(error, OperatorError):
        log.error("An operator of a relay failed", exc_info=error.__cause__)
        return "The relay failed."
    log.warning("The upstream of a relay failed: %s", error)
    if isinstance(error, DISCONNECTS):
        return "The upstream's response was cut short."
    if isinstance(error, ChatLimitError):
        return "The upstream's response is too large."
    if isinstance(error, AiStreamError):
        return "The upstream failed."
    return "The upstream's response is not a valid UI message stream."


def error_response(error: Exception, headers: Mapping[str, str] | None = None) -> ChatResponse:
    """The response to a request that has brought no stream."""
    status, kind, text = 502, "text/plain", "The upstream cannot be reached."
    if isinstance(error, ChatHttpError) and 400 <= error.status_code < 600:
        status = error.status_code
        kind, text = _public_body(error)
    else:
        log.warning("The upstream of a relay gave no stream: %s", as_chat_error(error))
        if isinstance(error, ChatHttpError):
            text = f"The upstream answered with the status {error.status_code}."
    head = {**(headers or {}), "content-type": f"{kind}; charset=utf-8"}
    return ChatResponse(status, head, _once(text.encode(errors="replace")))


def _public_body(error: ChatHttpError) -> tuple[str, str]:
    with suppress(ValueError, RecursionError):
        return "application/json", dumps(_public_json(json.loads(error.body)))
    # A server's own error page names it in too many ways, and may be a debugger's.
    is_page = "html" in media_type(error.headers) or error.body.lstrip().startswith("<")
    if is_page or not error.body.strip():
        return "text/plain", str(http_error(error.status_code, {}, b""))
    return "text/plain", without_addresses(error.body)


def _public_json(item: Any) -> Any:
    if isinstance(item, dict):
        return {without_addresses(key): _public_json(child) for key, child in item.items()}
    if isinstance(item, list):
        return [_public_json(child) for child in item]
    return without_addresses(item) if isinstance(item, str) else item


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
