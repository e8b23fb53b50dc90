"""The controller, and the interface of the transports that it talks through."""

from .backoff import Reconnect, Retry
from .controller import ChatController
from .predicates import (
    last_assistant_message_is_complete_with_approval_responses,
    last_assistant_message_is_complete_with_tool_calls,
)
from .state.chat_state import ChatFinishDetails
from .state.inputs import ApprovalDecision
from .transport import ChatRequest, ChatResponse, ChatTransport
from .turn.handle import Turn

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
