"""The controller, and the interface of the transports that it talks through."""

from .backoff import Reconnect, Retry
from .controller import ChatController
from .inputs import ApprovalDecision
from .predicates import (
    last_assistant_message_is_complete_with_approval_responses,
    last_assistant_message_is_complete_with_tool_calls,
)
from .state import ChatFinishDetails
from .transport import ChatRequest, ChatResponse, ChatTransport
from .turn import Turn

__all__ = [
    "ApprovalDecision",
    "ChatController",
    "ChatFinishDetails",
    "ChatRequest",
    "ChatResponse",
    "ChatTransport",
    "Reconnect",
    "Retry",
    "Turn",
    "last_assistant_message_is_complete_with_approval_responses",
    "last_assistant_message_is_complete_with_tool_calls",
]
