"""Masking credentials in a server's errors, which often quote the token that was refused."""

import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Self

from ..chat.response import PushingBody, close_body
from ..protocol import ChatError, Limits
from ..protocol.internal import DATA_STREAM_LINE, loads

_SHORTEST = 6  # Anything shorter would be found in ordinary words.
# Whole names, since a credential's header may begin like one of these: `content-api-key`.
_HARMLESS = re.compile(
    r"accept(-(charset|encoding|language))?|content-(encoding|language|length|type)"
    r"|host|origin|traceparent|user-agent|sec-fetch-(dest|mode|site|storage-access|user)"
    r"|sec-ch-ua(-(arch|bitness|full-version(-list)?|mobile|model|platform(-version)?))?",
    re.IGNORECASE,
)
_COOKIE_VALUE = re.compile(r'="?([^;"]+)')
_PLAIN_RUN = re.compile(r"([A-Za-z0-9_-]+)")
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')

_EVENT_END = re.compile(rb"(\n\n|\n\r\n?|\r\r\n?)")
_DATA_FIELD = re.compile(rb"(?:^(?:\xef\xbb\xbf)?|[\r\n])data:([^\r\n]*)")
_ERROR_TYPE = re.compile(rb'"type"\s*:\s*"error"')


class Secrets:
    """What must not be shown of a request: its header values, and `others`."""

    def __init__(self, headers: Mapping[str, str], others: Iterable[str]) -> None:
        found = set(others)
        for name, content in headers.items():
            if not _HARMLESS.fullmatch(name):
                found |= {content, *content.split()[-1:], *_COOKIE_VALUE.findall(content)}
        self.texts = sorted((text for text in found if len(text) >= _SHORTEST), key=len)[::-1]
        runs = {max(_PLAIN_RUN.findall(text), key=len, default="")[-32:] for text in self.texts}
        self.marks = [run.encode() for run in runs]
        """A piece of each secret that no encoder escapes. Data with none of them has no secret."""

    def may_be_in(self, data: bytes) -> bool:
        return any(map(data.__contains__, self.marks))

    def mask(self, data: bytes) -> bytes:
        return self._pattern.sub(b"***", data) if self.may_be_in(data) else data

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def mask_strings(self, json_text: bytes) -> bytes:
        """As `mask`, but JSON stays JSON."""
        return _JSON_STRING.sub(lambda string: b'"%s"' % self.mask(string[0][1:-1]), json_text)

    def unfinished(self, data: bytes) -> int:
        """Where a secret may start that goes on past the end of `data`, or else its length."""
        start = max(len(data) - 8 * len(self.texts[0]), 0)
        start += len(data[start:].rstrip(self._alphabet))
        found = self._opening.search(data, start)
        return found.start() if found else len(data)

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile("|".join(map(_spellings, self.texts)).encode(errors="replace"))

    @cached_property
    def _alphabet(self) -> bytes:
        return f"{''.join(self.texts)}\\u%0123456789abcdefABCDEF".encode(errors="replace")

    @cached_property
    def _opening(self) -> re.Pattern[bytes]:
        leads = {lead[0][:4] if (lead := _PLAIN_RUN.match(text)) else "" for text in self.texts}
        cut_short = {rf"{lead[:size]}\Z" for lead in leads for size in range(1, len(lead))}
        return re.compile("|".join(leads | cut_short).encode())


def _spellings(secret: str) -> str:
    """A pattern for `secret` as it is, percent-encoded, or JSON-escaped once or twice."""
    pieces = _PLAIN_RUN.split(secret)
    pieces[::2] = ["".join(map(_escapes, others)) for others in pieces[::2]]
    return "".join(pieces)


def _escapes(character: str) -> str:
    utf16 = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    in_json = "".join(rf"\\{{1,2}}u{unit}" for unit in utf16)
    in_url = "%" + character.encode(errors="replace").hex("%")
    backslashes = r"\\{0,3}" if character in '/"\\' else ""
    return f"(?:{backslashes}{re.escape(character)}|(?i:{in_json}|{in_url}))"


class MaskedBody(PushingBody):
    """A body that is all error, with `secrets` masked wherever the reads cut them."""

    def __init__(self, body: AsyncIterable[bytes], secrets: Secrets) -> None:
        self._body = body
        self._read = aiter(body).__anext__
        self._secrets = secrets
        self._held = bytearray()
        self._is_clear = False  # A read of whole events that shows no secret can pass at once.
        self._end: Exception | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while self._end is None:
            try:
                data = await self._read()
            except Exception as end:
                self._end = end
                if self._held:
                    return self._mask(self._take(len(self._held)))
                raise
            if self._may_pass(data) or (data := self._feed(data)):
                return data
        raise self._end

    def push_to(self, take: Callable[[bytes], object]) -> bool:
        def take_masked(data: bytes) -> None:
            if self._may_pass(data) or (data := self._feed(data)):
                take(data)

        return isinstance(self._body, PushingBody) and self._body.push_to(take_masked)

    def _may_pass(self, data: bytes) -> bool:
        return self._is_clear and data.endswith(b"\n\n") and not self._secrets.may_be_in(data)

    async def aclose(self) -> None:
        await close_body(self._body)

    def _feed(self, data: bytes) -> bytes:
        """What can be passed on, now that `data` has come."""
        self._held[:] = data = self._mask(bytes(self._held) + data)
        return self._take(self._secrets.unfinished(data))

    def _mask(self, data: bytes) -> bytes:
        return self._secrets.mask(data)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._held[:size])
        del self._held[:size]
        return taken


class _MaskedSuccess(MaskedBody):
    """A 2xx body, in which only a whole event or line shows whether it is an error."""

    _is_oversized = False  # The current event or line was too long to hold back.

    def __init__(self, body: AsyncIterable[bytes], secrets: Secrets, limits: Limits) -> None:
        super().__init__(body, secrets)
        # Anything longer is passed on, so that the reader can refuse it.
        self._longest_held = min(limits.max_event_bytes, limits.max_response_bytes)


class MaskedLines(_MaskedSuccess):
    """AI SDK 4's stream. Its lines stay as they are, but for errors and what is no valid line."""

    def _feed(self, data: bytes) -> bytes:
        held, ready = self._held, b""
        start = len(held)
        held += data
        if end := held.rfind(b"\n", start) + 1:
            ready = self._mask(self._take(end))
            self._is_oversized = False
        if self._is_oversized or len(held) > self._longest_held:
            is_data = self._is_oversized or (held[:2] != b"3:" and held[1:2] == b":")
            piece, self._is_oversized = self._take(len(held)), True
            ready += piece if is_data else self._secrets.mask(piece)
        return ready

    def _mask(self, data: bytes) -> bytes:
        if not self._secrets.may_be_in(data):
            return data
        lines, first = data.splitlines(keepends=True), int(self._is_oversized)
        lines[first:] = map(self._mask_line, lines[first:])
        return b"".join(lines)

    def _mask_line(self, line: bytes) -> bytes:
        if not self._secrets.may_be_in(line):
            return line
        text = line.decode("utf-8-sig", "replace")
        if DATA_STREAM_LINE.match(text) and not text.startswith("3:"):
            with suppress(ValueError, ChatError):
                loads(text[2:])
                return line
        return self._secrets.mask(line)


class MaskedStream(_MaskedSuccess):
    """A 2xx body. Its chunks stay as they are, but for `error` chunks and what is no chunk at all.

    It holds back only an unfinished line or event, with which a reader could do nothing yet.
    """

    _is_in_event = False  # The held bytes start at a `data` field.

    def _feed(self, data: bytes) -> bytes:
        held, ready = self._held, b""
        start = max(len(held) - 8, 0)  # Only what is new is searched, so the cost stays linear.
        held += data
        if (last := max(held.rfind(end, start) for end in (b"\n\n", b"\n\r", b"\r\r"))) >= 0:
            ready = self._mask(self._take(last + 2))
            self._is_in_event = self._is_oversized = False
            start = 0
        if self._is_oversized:
            return self._take(len(held) - 1)  # The last byte may be half of the blank line.
        if not self._is_in_event:
            field = _DATA_FIELD.search(held, start) or _DATA_FIELD.match(held, 0, 9)
            self._is_in_event = field is not None
            end = field.start() + 1 if field else len(held)
            lines = max(held.rfind(b"\n", start, end), held.rfind(b"\r", start, end)) + 1
            ready += self._secrets.mask(self._take(lines))
        if len(held) > self._longest_held:
            self._is_oversized = self._is_in_event
            opening = self._take(len(held) - 1)
            is_chunk = self._is_in_event and not _ERROR_TYPE.search(opening, 0, 40)
            ready += opening if is_chunk else self._secrets.mask(opening)
        self._is_clear = not held
        return ready

    def _mask(self, data: bytes) -> bytes:
        if not self._secrets.may_be_in(data):
            return data
        pieces = _EVENT_END.split(data)
        first = 2 if self._is_oversized else 0
        pieces[first::2] = map(self._mask_event, pieces[first::2])
        return b"".join(pieces)

    def _mask_event(self, event: bytes) -> bytes:
        if not self._secrets.may_be_in(event):
            return event
        with suppress(ValueError, ChatError):
            chunk = loads(b"\n".join(_DATA_FIELD.findall(event)).decode(errors="replace"))
            if isinstance(chunk, dict) and isinstance(chunk.get("type"), str):
                return self._secrets.mask_strings(event) if chunk["type"] == "error" else event
        return self._secrets.mask(event)
