"""The reference's two predicates for `send_automatically_when`."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from ..protocol import StepStartUIPart, TextUIPart, ToolState, ToolUIPart, UIMessage, UIPart
from ..protocol.internal import has_result


def _last_step(messages: Sequence[UIMessage]) -> Iterator[UIPart]:
    """Its parts from the last to the first, so that an open call at its end is found at once."""
    parts = messages[-1].parts if messages and messages[-1].role == "assistant" else ()
    return takewhile(lambda part: not isinstance(part, StepStartUIPart), reversed(parts))


def last_assistant_message_is_complete_with_tool_calls(messages: Sequence[UIMessage]) -> bool:
    """For `send_automatically_when`: the last step has client calls, and each has its result."""
    found = False
    for part in _last_step(messages):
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
    """For `send_automatically_when`: the last step has a decision, and nothing open."""
    found = False
    for part in _last_step(messages):
        if isinstance(part, ToolUIPart) and not has_result(part):
            if part.state is not ToolState.APPROVAL_RESPONDED:
                return False
            found = True
    return found
