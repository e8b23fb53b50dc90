"""The client's side of tool calls: which are its to answer, and the edits that it makes."""

from ..model.events import (
    ToolApprovalRequestEvent,
    ToolApprovalResponseEvent,
    ToolOutputAvailableEvent,
    ToolOutputErrorEvent,
)
from ..model.json_values import FrozenDict
from ..model.messages import UIMessage
from ..model.parts import StepStartUIPart, ToolState, ToolUIPart, UIPart
from ..model.snapshot import ChatSnapshot, current_places, is_asking, reply_place
from ..model.value import fast_evolve
from .apply import apply_rule, draft_of
from .draft import PART_RULES, Draft
from .tool_rules import answer_approval, find_approval, find_call, moved, request_approval

Messages = tuple[UIMessage, ...]
ToolResult = ToolOutputAvailableEvent | ToolOutputErrorEvent
Place = tuple[int, int]
"""Which message, and which of its calls. Servers use an id again, so that is no identity."""


def has_result(call: ToolUIPart) -> bool:
    if call.state is ToolState.OUTPUT_AVAILABLE:
        return not call.preliminary
    return call.state in (ToolState.OUTPUT_ERROR, ToolState.OUTPUT_DENIED)


def is_answered(call: ToolUIPart) -> bool:
    """Whether the user has answered the approval, and the server has not yet acted on it."""
    is_responded = call.state is ToolState.APPROVAL_RESPONDED
    return is_responded and call.approval is not None and not call.approval.is_automatic


def may_run(call: ToolUIPart) -> bool:
    """Whether the input is complete, there is no output, and any approval was granted."""
    return call.state in (ToolState.INPUT_AVAILABLE, ToolState.APPROVAL_RESPONDED) and (
        call.approval is None or call.approval.approved is True
    )


def _running(messages: list[UIMessage] | Messages) -> set[str]:
    """The calls that the server has acknowledged as running."""
    return {
        result.tool_call_id
        for message in messages
        for part in message.parts
        if type(part) is StepStartUIPart
        for result in part.running_tool_results or ()
    }


def client_calls(snapshot: ChatSnapshot) -> dict[Place, ToolUIPart]:
    """The live calls that a client could answer."""
    messages = {place: snapshot.messages[place] for place in current_places(snapshot)}
    latest = {
        call.tool_call_id: ((place, n), call)
        for place, message in messages.items()
        for n, call in enumerate(message.tool_calls())
    }
    running = _running(list(messages.values())) if latest else ()
    return {
        place: call
        for place, call in latest.values()
        if not call.provider_executed and call.tool_call_id not in running
    }


def open_calls(snapshot: ChatSnapshot) -> list[ToolUIPart]:
    """The calls that wait for the client's output."""
    return [c for c in client_calls(snapshot).values() if c.state is ToolState.INPUT_AVAILABLE]


def awaits_approval(snapshot: ChatSnapshot) -> bool:
    """Whether there are pending approvals. The draft knows that of the reply without a search."""
    if draft_of(snapshot).asking:
        return True
    others = (snapshot.messages[n] for n in current_places(snapshot) if n != reply_place(snapshot))
    return any(is_asking(call) for message in others for call in message.tool_calls())


def place_of_question(snapshot: ChatSnapshot, approval_id: str) -> int | None:
    """The message in which this approval is open, unless that is the reply."""
    if draft_of(snapshot).latest_approval(approval_id) is None:
        for place, message in reversed(list(enumerate(snapshot.messages))):
            for call in filter(is_asking, message.tool_calls()):
                if call.approval and call.approval.id == approval_id:
                    return place
    return None


# Edits


def infer_approvals(snapshot: ChatSnapshot) -> ChatSnapshot:
    """For servers with no approval chunk: each open call asks, under its own id."""
    for call in client_calls(snapshot).values():
        if call.state is ToolState.INPUT_AVAILABLE and call.approval is None:
            inferred = ToolApprovalRequestEvent(call.tool_call_id, call.tool_call_id)
            snapshot = apply_rule(snapshot, request_approval, inferred)
    return snapshot


def put_decision(draft: Draft, decision: ToolApprovalResponseEvent) -> None:
    call = draft.parts[find_approval(draft, decision)]
    if call.state is ToolState.APPROVAL_REQUESTED:
        answer_approval(draft, decision)
    elif call.approval.approved != decision.approved:  # The same answer twice is a double click.
        raise ValueError(f"the approval {decision.approval_id!r} is no longer open")


def put_result(draft: Draft, result: ToolResult) -> None:
    index = find_call(draft, result)
    call = _with_input(draft.parts[index])
    if call.approval and not call.approval.approved:  # Servers take only a granted one here.
        call = fast_evolve(call, approval=None)
    draft.put(index, call)
    PART_RULES[type(result)](draft, result)


def put_first_result(draft: Draft, result: ToolResult) -> None:
    if not has_result(draft.parts[find_call(draft, result)]):
        put_result(draft, result)


def _with_input(call: ToolUIPart) -> ToolUIPart:
    """Providers refuse a call that has no input at all."""
    is_missing = call._field("input") is None and "input" not in call.extra
    return fast_evolve(call, input=FrozenDict()) if is_missing else call


def settle(messages: Messages, *, are_inferred: bool, is_retry: bool = False) -> Messages:
    """Close the calls that a new message leaves behind: servers refuse them open.

    A retry goes on with the same reply, so it leaves open the calls whose decisions it sends.
    """
    cause = "the user sent a new message"
    if is_retry:
        cause = "the turn was interrupted, and the tool may or may not have run"

    def is_open(part: UIPart) -> bool:
        if type(part) is not ToolUIPart or (is_retry and is_answered(part)):
            return False
        return not (has_result(part) or part.provider_executed)

    def close(call: UIPart) -> UIPart:
        if not (isinstance(call, ToolUIPart) and is_open(call)) or call.tool_call_id in running:
            return call
        reason, approval = f"The call did not finish: {cause}.", call.approval
        if approval and are_inferred and approval.id == call.tool_call_id:
            # A server that has no approval chunk knows no `output-denied` either.
            reason = reason if approval.approved else "The user did not approve the call."
            call = fast_evolve(call, approval=None)
        elif approval and not approval.approved:
            denied = fast_evolve(approval, approved=False)
            return moved(call, ToolState.OUTPUT_DENIED, {"approval": denied})
        return moved(_with_input(call), ToolState.OUTPUT_ERROR, {"error_text": reason})

    places = [n for n, message in enumerate(messages) if any(map(is_open, message.parts))]
    running, closed = _running(messages) if places else (), list(messages)
    for place in places:
        parts = tuple(map(close, messages[place].parts))
        if parts != messages[place].parts:
            closed[place] = fast_evolve(messages[place], parts=parts)
    return tuple(closed)
