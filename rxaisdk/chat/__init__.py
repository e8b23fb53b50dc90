"""The controller, and the interface of the transports that it talks through."""

from .backoff import Reconnect, Retry
from .controller import ChatController
from .details import ApprovalDecision, ChatFinishDetails
from .predicates import (
    last_assistant_message_is_complete_with_approval_responses,
    last_assistant_message_is_complete_with_tool_calls,
)
from .request import ChatRequest
from .response import ChatResponse
from .transport import ChatTransport, TransportWrapper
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
    "TransportWrapper",
    "Turn",
    "last_assistant_message_is_complete_with_approval_responses",
    "last_assistant_message_is_complete_with_tool_calls",
]
