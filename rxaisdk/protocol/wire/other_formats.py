"""Naming what a server sent in place of a UI message stream."""

import re
from typing import Any

from ..._util.text import excerpt
from ..model.errors import ChatProtocolError
from ..model.json_values import dumps

_SEND_DATA_LINES = "Send each chunk as `data: {...}` and a blank line."
DATA_STREAM_LINE = re.compile(r'[02389a-k]: ?["\[{]')
"""How a line of AI SDK 4's data stream begins."""

_FORMATS = [
    (r"\s*<", "HTML", "Check the URL: a proxy, a login or a front end may be answering."),
    (
        DATA_STREAM_LINE.pattern,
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
            if pattern == DATA_STREAM_LINE.pattern:
                message += " (to read it, use DataStreamChatTransport, or --protocol v4)"
            return ChatProtocolError(message, fix=fix)
    return None


def no_events_error(first_line: str) -> ChatProtocolError:
    return ChatProtocolError(
        f"the response has no `data:` lines: {excerpt(first_line)}"
        " (for a route that streams plain text, use TextStreamChatTransport, or --protocol text)",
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


def not_a_data_stream_error(line: str, number: int) -> ChatProtocolError:
    """The error for a line that has none of AI SDK 4's codes."""
    problem = f"line {number} is not of the AI SDK v4 data stream format: {excerpt(line)}"
    if number == 1 and line.startswith("data:"):
        problem += " (for a UI message stream, use HttpChatTransport, or --protocol ui)"
    return ChatProtocolError(problem, fix='Send a code, a colon and JSON on each line: 0:"Hi".')
