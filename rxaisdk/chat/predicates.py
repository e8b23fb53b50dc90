"""The reference's two predicates for `send_automatically_when`."""

from collections.abc import Sequence

from ..protocol import StepStartUIPart, TextUIPart, ToolState, ToolUIPart, UIMessage, UIPart
from ..protocol.internal import has_result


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
