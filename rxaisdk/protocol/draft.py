"""The assistant message while it streams: immutable revisions over one mutable draft.

Copying the parts at each event would make a long turn quadratic. So a `Revision` records only
its one edit, and builds its message when somebody reads it. The newest revision also owns a
`Draft`, which has the parts and their indexes. Rules take the draft, edit it and pass it on.
To go on from an older revision, a new draft is built from its message.
"""

from typing import Any

from .messages import UIMessage
from .parts import (
    DataUIPart,
    ReasoningUIPart,
    StepStartUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIPart,
)
from .value import build, changed

_HEAD = -1  # In place of an index: the edit is to the message's own fields.


class Revision:
    """One version of a message: `base`, with `edit` at `index`. An edit of None truncates."""

    __slots__ = ("base", "built", "draft", "edit", "index")

    def __init__(self, base: "Revision | UIMessage", index: int, edit: Any) -> None:
        self.base = base
        self.index = index
        self.edit = edit
        self.built: UIMessage | None = None
        self.draft: Draft | None = None

    @staticmethod
    def of(message: UIMessage) -> "Revision":
        revision = Revision(message, _HEAD, {})
        revision.built = message
        return revision

    def edits_since(self, old: "Revision") -> list[UIPart] | None:
        """The part that changed since `old`, if any. None if `old` is not the revision before."""
        if self is old:
            return []
        replaces_old = self.base is old.base and self.index == old.index != _HEAD
        if replaces_old or self.base is old or self.base is old.built:
            return [] if self.index == _HEAD or self.edit is None else [self.edit]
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
                index, edit = revision.index, revision.edit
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
    """What rules work on. Every change goes through `put`, `append`, `truncate` or `set_head`."""

    __slots__ = (
        "_chain",
        "calls",
        "data",
        "head",
        "open",
        "parts",
        "started_inputs",
        "steps",
        "tip",
    )

    def __init__(self, revision: Revision, first_open: int) -> None:
        self.tip = revision
        self.head = revision.message()
        self.parts: list[Any] = list(self.head.parts)
        self.steps: list[int] = []
        self.calls: dict[str, list[int]] = {}
        self.data: dict[tuple[str, str | None], int] = {}
        self.open: dict[type, dict[str, int]] = {TextUIPart: {}, ReasoningUIPart: {}}
        self._chain = 0
        for index, part in enumerate(self.parts):
            self._index(index, part, may_be_open=index >= first_open)
        self.started_inputs = {
            part.tool_call_id
            for part in self.parts[self.step_start :]
            if isinstance(part, ToolUIPart) and part.state is ToolState.INPUT_STREAMING
        }

    @property
    def step_start(self) -> int:
        """The index of the first part of the current step."""
        return self.steps[-1] + 1 if self.steps else 0

    def put(self, index: int, edit: Any) -> None:
        """Replace the part at `index`."""
        if index != _HEAD and edit is not None:
            self.parts[index] = edit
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
        self.tip = Revision(base, index, edit)

    def append(self, part: UIPart) -> int:
        index = len(self.parts)
        self.parts.append(part)
        self._index(index, part, may_be_open=True)
        self.put(index, part)
        return index

    def truncate(self, length: int) -> None:
        """Drop the parts from `length` on. None of them may be a step's start."""
        for index, part in enumerate(self.parts[length:], length):
            if isinstance(part, ToolUIPart):
                self.calls[part.tool_call_id].pop()
            elif isinstance(part, DataUIPart) and self.data.get((part.name, part.id)) == index:
                del self.data[part.name, part.id]
        if length < len(self.parts):
            del self.parts[length:]
            self.put(length, None)

    def set_head(self, **fields: Any) -> None:
        """Change the message's id or metadata."""
        self.head = changed(self.head, **fields)
        self.put(_HEAD, fields)

    def latest_call(self, tool_call_id: str) -> int | None:
        indexes = self.calls.get(tool_call_id)
        return indexes[-1] if indexes else None

    def _index(self, index: int, part: UIPart, *, may_be_open: bool) -> None:
        if isinstance(part, TextUIPart | ReasoningUIPart):
            if part._stream_id is not None and may_be_open:
                self.open[type(part)][part._stream_id] = index
                if part.state == "done":
                    del self.open[type(part)][part._stream_id]
        elif isinstance(part, ToolUIPart):
            self.calls.setdefault(part.tool_call_id, []).append(index)
        elif isinstance(part, StepStartUIPart):
            self.steps.append(index)
        elif isinstance(part, DataUIPart) and part.id is not None:
            self.data.setdefault((part.name, part.id), index)
