"""Which approvals subscribers have been told of."""

from collections.abc import Iterator

from ..protocol import ChatSnapshot, PendingApproval, ToolUIPart
from ..protocol.internal import is_asking, one_edit, pending_approval


class OpenApprovals(dict[str, list[PendingApproval]]):
    """By the call's id. That is one approval, unless the server has used the id again."""

    def each(self) -> list[PendingApproval]:
        return [approval for of_call in self.values() for approval in of_call]

    def follow(self, old: ChatSnapshot | None, now: ChatSnapshot) -> Iterator[PendingApproval]:
        """Yield those that `now` opens. The usual edits to one call need no look at the others."""
        match one_edit(old, now) if old else None:
            case [ToolUIPart() as call] if call.tool_call_id not in self:
                if is_asking(call):
                    self[call.tool_call_id] = [pending_approval(call)]
                    yield from self[call.tool_call_id]
            case [ToolUIPart() as call] if self._is_answered_by(call):
                del self[call.tool_call_id]
            case [ToolUIPart()] | None:
                yield from self._follow_all(now.pending_approvals)

    def _is_answered_by(self, call: ToolUIPart) -> bool:
        ids = [approval.approval_id for approval in self[call.tool_call_id]]
        return call.approval is not None and ids == [call.approval.id] and not is_asking(call)

    def _follow_all(self, pending: tuple[PendingApproval, ...]) -> Iterator[PendingApproval]:
        known = {(approval.tool_call_id, approval.approval_id) for approval in self.each()}
        self.clear()
        # The known ones first: a subscriber that joins meanwhile is owed those, and no others.
        for approval in sorted(pending, key=lambda a: (a.tool_call_id, a.approval_id) not in known):
            self.setdefault(approval.tool_call_id, []).append(approval)
            if (approval.tool_call_id, approval.approval_id) not in known:
                known.add((approval.tool_call_id, approval.approval_id))
                yield approval
