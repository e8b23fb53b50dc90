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
"""Opens, by its name, a file that holds a body and was saved beside the HAR or in its zip."""

_PLAIN_NAME = re.compile(r"[^/\\:\x00-\x1f]{1,255}")
_SMALLEST_CUT_BODY = 1_000_000
_UTF_8 = re.compile(r"charset\s*=\s*\"?utf-?8", re.IGNORECASE)
# Browsers use WHATWG's windows-1252. It falls back to Latin-1 for the bytes that Python's codec
# leaves undefined.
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
        # Refuse paths, so that a HAR from someone else cannot read any file of the user's.
        if not _PLAIN_NAME.fullmatch(name):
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

    The AI SDK names no charset, so Chromium decodes its UTF-8 as windows-1252, and mitmproxy as
    Latin-1. Encoding the text that way again restores the bytes. Text that was decoded correctly
    hardly ever gives valid UTF-8 then. For the rare text that does ("Spaß…"), `true_size`, the
    size that the writer measured, shows that `body` is already right.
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
        # Decode incrementally, because a response that was cut can end inside a character.
        if not codecs.getincrementaldecoder("utf-8")().decode(sent).isascii():
            return sent
    return body


def saved_part(body: bytes, true_size: Any) -> bytes | None:
    """The start of a response that the browser has cut, or None if `body` is whole.

    Firefox saves about 1 MiB. It gives the full size, and pads the rest with NULs.
    """
    if body.endswith(b"\0"):
        return body.rstrip(b"\0")
    # A size alone proves nothing for a small body, which someone may have edited to share it.
    is_short = type(true_size) is int and true_size > len(body) >= _SMALLEST_CUT_BODY
    return body if is_short and b"[DONE]" not in body[-20:] else None


def listed_events(entry: dict[str, Any]) -> bytes:
    """The events that Chrome lists beside a stream, unless the export has left their data out."""
    events = [event.get("data") for event in entry.get("_eventSourceMessages") or ()]
    if None in events:
        return b""
    lines = (event.replace("\n", "\ndata: ") for event in events)
    return well_formed("".join(f"data: {line}\n\n" for line in lines)).encode()
