"""Text that is valid, and safe to show."""

import re

# C0 and C1 controls but tab and newline, and the overrides that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def well_formed(text: str, errors: str = "replace") -> str:
    """Join surrogate pairs. A lone half becomes U+FFFD, unless `errors` is "surrogatepass"."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", errors)
    return text


def rejoin(held: str, piece: str, errors: str = "replace") -> tuple[str, str]:
    """Return the text that is ready to show, and a half emoji to hold for the next piece.

    JavaScript servers cut strings at UTF-16 units, so a piece can end inside a character.
    """
    text = held + piece
    if "\ud800" <= text[-1:] <= "\udbff":
        return well_formed(text[:-1], errors), text[-1]
    return well_formed(text, errors), ""


def printable(text: str) -> str:
    """Make `text` harmless in a terminal or a log: no control characters, valid UTF-8."""
    return _CONTROL.sub("\ufffd", well_formed(text).replace("\r\n", "\n"))


def excerpt(text: str, length: int = 80) -> str:
    """The start of `text` on one line, to quote in an error."""
    line = " ".join(text[: length * 4].split())
    return printable(line if len(line) <= length else line[:length] + "…")
