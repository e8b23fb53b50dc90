"""The bytes of a body, from the ways that the writers of HAR files store them."""

import base64
import codecs
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from ..._util.text import excerpt, well_formed
from .source import BLOCK, Budget

OpenAttachment = Callable[[str], IO[bytes]]
"""Opens the file of this name that came with the HAR."""

_PLAIN_NAME = re.compile(r"[^/\\:\x00-\x1f]{1,255}")
_UTF_8 = re.compile(r"charset\s*=\s*\"?utf-?8", re.IGNORECASE)
# WHATWG's windows-1252, which is Latin-1 where Python's has no character.
_WINDOWS_1252 = codecs.charmap_build(
    "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
)


class MissingBodyError(Exception):
    """The export lacks a body. The message says what to do about it."""


def stored_body(content: dict[str, Any], open_attachment: OpenAttachment, budget: Budget) -> bytes:
    """The body in a `content` or a `postData`, as the writer stored it."""
    if text := content.get("text"):
        if content.get("encoding") == "base64":
            return base64.b64decode(text)
        return well_formed(text).encode()
    if not (name := content.get("_file")):
        return b""
    try:
        if not _PLAIN_NAME.fullmatch(name):  # A HAR from someone else must not pick our files.
            raise MissingBodyError("only a plain name beside the HAR is opened")
        body = bytearray()
        with open_attachment(name) as file:
            while block := file.read(BLOCK):
                body += block
                budget.read(len(block))
                budget.check_value(len(body), "a body that is attached to the HAR")
        return bytes(body)
    except (MissingBodyError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise MissingBodyError(f"it is in the file {excerpt(name)!r}: {cause}") from None


def as_sent(body: bytes, content_type: str, true_size: Any) -> bytes:
    """Undo the writer's decoding of a response, unless `body` is right as it is.

    `ai` names no charset, so Chromium takes its UTF-8 for windows-1252, and mitmproxy for
    Latin-1. Text that was read rightly is hardly ever valid UTF-8 when it is encoded that way,
    and the size that the writer measured tells where it is ("Spaß…").
    """
    if body.isascii() or len(body) == true_size or _UTF_8.search(content_type):
        return body
    with suppress(UnicodeError):
        text = unicodedata.normalize("NFC", body.decode())  # An editor may have split accents.
        try:
            sent = text.encode("latin-1")
        except UnicodeEncodeError:
            sent, _ = codecs.charmap_encode(text, "strict", _WINDOWS_1252)
        if len(sent) == true_size:
            return sent
        # Not `final`: a response that was cut can end inside a character.
        if not codecs.getincrementaldecoder("utf-8")().decode(sent).isascii():
            return sent
    return body


def listed_events(entry: dict[str, Any]) -> bytes:
    """The events that Chrome lists beside a stream, unless the export has left their data out."""
    events = [event.get("data") for event in entry.get("_eventSourceMessages") or ()]
    if None in events:
        return b""
    lines = (event.replace("\n", "\ndata: ") for event in events)
    return well_formed("".join(f"data: {line}\n\n" for line in lines)).encode()
