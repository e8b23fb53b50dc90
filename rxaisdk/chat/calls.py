"""Questions about the tool calls in a transcript, and the edits that a client makes to them."""

from collections.abc import Sequence

from ..protocol import (
    StepStartUIPart,
    TextUIPart,
    ToolOutputAvailableEvent,
    ToolOutputErrorEvent,
    ToolState,
    ToolUIPart,
    UIMessage,
    UIPart,
)
from ..protocol.model.snapshot import current_calls, exchange_start
from ..protocol.model.value import changed
from ..protocol.reduce.draft import Draft
from ..protocol.reduce.tool_rules import moved, put_error, put_output

Messages = tuple[UIMessage, ...]
ToolResult = ToolOutputAvailableEvent | ToolOutputErrorEvent


def has_result(call: ToolUIPart) -> bool:
    if call.state is ToolState.OUTPUT_AVAILABLE:
        return not call.preliminary
    return call.state in (ToolState.OUTPUT_ERROR, ToolState.OUTPUT_DENIED)


def _running(messages: Messages) -> set[str]:
    """The calls that the server has acknowledged as running."""
    return {
        result.tool_call_id
        for message in messages[exchange_start(messages) :]
        for part in message.parts
        if isinstance(part, StepStartUIPart)
        for result in part.running_tool_results or ()
    }


def client_calls(messages: Messages) -> dict[int, ToolUIPart]:
    """The current calls that a client could answer, by their place among the current calls."""
    latest = {call.tool_call_id: (n, call) for n, call in enumerate(current_calls(messages))}
    running = _running(messages)
    return {
        place: call
        for place, call in latest.values()
        if not call.provider_executed and call.tool_call_id not in running
    }


def lacks_output(messages: Messages) -> bool:
    return any(call.state is ToolState.INPUT_AVAILABLE for call in client_calls(messages).values())


def may_run(call: ToolUIPart) -> bool:
    """Whether the input is complete, there is no output, and any approval was granted."""
    return call.state in (ToolState.INPUT_AVAILABLE, ToolState.APPROVAL_RESPONDED) and (
        call.approval is None or call.approval.approved is True
    )


def settle(messages: Messages) -> Messages:
    """Close the calls that a new message leaves behind: servers refuse them open."""
    start, running = exchange_start(messages), _running(messages)

    def close(part: UIPart) -> UIPart:
        if not isinstance(part, ToolUIPart) or has_result(part):
            return part
        if part.provider_executed or part.tool_call_id in running:
            return part
        if part.approval and not part.approval.approved:
            denied = changed(part.approval, approved=False)
            return moved(part, ToolState.OUTPUT_DENIED, {"approval": denied})
        # Providers refuse a call that has no input at all.
        arguments = {} if part.input is None and "input" not in part.extra else part.input
        reason = "The call did not finish: the user sent a new message."
        return moved(part, ToolState.OUTPUT_ERROR, {"input": arguments, "error_text": reason})

    closed = []
    for message in messages[start:]:
        parts = tuple(map(close, message.parts))
        closed.append(message if parts == message.parts else changed(message, parts=parts))
    return (*messages[:start], *closed)


def put_result(draft: Draft, result: ToolResult) -> None:
    """The rule for a result that the client supplies."""
    if isinstance(result, ToolOutputAvailableEvent):
        put_output(draft, result)
    else:
        put_error(draft, result)
    index = draft.calls[result.tool_call_id][-1]
    call = draft.parts[index]
    if call.approval and not call.approval.approved:  # Servers take only a granted one here.
        draft.put(index, changed(call, approval=None))


def _last_step(messages: Sequence[UIMessage]) -> tuple[UIPart, ...]:
    if not messages or messages[-1].role != "assistant":
        return ()
    parts = messages[-1].parts
    starts = (n + 1 for n, part in enumerate(parts) if isinstance(part, StepStartUIPart))
    return parts[max(starts, default=0) :]


def last_assistant_message_is_complete_with_tool_calls(messages: Sequence[UIMessage]) -> bool:
    """For `send_automatically_when`: the last step has client calls, and each has its result."""
    found = False
    for part in reversed(_last_step(messages)):
        if isinstance(part, ToolUIPart) and not part.provider_executed:
            if not has_result(part) or part.state is ToolState.OUTPUT_DENIED:
                return False
            found = True
        elif isinstance(part, TextUIPart) and part.state != "done" and not found:
            return False
    return found


def last_assistant_message_is_complete_with_approval_responses(
    messages: Sequence[UIMessage],
) -> bool:
    """For `send_automatically_when`: the last step has an answered approval, and nothing open."""
    calls = [part for part in _last_step(messages) if isinstance(part, ToolUIPart)]
    unfinished = [call for call in calls if not has_result(call)]
    return bool(unfinished) and all(c.state is ToolState.APPROVAL_RESPONDED for c in unfinished)
