"""The chat's requests in a HAR file, which is read one entry at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from enum import IntEnum
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..._util.text import excerpt
from ...protocol.internal import EVENT_STREAM, PROTOCOL_HEADER, exactly, is_success, media_type
from ..exchange import Exchange, RecordingError, chunk_type_pattern, kept_headers
from .data_stream import translate_data_stream
from .har_bodies import (
    MissingBodyError,
    OpenAttachment,
    as_sent,
    listed_events,
    saved_part,
    stored_body,
)
from .rebuild_history import Loaded, PostedBody, SharedMessages, read_cut_posted, read_posted
from .source import JsonStream, Source, reporting_damage

_REDIRECTS = (301, 302, 303, 307, 308)
_RESUME_URL = re.compile(r"[^?#]*/([^/?#]+)/stream(?:[?#]|$)")
_OPENING_CHUNK = re.compile(
    rb"data: ?\{\s*" + chunk_type_pattern("start", "start-step", "text-start")
)
_ABORTED = re.compile(r"ERR_ABORTED|NS_BINDING_ABORTED|cancel", re.IGNORECASE)
_SIZE = re.compile(r"[0-9]{1,15}")
_ENTRY_COST = 1000
_LONGEST_MS = 1e12


class _Evidence(IntEnum):
    """How likely it is that an entry belongs to a chat.

    The entries with the best evidence in a file pick the routes, and all entries to those are kept.
    """

    NONE = 0
    A_STREAM = 1  # This is weak, since a page has other streams too, such as its dev server's.
    MESSAGES_POSTED = 2  # This is not certain, since a page may also post messages to save them.
    BOTH = 3


class _HarEntry(NamedTuple):
    evidence: _Evidence
    route: tuple[str, str]
    """The method, and the URL without its query."""
    exchange: Exchange
    posted: PostedBody


def read_har(source: Source, open_attachment: OpenAttachment) -> Loaded:
    """The exchanges of the chat's routes, in the order of their start."""
    reader = _HarReader(source, open_attachment)
    with reporting_damage(lambda: f"this HAR file is damaged: {reader.location}"):
        entries = list(reader.entries())
    best = max((entry.evidence for entry in entries), default=_Evidence.NONE)
    if not best:
        raise RecordingError(f"none of the {reader.count} requests in this HAR file is from a chat")
    routes = {entry.route for entry in entries if entry.evidence == best}
    entries = sorted((e for e in entries if e.route in routes), key=lambda e: e.exchange.time)
    began = entries[0].exchange.time
    for *_, exchange, _ in entries:
        exchange.time -= began
        if exchange.ended_at is not None:
            exchange.ended_at += exchange.time
        exchange.reads = [(exchange.time + waited, body) for waited, body in exchange.reads]
    return [(entry.exchange, entry.posted) for entry in entries]


class _HarReader:
    """Turns the entries that may belong to a chat into exchanges, and skips the others."""

    def __init__(self, source: Source, open_attachment: OpenAttachment) -> None:
        self.count = 0
        self.location = ""
        """Names the entry that is being read, for the message of an error."""
        self._source, self._budget, self._open_attachment = source, source.budget, open_attachment
        self._messages = SharedMessages(source.budget)
        self._started = 0.0

    def entries(self) -> Iterator[_HarEntry]:
        with self._source.text() as text:
            for entry in _entries(JsonStream(text, self._budget)):
                self.count += 1
                self.location = f"entry {self.count}: "
                if found := self._read(exactly(entry, dict)):
                    self._budget.keep(_ENTRY_COST + len(found.route[1]) + len(found.exchange.body))
                    yield found
                self.location = ""

    def _read(self, entry: dict[str, Any]) -> _HarEntry | None:
        request, response = entry.get("request") or {}, entry.get("response") or {}
        method, status = request.get("method"), max(exactly(response.get("status") or 0, int), 0)
        if method in ("OPTIONS", "HEAD") or status in _REDIRECTS:
            return None
        exchange = Exchange(None, method == "GET")
        headers, posted = _headers(response), self._posted(request, exchange)
        is_marked, is_stream = PROTOCOL_HEADER in headers, media_type(headers) == EVENT_STREAM
        has_failed = method == "POST" and not is_success(status)
        if not (is_marked or is_stream or has_failed or posted.has_messages):
            return None
        if started := entry.get("startedDateTime"):
            self._started = datetime.fromisoformat(started).timestamp()
        exchange.time = self._started
        if isinstance(took := entry.get("time"), (int, float)) and 0 < took < _LONGEST_MS:
            exchange.ended_at = took / 1000
        self._budget.keep(_unshared_size(exchange.posted, posted))
        if status:
            exchange.status_code, exchange.headers = status, headers
        self._read_body(entry, exchange)
        translate_data_stream(exchange, posted.messages or (), self._budget)
        if is_marked or _OPENING_CHUNK.search(exchange.body, 0, 4096):
            evidence = _Evidence.BOTH
        elif posted.has_messages:
            evidence = _Evidence.BOTH if is_stream else _Evidence.MESSAGES_POSTED
        else:
            evidence = _Evidence.A_STREAM if is_stream else _Evidence.NONE
        return _HarEntry(
            evidence, (str(method), str(request.get("url")).partition("?")[0]), exchange, posted
        )

    def _posted(self, request: dict[str, Any], exchange: Exchange) -> PostedBody:
        if request.get("method") == "GET":
            resume = _RESUME_URL.match(request.get("url") or "")
            return PostedBody(unquote(resume[1]) if resume else "")
        body = b""
        try:
            body = stored_body(request.get("postData") or {}, self._open_attachment, self._budget)
            exchange.posted = json.loads(body)
        except RecordingError:
            raise
        except (ValueError, RecursionError, MissingBodyError):
            exchange.posted = body.decode(errors="replace") or None
            # An app can send any body it likes, so only the size shows that one was cut.
            if (size := _posted_size(request)) <= len(body):
                return PostedBody()
            exchange.request_warning = (
                f"the browser cut this request, and saved {len(body):,} of its {size:,} bytes,"
                " so messages may be missing from the transcript"
            )
            return read_cut_posted(exchange.posted or "", self._messages)
        return read_posted(exchange.posted, self._messages)

    def _read_body(self, entry: dict[str, Any], exchange: Exchange) -> None:
        response = entry.get("response") or {}
        failure = response.get("_error") or response.get("_failureText") or ""
        if _ABORTED.search(failure):
            exchange.ending = "stopped"
        elif failure or exchange.status_code is None:
            what = "lost the connection" if exchange.status_code else "got no response"
            exchange.ending = "broken"
            exchange.error = f"the browser {what}" + f" ({excerpt(failure)})" * bool(failure)
        if exchange.status_code is None:
            return
        try:
            body = self._body(entry, response.get("content") or {}, exchange)
        except MissingBodyError as error:
            if is_success(exchange.status_code) and exchange.status_code != 204:
                exchange.ending = "missing"
                exchange.error = f"the HAR file has no body for this response; {error}"
            return
        if (part := saved_part(body, (response.get("content") or {}).get("size"))) is not None:
            body = part
            if is_success(exchange.status_code):
                exchange.ending = "missing"
                exchange.error = (
                    f"the browser saved only a part of this response, its first {len(body):,} bytes"
                )
        waited = 0.0
        with suppress(KeyError, TypeError):
            waited = max(entry["timings"]["wait"], 0) / 1000
        exchange.reads.append((waited, body))

    def _body(self, entry: dict[str, Any], content: dict[str, Any], exchange: Exchange) -> bytes:
        if body := stored_body(content, self._open_attachment, self._budget):
            if content.get("encoding") == "base64":
                return body
            # Playwright's size is of no use, because it measures the body after decoding it.
            size = None if "_frameref" in entry else content.get("size")
            return as_sent(body, (exchange.headers or {})["content-type"], size)
        if body := listed_events(entry):
            return body
        if exchange.ending == "closed":
            raise MissingBodyError("export it again with content, after the response has ended")
        raise MissingBodyError(
            f"it was {'stopped' if exchange.ending == 'stopped' else 'cut off'}, and browsers"
            " keep no body then: use RecordingTransport, or export a turn that ran to its end"
        )


def _entries(stream: JsonStream) -> Iterator[Any]:
    for outer in stream.members():
        if outer != "log":
            stream.value()
            continue
        for key in stream.members():
            if key == "entries":
                yield from stream.items()
            else:
                stream.value()
    stream.close()


def _posted_size(request: dict[str, Any]) -> int:
    """The size of the body that was sent, by the request's own account."""
    sizes: list[Any] = [request.get("bodySize")]
    with suppress(KeyError, TypeError, AttributeError):
        fields = request["headers"]
        sizes += (each["value"] for each in fields if each["name"].lower() == "content-length")
    return max((int(size) for size in sizes if _SIZE.fullmatch(str(size))), default=0)


def _unshared_size(body: Any, posted: PostedBody) -> int:
    """About how much memory a posted body takes, besides the messages that requests share."""
    if isinstance(body, dict) and posted.messages is not None:
        body = {key: item for key, item in body.items() if key != "messages"}
    return len(body if isinstance(body, str) else repr(body))


def _headers(response: dict[str, Any]) -> dict[str, str]:
    fields = response.get("headers") or ()
    headers = kept_headers((field["name"], str(field["value"])) for field in fields)
    return {"content-type": (response.get("content") or {}).get("mimeType") or ""} | headers
