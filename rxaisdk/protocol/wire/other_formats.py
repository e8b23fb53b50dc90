"""Naming what a server sent in place of a UI message stream."""

import re
from typing import Any

from ..._util.text import excerpt
from ..model.errors import ChatProtocolError
from ..model.json_values import dumps

_SEND_DATA_LINES = "Send each chunk as `data: {...}` and a blank line."
_FORMATS = [
    (r"\s*<", "HTML", "Check the URL: a proxy, a login or a front end may be answering."),
    (
        r'[0-9a-k]:["\[{]',
        "the AI SDK v4 data stream format",
        "Use toUIMessageStreamResponse(), from AI SDK 5 or later.",
    ),
    (r"\s*[{\[]", "JSON or NDJSON", _SEND_DATA_LINES),
    (r"\ufffd\ufffd.\x00", "UTF-16 text", "Send or save it as UTF-8."),
]


def recognise(opening: str) -> ChatProtocolError | None:
    """The error for a body that opens with `opening`, if that is a well-known other format."""
    for pattern, name, fix in _FORMATS:
        if re.match(pattern, opening):
            message = f"the response is {name}, not a UI message stream: {excerpt(opening)}"
            return ChatProtocolError(message, fix=fix)
    return None


def no_events_error(first_line: str) -> ChatProtocolError:
    return ChatProtocolError(
        f"the response has no `data:` lines: {excerpt(first_line)}"
        " (for a route that streams plain text, use TextStreamChatTransport)",
        fix=_SEND_DATA_LINES,
    )


def foreign_chunk_error(chunk: Any) -> ChatProtocolError:
    problem = "the chunk is not an object with a string `type`"
    if isinstance(chunk, dict) and "choices" in chunk:
        problem = "the response has OpenAI chunks, not UI message chunks"
    fix = 'Send objects such as {"type": "text-delta", ...}.'
    return ChatProtocolError(f"{problem}: {excerpt(dumps(chunk))}", fix=fix)


def refuse_provider_stream(first_type: str, data: str) -> None:
    """Raise if a stream that opens with this chunk type comes straight from a model provider."""
    if provider := {"response.created": "OpenAI", "message_start": "Anthropic"}.get(first_type):
        raise ChatProtocolError(
            f"the response has {provider} chunks, not UI message chunks: {excerpt(data)}",
            fix="Convert the provider's stream on the server.",
        )
