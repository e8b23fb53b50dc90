"""Streams that other tools saved: curl's output, and a browser's HAR export."""

import base64
import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from ..chat import ChatRequest
from ..protocol import ChatError
from ..protocol.model.text import excerpt
from ..protocol.wire.http_head import EVENT_STREAM, PROTOCOL_HEADER, is_success, media_type
from .exchange import Exchange, RecordingError, kept_headers, read_request

_STATUS_LINE = re.compile(rb"^HTTP/[\d.]+ (\d{3})[^\n]*\n?", re.MULTILINE)
_BLANK_LINE = re.compile(rb"(?:\A|\n)\n")


def read_curl(content: bytes) -> list[Exchange]:
    """A body alone, or with `-i` one or more heads and bodies."""
    if not _STATUS_LINE.match(content.lstrip()):
        return [Exchange(reads=[(0.0, content)])]
    # An editor that converts line endings can double the CR in curl's head.
    _, *pieces = _STATUS_LINE.split(re.sub(rb"\r*\n|\r", b"\n", content.lstrip()))
    exchanges = []
    for status, rest in zip(pieces[::2], pieces[1::2], strict=True):
        head, body = [*_BLANK_LINE.split(rest, maxsplit=1), b""][:2]
        fields = (field.partition(":") for field in head.decode("latin-1").split("\n"))
        headers = kept_headers((name, text.strip()) for name, _, text in fields)
        exchanges.append(Exchange(status_code=int(status), headers=headers, reads=[(0.0, body)]))
    # `100 Continue`, a proxy's greeting and redirects come first, and have no body.
    return [exchange for exchange in exchanges[:-1] if exchange.body.strip()] + exchanges[-1:]


def read_har(content: bytes) -> list[Exchange]:
    try:
        entries = json.loads(content)["log"]["entries"]
        streams = [entry for entry in entries if media_type(_headers(entry)) == EVENT_STREAM]
        # A page has other streams too, such as its dev server's.
        chats = [entry for entry in entries if _is_chat(entry)] or streams
        if not chats:
            raise RecordingError(
                f"none of the {len(entries)} requests in this HAR file is a chat's"
            )
        began = min(map(_started, chats))
        return [_exchange(entry, _started(entry) - began) for entry in sorted(chats, key=_started)]
    except RecordingError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise RecordingError(f"this HAR file is damaged: {excerpt(cause)}") from None


def _headers(entry: Any) -> dict[str, str]:
    response = entry["response"]
    headers = kept_headers((field["name"], field["value"]) for field in response.get("headers", []))
    return {"content-type": response.get("content", {}).get("mimeType", "")} | headers


def _started(entry: Any) -> float:
    started = entry.get("startedDateTime")
    return datetime.fromisoformat(started).timestamp() if started else 0.0


def _request(entry: Any) -> ChatRequest | None:
    with suppress(ValueError, KeyError, TypeError, AttributeError, ChatError):
        return read_request(json.loads(entry["request"]["postData"]["text"]))
    return None  # An app can send any body it likes.


def _is_chat(entry: Any) -> bool:
    headers = _headers(entry)
    answers_one = media_type(headers) == EVENT_STREAM or not is_success(entry["response"]["status"])
    return PROTOCOL_HEADER in headers or (answers_one and _request(entry) is not None)


def _exchange(entry: Any, time: float) -> Exchange:
    status, content = entry["response"]["status"], entry["response"].get("content", {})
    exchange = Exchange(_request(entry), entry.get("request", {}).get("method") == "GET", time)
    if not status:
        exchange.ending, exchange.error = "broken", "the browser got no response"
        return exchange
    exchange.status_code, exchange.headers = status, _headers(entry)
    if text := content.get("text"):
        is_base64 = content.get("encoding") == "base64"
        body = base64.b64decode(text) if is_base64 else text.encode(errors="replace")
    else:  # Chrome keeps a stream's events here.
        events = (
            event["data"].replace("\n", "\ndata: ")
            for event in entry.get("_eventSourceMessages", [])
        )
        body = "".join(f"data: {event}\n\n" for event in events).encode(errors="replace")
    if not body and status == 200:
        exchange.ending = "missing"
        exchange.error = "the HAR file lacks this response's body: export it with content"
    waited = max(entry.get("timings", {}).get("wait", 0), 0) / 1000
    exchange.reads.append((time + waited, body))
    return exchange
