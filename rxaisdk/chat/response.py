"""Refusing a response that is not a UI message stream, with enough of its body to say why."""

import asyncio
from contextlib import suppress

from ..protocol import ChatError, ChatProtocolError, read_message
from ..protocol.wire.http_head import (
    MAX_ERROR_BODY,
    content_type_error,
    http_error,
    is_success,
    protocol_header_error,
)
from .transport import ChatResponse

GRACE_SECONDS = 2.0
"""How long to wait for the rest of a response whose outcome is known."""


async def _opening(response: ChatResponse, size: int) -> bytes:
    """The body up to the read that reaches `size` bytes, or as much of it as comes promptly."""
    opening = bytearray()
    with suppress(Exception):  # The refusal is the news, whatever else goes wrong.
        async with asyncio.timeout(GRACE_SECONDS):
            async for data in response.body:
                opening += data[:MAX_ERROR_BODY]
                if len(opening) >= size:
                    break
    return bytes(opening)


async def refusal(response: ChatResponse, *, require_protocol_header: bool) -> ChatError | None:
    headers = response.headers
    if not is_success(response.status_code):
        return http_error(response.status_code, headers, await _opening(response, MAX_ERROR_BODY))
    if content_type_error(headers, b""):
        return content_type_error(headers, await _opening(response, 1))
    error = protocol_header_error(headers) if require_protocol_header else None
    if error:
        try:
            read_message(await _opening(response, 1))
        except ChatError as other:
            if type(other) is ChatProtocolError and (other.event_number or 1) == 1:
                return other  # Another format: turning the check off would not help.
    return error
