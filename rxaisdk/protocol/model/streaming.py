"""A reply while it streams. Its versions share their data, so a delta costs the same at any length.

A `Revision` records one edit, and builds its message only when somebody reads it. In place of a
string, a streaming part holds a shared `_buffer` and a `_count` of its pieces, which are joined
when the text is read. The reducer's own copy of such a part has no count, and so grows.
"""

from typing import Any

from ..._util.text import rejoin, well_formed
from .json_values import freeze, merge_into
from .messages import UIMessage
from .parts import ReasoningUIPart, TextUIPart, ToolUIPart, UIPart
from .value import V, build, fast_evolve, new, set_state

HEAD = -1
"""In place of a part's index: the edit is to the message's own fields."""

METADATA = -2
"""In place of a part's index: the edit is to be merged into the message's metadata."""


class TextBuffer:
    """An append-only list of deltas. Each version of a streaming part is a prefix of it."""

    __slots__ = ("errors", "last_read", "pieces")

    def __init__(self, first: str, errors: str) -> None:
        self.pieces = [first]
        self.errors = errors
        """What `well_formed` is to do with half an emoji."""
        self.last_read = (0, "", "")
        """A count of pieces, their text, and any half emoji at their end.

        It is one tuple so that a reader on another thread never sees it half updated.
        """


class _BufferedText:
    """Reads a streaming part's text. A part that has its own value never reaches this."""

    def __get__(self, part: Any, owner: Any = None) -> Any:
        if part is None or "_buffer" not in (state := part.__dict__):
            return None
        buffer = state["_buffer"]
        pieces = buffer.pieces
        count = state.get("_count") or len(pieces)
        known, text, half = buffer.last_read
        if known != count:
            if known > count:
                known, text, half = 0, "", ""
            more = pieces[known] if count == known + 1 else "".join(pieces[known:count])
            if half or not more.isascii():
                more, half = rejoin(half, more, buffer.errors)
            text += more
            buffer.last_read = (count, text, half)
        return text


for _cls, _field in (TextUIPart, "text"), (ReasoningUIPart, "text"), (ToolUIPart, "raw_input"):
    setattr(_cls, _field, _BufferedText())


def streaming(part: V, field: str, errors: str, without: str = "") -> V:
    """A copy of `part` whose `field` is a new buffer. The field `without` is derived from it."""
    state = part.__dict__.copy()
    for name in field, without, "_count":
        state.pop(name, None)
    state["_buffer"] = TextBuffer(getattr(part, field) or "", errors)
    return build(type(part), state)


def finalized(part: V, field: str, fields: dict[str, Any]) -> V:
    """A copy of `part` with `fields` and no buffer. `field` keeps the text, unless it is given."""
    state = part.__dict__ | fields
    buffer, count = state.pop("_buffer", None), state.pop("_count", None)
    if buffer is not None and field not in fields:
        state[field] = well_formed("".join(buffer.pieces[:count]), buffer.errors)
    return build(type(part), state)


class Revision:
    """One version of a message: `base`, with `edit` at `index`. An edit of None truncates.

    With a `count`, the edit is a streaming part, as it stood when it had that many pieces.
    """

    __slots__ = ("base", "built", "count", "depth", "edit", "index")

    base: "Revision | UIMessage"
    index: int
    edit: Any
    count: int
    depth: int
    """How many revisions lie between this one and a built message."""
    built: UIMessage | None

    @staticmethod
    def of(message: UIMessage) -> "Revision":
        revision = Revision()
        revision.base = revision.built = message
        revision.index, revision.edit, revision.count, revision.depth = HEAD, {}, 0, 0
        return revision

    def edited(self, index: int, edit: Any, count: int, size: int) -> "Revision":
        """The next version of a message that has `size` parts and metadata keys."""
        following = Revision()
        if self.built is not None:
            following.base, following.depth = self.built, 0
        elif self.index == index >= 0 and self.edit is not None:
            # The new edit hides this one, so a run of deltas makes no chain.
            following.base, following.depth = self.base, self.depth
        elif self.depth > size + 32:
            # Build now and then, so that replaced parts are freed and reading stays cheap.
            following.base, following.depth = self.message(), 0
        else:
            following.base, following.depth = self, self.depth + 1
        following.index = index
        following.edit = edit
        following.count = count
        following.built = None
        return following

    def edits_since(self, old: "Revision") -> dict[int, UIPart] | None:
        """By its index, any part that changed since `old`. None if that is not the one before."""
        if self is old:
            return {}
        replaces_old = self.base is old.base and self.index == old.index >= 0
        if replaces_old or self.base is old or self.base is old.built:
            return {} if self.index < 0 or self.edit is None else {self.index: self._edit()}
        return None

    def message(self) -> UIMessage:
        message = self.built
        if message is None:
            base, count = self.base, self.count
            if type(base) is UIMessage and count and self.index < len(base.parts):
                # One part has grown since the last read. A subscriber meets this at each token.
                part, state = new(type(self.edit)), base.__dict__.copy()
                set_state(part, {**self.edit.__dict__, "_count": count})
                parts = [*state["parts"]]
                parts[self.index] = self.edit = part
                state["parts"], self.count = tuple(parts), 0
            else:
                state = self._replay()
            message = new(UIMessage)
            set_state(message, state)
            self.built = message
        return message

    def _edit(self) -> Any:
        if count := self.count:
            self.edit, self.count = fast_evolve(self.edit, _count=count), 0
        return self.edit

    def _replay(self) -> dict[str, Any]:
        edits, base = [self], self.base
        while isinstance(base, Revision):
            edits.append(base)
            base = base.base
        state = base.__dict__.copy()
        parts, metadata = list(base.parts), None
        for revision in reversed(edits):
            index, edit = revision.index, revision._edit()
            if index == HEAD:
                state |= edit
            elif index == METADATA:
                if metadata is not state["metadata"]:  # One copy serves a run of merges.
                    metadata = state["metadata"] = dict(freeze(state["metadata"]))
                merge_into(state["metadata"], edit)
            elif edit is None:
                del parts[index:]
            elif index < len(parts):
                parts[index] = edit
            else:
                parts.append(edit)
        state["parts"] = tuple(parts)
        if metadata is not None:
            state["metadata"] = freeze(state["metadata"])
        return state
