"""Fields that are worked out when read, so that a delta costs the same at any length.

In place of a string, a streaming part holds a shared `_buffer` and a `_count` of its pieces.
The copy inside a draft has no count: it grows with the buffer, and is never handed out.
"""

from typing import Any

from ..._util.text import rejoin, well_formed
from .value import V, build


def streaming(part: V, field: str, errors: str, without: str = "") -> V:
    """A copy of `part` whose `field` is a new buffer. The field `without` is derived from it."""
    state = part.__dict__.copy()
    for name in field, without, "_count":
        state.pop(name, None)
    state["_buffer"] = TextBuffer([getattr(part, field) or ""], errors)
    return build(type(part), state)


def finalized(part: V, field: str, fields: dict[str, Any]) -> V:
    """A copy of `part` that lets go of its buffer. `field` keeps the text, unless it is given."""
    state = part.__dict__ | fields
    buffer, count = state.pop("_buffer", None), state.pop("_count", None)
    if buffer is not None and field not in fields:
        state[field] = buffer.read(count, final=True)
    return build(type(part), state)


class Buffered:
    """A text field. An instance's own value hides this descriptor, so plain parts skip it."""

    def __get__(self, part: Any, owner: Any = None) -> Any:
        if part is None or "_buffer" not in (state := part.__dict__):
            return None
        return state["_buffer"].read(state.get("_count"))


class TextBuffer:
    """An append-only list of deltas. Every version of a streaming part is a prefix of one."""

    __slots__ = ("_errors", "_last_read", "pieces")

    def __init__(self, pieces: list[str], errors: str) -> None:
        self.pieces = pieces
        self._errors = errors
        self._last_read = (0, "", "")  # One tuple, so readers on other threads stay consistent.

    def read(self, count: int | None = None, *, final: bool = False) -> str:
        """The text of the first `count` pieces, or of all. Reading in order joins each once."""
        if count is None:
            count = len(self.pieces)
        known, text, held = self._last_read
        if known != count:
            if known > count:
                known, text, held = 0, "", ""
            more = self.pieces[known] if count == known + 1 else "".join(self.pieces[known:count])
            if held or not more.isascii():
                more, held = rejoin(held, more, self._errors)
            text += more
            self._last_read = (count, text, held)
        return text + well_formed(held, self._errors) if final else text
