"""Chunks without SSE around them, as test fixtures have them: JSON Lines or a JSON array."""

from collections.abc import Iterator
from typing import Any

from ..._util.text import excerpt
from ...protocol import DoneEvent
from ...protocol.internal import dumps, frame, is_chunk_type
from ..exchange import Exchange, RecordingError, unsupported_file
from .source import BLOCK, JsonStream, Source, reporting_damage

_MOST_UNKNOWN = 100
"""How many values may come before the first chunk of a known type."""


def read_chunks(source: Source) -> list[Exchange]:
    exchange, body = Exchange(is_framed=False), bytearray()
    first: Any = None
    is_known = False
    with reporting_damage(lambda: "this JSON is damaged: "), source.text() as text:
        for count, (chunk, written) in enumerate(_chunks(JsonStream(text, source.budget))):
            first = first if count else chunk
            is_known = is_known or _is_known(chunk)
            if not is_known and count > _MOST_UNKNOWN:
                break
            # Keep the chunk's own text, so that a check sees what a server would have sent.
            body += frame(written.replace("\n", " "))
            if len(body) >= BLOCK:
                source.budget.keep(len(body))
                exchange.reads.append((0.0, bytes(body)))
                body.clear()
    if not is_known:
        raise _other_json(first)
    exchange.reads.append((0.0, bytes(body)))
    return [exchange]


def _chunks(stream: JsonStream) -> Iterator[tuple[Any, str]]:
    """Each chunk, parsed and as text."""
    while stream.peek():
        if stream.take(DoneEvent.type):
            yield None, DoneEvent.type
            continue
        for value in stream.items() if stream.peek() == "[" else [stream.value()]:
            if value == DoneEvent.type or value == {"type": DoneEvent.type}:
                yield None, DoneEvent.type
            elif type(value) is dict and "type" not in value and (inner := _wrapped(value)):
                yield from ((chunk, dumps(chunk)) for chunk in inner)
            else:
                yield value, stream.last_text


def _wrapped(fixture: dict[str, Any]) -> list[Any] | None:
    chunks = fixture.get("chunks", fixture.get("events"))
    return chunks if isinstance(chunks, list) else None


def _is_known(chunk: Any) -> bool:
    kind = chunk.get("type") if type(chunk) is dict else None
    return type(kind) is str and is_chunk_type(kind)


def _other_json(first: Any) -> RecordingError:
    if isinstance(first, dict) and ("role" in first or "messages" in first):
        return RecordingError(
            "this is a transcript, not a response: read it with `load_messages` or `--messages`"
        )
    shown = "" if first is None else f" ({excerpt(dumps(first), 60)})"
    return unsupported_file(f"this is JSON with no UI message chunk in it{shown}")
