"""What rules work on: the reply's parts, with indexes, in a form that can change.

A draft belongs to one snapshot. A rule takes it, edits it, and hands it to the snapshot that it
makes. To go on from an older snapshot, a new draft is built from that one's message.
"""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

from ..model.json_values import freeze, merge_into, same_json, thawed
from ..model.parts import (
    DataUIPart,
    ReasoningUIPart,
    StepStartUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIPart,
)
from ..model.snapshot import is_asking
from ..model.streaming import HEAD, METADATA, Revision

R = TypeVar("R", bound=Callable[..., Any])


class RuleTable(dict[type, Callable[..., Any]]):
    """Functions by the type of event that they are for."""

    def add(self, function: R) -> R:
        """A decorator. The annotation of the parameter `event` says what `function` is for."""
        kinds = function.__annotations__["event"]
        self.update(dict.fromkeys(get_args(kinds) or [kinds], function))
        return function


PART_RULES = RuleTable()
"""`(draft, event) -> None`. One that changes the draft must record an edit."""


class Draft:
    """The reply's parts in a list, with indexes to find them by.

    Each change moves `tip` on to a new revision, which the next snapshot takes.
    """

    def __init__(self, revision: Revision, first_open: int) -> None:
        self.tip = revision
        message = revision.message()
        self.id = message.id
        self.metadata = freeze(message.metadata)
        """It becomes a plain dict of this draft's own at the first merge."""
        self.parts: list[Any] = list(message.parts)
        self.size = len(self.parts)
        """About what it costs to build the message: its parts, and the keys that merges added."""
        self.steps: list[int] = []
        self.step_start = 0
        """The index of the first part of the current step."""
        self.calls: dict[str, list[int]] = {}
        self.asking: set[int] = set()
        """The indexes of the calls that wait for the user's approval."""
        self.data: dict[tuple[str, str | None], int] = {}
        self.open: dict[type, dict[str, int]] = {TextUIPart: {}, ReasoningUIPart: {}}
        self.pieces: dict[int, list[str]] = {}
        """By index, the buffers of the parts that are growing in this draft."""
        self.others: dict[int, Draft] = {}
        """By their place in the transcript, drafts of the other messages that were searched."""
        self._approvals: dict[str, list[int]] = {}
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
        if "approval" in state:
            self._index_approval(index, part)
        if "_buffer" in state and "_count" not in state:
            self.pieces[index] = state["_buffer"].pieces
            self.record(index, part, len(self.pieces[index]))
        else:
            self.pieces.pop(index, None)
            self.record(index, part, 0)

    def record(self, index: int, edit: Any, count: int) -> None:
        self.tip = self.tip.edited(index, edit, count, self.size)

    def append(self, part: UIPart) -> int:
        index = len(self.parts)
        self.parts.append(part)
        self.size += 1
        self._index(index, part, may_be_open=True)
        self.put(index, part)
        return index

    def truncate(self, length: int) -> None:
        """Drop the parts from `length` on. None of them may be a step's start."""
        for index, part in enumerate(self.parts[length:], length):
            self.pieces.pop(index, None)
            self.asking.discard(index)
            if isinstance(part, ToolUIPart):
                self.calls[part.tool_call_id].pop()
            elif isinstance(part, DataUIPart) and self.data.get((part.name, part.id)) == index:
                del self.data[part.name, part.id]
        if length < len(self.parts):
            self.size -= len(self.parts) - length
            del self.parts[length:]
            self.record(length, None, 0)

    def set_id(self, id: str) -> None:
        if id != self.id:
            self.id = id
            self.record(HEAD, {"id": id}, 0)

    def set_metadata(self, metadata: Any) -> None:
        if not same_json(metadata, self.metadata):
            self.metadata = metadata
            self.record(HEAD, {"metadata": metadata}, 0)

    def merge_metadata(self, update: dict[str, Any]) -> None:
        self.metadata = thawed(self.metadata)
        has_changed, added = merge_into(self.metadata, update)
        self.size += added
        if has_changed:
            self.record(METADATA, update, 0)

    def latest_call(self, tool_call_id: str) -> int | None:
        indexes = self.calls.get(tool_call_id)
        return indexes[-1] if indexes else None

    def latest_approval(self, approval_id: str) -> int | None:
        for index in sorted(self._approvals.get(approval_id, ()), reverse=True):
            # Entries are never removed, so the part may be gone, or have another approval by now.
            approval = index < len(self.parts) and getattr(self.parts[index], "approval", None)
            if approval and approval.id == approval_id:
                return index
        return None

    def _index(self, index: int, part: UIPart, *, may_be_open: bool) -> None:
        if isinstance(part, (TextUIPart, ReasoningUIPart)):
            if part._stream_id is not None and may_be_open:
                self.open[type(part)][part._stream_id] = index
                if part.state == "done":
                    del self.open[type(part)][part._stream_id]
        elif isinstance(part, ToolUIPart):
            self.calls.setdefault(part.tool_call_id, []).append(index)
            self._index_approval(index, part)
        elif isinstance(part, StepStartUIPart):
            self.steps.append(index)
            self.step_start = index + 1
        elif isinstance(part, DataUIPart) and part.id is not None:
            self.data.setdefault((part.name, part.id), index)

    def _index_approval(self, index: int, call: Any) -> None:
        if call.approval:
            self._approvals.setdefault(call.approval.id, []).append(index)
        (self.asking.add if is_asking(call) else self.asking.discard)(index)
