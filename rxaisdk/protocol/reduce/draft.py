"""The assistant message while it streams: immutable revisions over one mutable draft.

Copying the parts at each event would make a long turn quadratic. So a `Revision` records only
its one edit, and builds its message when somebody reads it. The newest revision also owns a
`Draft`, which has the parts and their indexes. Rules take the draft, edit it and pass it on.
To go on from an older revision, a new draft is built from its message.
"""

from typing import Any

from ..model.messages import UIMessage
from ..model.parts import (
    DataUIPart,
    ReasoningUIPart,
    StepStartUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIPart,
)
from ..model.value import build, changed

_HEAD = -1  # In place of an index: the edit is to the message's own fields.


class Revision:
    """One version of a message: `base`, with `edit` at `index`. An edit of None truncates.

    With a `count`, the edit is a growing part, as it stood when it had that many pieces.
    """

    __slots__ = ("base", "built", "count", "draft", "edit", "index")

    def __init__(self, base: "Revision | UIMessage", index: int, edit: Any, count: int) -> None:
        self.base = base
        self.index = index
        self.edit = edit
        self.count = count
        self.built: UIMessage | None = None
        self.draft: Draft | None = None

    @staticmethod
    def of(message: UIMessage) -> "Revision":
        revision = Revision(message, _HEAD, {}, 0)
        revision.built = message
        return revision

    def _edit(self) -> Any:
        if count := self.count:
            state = self.edit.__dict__.copy()
            state["_count"] = count
            self.edit, self.count = build(type(self.edit), state), 0
        return self.edit

    def edits_since(self, old: "Revision") -> list[UIPart] | None:
        """The part that changed since `old`, if any. None if `old` is not the revision before."""
        if self is old:
            return []
        replaces_old = self.base is old.base and self.index == old.index != _HEAD
        if replaces_old or self.base is old or self.base is old.built:
            return [] if self.index == _HEAD or self.edit is None else [self._edit()]
        return None

    def message(self) -> UIMessage:
        if self.built is None:
            edits, base = [self], self.base
            while isinstance(base, Revision):
                edits.append(base)
                base = base.base
            state = base.__dict__.copy()
            parts = list(base.parts)
            for revision in reversed(edits):
                index, edit = revision.index, revision._edit()
                if index == _HEAD:
                    state |= edit
                elif edit is None:
                    del parts[index:]
                elif index < len(parts):
                    parts[index] = edit
                else:
                    parts.append(edit)
            state["parts"] = tuple(parts)
            self.built = build(UIMessage, state)
        return self.built


class Draft:
    """What rules work on. Each change ends in `record`, which makes the next revision."""

    __slots__ = (
        "_chain",
        "calls",
        "data",
        "head",
        "open",
        "parts",
        "pieces",
        "started_inputs",
        "step_start",
        "steps",
        "tip",
    )

    def __init__(self, revision: Revision, first_open: int) -> None:
        self.tip = revision
        self.head = revision.message()
        self.parts: list[Any] = list(self.head.parts)
        self.steps: list[int] = []
        self.step_start = 0
        """The index of the first part of the current step."""
        self.calls: dict[str, list[int]] = {}
        self.data: dict[tuple[str, str | None], int] = {}
        self.open: dict[type, dict[str, int]] = {TextUIPart: {}, ReasoningUIPart: {}}
        self.pieces: dict[int, list[str]] = {}
        """By index, the buffers of the parts that are growing in this draft."""
        self._chain = 0
        for index, part in enumerate(self.parts):
            self._index(index, part, may_be_open=index >= first_open)
        self.started_inputs = {
            part.tool_call_id
            for part in self.parts[self.step_start :]
            if isinstance(part, ToolUIPart) and part.state is ToolState.INPUT_STREAMING
        }

    def put(self, index: int, part: UIPart) -> None:
        """Replace the part at `index`."""
        self.parts[index] = part
        state = part.__dict__
        if "_buffer" in state and "_count" not in state:
            self.pieces[index] = state["_buffer"].pieces
            self.record(index, part, len(self.pieces[index]))
        else:
            self.pieces.pop(index, None)
            self.record(index, part, 0)

    def record(self, index: int, edit: Any, count: int) -> None:
        tip = self.tip
        base: Revision | UIMessage
        if tip.built is not None:
            base, self._chain = tip.built, 0
        elif tip.index == index != _HEAD and tip.edit is not None:
            base = tip.base  # This edit hides the last, so a run of deltas makes no chain.
        elif self._chain > len(self.parts) + 32:
            # Build now and then, so that replaced parts are let go and reading stays cheap.
            base, self._chain = tip.message(), 0
        else:
            base = tip
            self._chain += 1
        self.tip = Revision(base, index, edit, count)

    def append(self, part: UIPart) -> int:
        index = len(self.parts)
        self.parts.append(part)
        self._index(index, part, may_be_open=True)
        self.put(index, part)
        return index

    def truncate(self, length: int) -> None:
        """Drop the parts from `length` on. None of them may be a step's start."""
        for index, part in enumerate(self.parts[length:], length):
            self.pieces.pop(index, None)
            if isinstance(part, ToolUIPart):
                self.calls[part.tool_call_id].pop()
            elif isinstance(part, DataUIPart) and self.data.get((part.name, part.id)) == index:
                del self.data[part.name, part.id]
        if length < len(self.parts):
            del self.parts[length:]
            self.record(length, None, 0)

    def set_head(self, **fields: Any) -> None:
        """Change the message's id or metadata."""
        self.head = changed(self.head, **fields)
        self.record(_HEAD, fields, 0)

    def latest_call(self, tool_call_id: str) -> int | None:
        indexes = self.calls.get(tool_call_id)
        return indexes[-1] if indexes else None

    def _index(self, index: int, part: UIPart, *, may_be_open: bool) -> None:
        if isinstance(part, (TextUIPart, ReasoningUIPart)):
            if part._stream_id is not None and may_be_open:
                self.open[type(part)][part._stream_id] = index
                if part.state == "done":
                    del self.open[type(part)][part._stream_id]
        elif isinstance(part, ToolUIPart):
            self.calls.setdefault(part.tool_call_id, []).append(index)
        elif isinstance(part, StepStartUIPart):
            self.steps.append(index)
            self.step_start = index + 1
        elif isinstance(part, DataUIPart) and part.id is not None:
            self.data.setdefault((part.name, part.id), index)
