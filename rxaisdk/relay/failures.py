"""What a client is told of a failure. The cause can quote unredacted text, so it is logged."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

from .._util.callbacks import log
from ..chat import ChatResponse
from ..operators.chain import OperatorError
from ..protocol import AiStreamError, ChatHttpError, ChatLimitError
from ..protocol.internal import DISCONNECTS, as_chat_error, dumps, media_type
from .addresses import without_addresses

NOT_SAVED_TEXT = "The relay could not save the chat."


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


def error_response(
    error: Exception, server_name: str | None, headers: Mapping[str, str] | None = None
) -> ChatResponse:
    """The response to a request that has brought no stream from the host `server_name`."""
    status, kind, text = 502, "text/plain", "The upstream cannot be reached."
    if isinstance(error, ChatHttpError):
        text = f"The upstream responded with the status {error.status_code}."
    if isinstance(error, ChatHttpError) and 400 <= error.status_code < 600:
        status = error.status_code
        kind, text = _public_body(error, server_name) or (kind, text)
    else:
        log.warning("The upstream of a relay gave no stream: %s", as_chat_error(error))
    head = {**(headers or {}), "content-type": f"{kind}; charset=utf-8"}
    return ChatResponse(status, head, _once(text.encode(errors="replace")))


def _public_body(error: ChatHttpError, server_name: str | None) -> tuple[str, str] | None:
    def public(item: Any) -> Any:
        if isinstance(item, dict):
            return {public(key): public(child) for key, child in item.items()}
        if isinstance(item, list):
            return [public(child) for child in item]
        return without_addresses(item, server_name) if isinstance(item, str) else item

    with suppress(ValueError, RecursionError):
        return "application/json", dumps(public(json.loads(error.body)))
    # A server's own error page names it in too many ways, and may be a debugger's.
    is_page = "html" in media_type(error.headers) or error.body.lstrip().startswith("<")
    return None if is_page or not error.body.strip() else ("text/plain", public(error.body))


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
