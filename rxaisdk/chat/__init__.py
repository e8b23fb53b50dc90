"""The controller, and the interface of the transports that it talks through."""

from .calls import (
    last_assistant_message_is_complete_with_approval_responses,
    last_assistant_message_is_complete_with_tool_calls,
)
from .controller import ChatController
from .transport import ChatRequest, ChatResponse, ChatTransport
from .values import ApprovalDecision, ChatFinishDetails, Reconnect

__all__ = [
    "ApprovalDecision",
    "ChatController",
    "ChatFinishDetails",
    "ChatRequest",
    "ChatResponse",
    "ChatTransport",
    "Reconnect",
    "last_assistant_message_is_complete_with_approval_responses",
    "last_assistant_message_is_complete_with_tool_calls",
]
