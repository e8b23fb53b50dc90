"""A message as a chain of edits, so that a new version costs the same at any length."""

from typing import Any

from .messages import UIMessage
from .parts import UIPart
from .value import new, set_state

HEAD = -1  # In place of an index: the edit is to the message's own fields.


class Revision:
    """One version of a message: `base`, with `edit` at `index`. An edit of None truncates.

    With a `count`, the edit is a growing part, as it stood when it had that many pieces.
    """

    __slots__ = ("base", "built", "count", "edit", "index")

    base: "Revision | UIMessage"
    index: int
    edit: Any
    count: int
    built: UIMessage | None

    @staticmethod
    def of(message: UIMessage) -> "Revision":
        revision = Revision()
        revision.base = revision.built = message
        revision.index, revision.edit, revision.count = HEAD, {}, 0
        return revision

    def _edit(self) -> Any:
        if count := self.count:
            growing = self.edit
            part, state = new(type(growing)), growing.__dict__.copy()
            state["_count"] = count
            set_state(part, state)
            self.edit, self.count = part, 0
        return self.edit

    def edits_since(self, old: "Revision") -> list[UIPart] | None:
        """The part that changed since `old`, if any. None if `old` is not the revision before."""
        if self is old:
            return []
        replaces_old = self.base is old.base and self.index == old.index != HEAD
        if replaces_old or self.base is old or self.base is old.built:
            return [] if self.index == HEAD or self.edit is None else [self._edit()]
        return None

    def message(self) -> UIMessage:
        message = self.built
        if message is None:
            base = self.base
            if type(base) is UIMessage and self.count and self.index < len(base.parts):
                # One part has grown, which is what a reader of each snapshot meets.
                state = base.__dict__.copy()
                parts = [*state["parts"]]
                parts[self.index] = self._edit()
                state["parts"] = tuple(parts)
            else:
                state = self._replay()
            message = new(UIMessage)
            set_state(message, state)
            self.built = message
        return message

    def _replay(self) -> dict[str, Any]:
        edits, base = [self], self.base
        while isinstance(base, Revision):
            edits.append(base)
            base = base.base
        state = base.__dict__.copy()
        parts = list(base.parts)
        for revision in reversed(edits):
            index, edit = revision.index, revision._edit()
            if index == HEAD:
                state |= edit
            elif edit is None:
                del parts[index:]
            elif index < len(parts):
                parts[index] = edit
            else:
                parts.append(edit)
        state["parts"] = tuple(parts)
        return state
