"""The protocol: SSE framing, events, parts, messages and the reducer. No IO and no Rx."""

from .model.errors import AiStreamError
from .model.errors import ChatConnectionError
from .model.errors import ChatError
from .model.errors import ChatHttpError
from .model.errors import ChatLimitError
from .model.errors import ChatProtocolError
from .model.errors import ChatTimeoutError
from .model.errors import ChatValueError
from .model.events import AbortEvent
from .model.events import AppendPartEvent
from .model.events import DataEvent
from .model.events import DoneEvent
from .model.events import ErrorEvent
from .model.events import FinishEvent
from .model.events import FinishStepEvent
from .model.events import MessageMetadataEvent
from .model.events import ReasoningDeltaEvent
from .model.events import ReasoningEndEvent
from .model.events import ReasoningStartEvent
from .model.events import ResetStepEvent
from .model.events import ResponseInfo
from .model.events import StartEvent
from .model.events import StartStepEvent
from .model.events import TextDeltaEvent
from .model.events import TextEndEvent
from .model.events import TextStartEvent
from .model.events import ToolApprovalRequestEvent
from .model.events import ToolApprovalResponseEvent
from .model.events import ToolInputAvailableEvent
from .model.events import ToolInputDeltaEvent
from .model.events import ToolInputErrorEvent
from .model.events import ToolInputStartEvent
from .model.events import ToolOutputAvailableEvent
from .model.events import ToolOutputDeniedEvent
from .model.events import ToolOutputErrorEvent
from .model.events import UIStreamEvent
from .model.events import UnknownStreamEvent
from .model.limits import Limits
from .model.messages import UIMessage
from .model.parts import Citation
from .model.parts import CitationSource
from .model.parts import CustomUIPart
from .model.parts import DataUIPart
from .model.parts import FileUIPart
from .model.parts import ReasoningUIPart
from .model.parts import RunningToolResult
from .model.parts import SourceDocumentUIPart
from .model.parts import SourceUrlUIPart
from .model.parts import SteeringMessageUIPart
from .model.parts import StepStartUIPart
from .model.parts import TextUIPart
from .model.parts import ToolApproval
from .model.parts import ToolState
from .model.parts import ToolUIPart
from .model.parts import UIPart
from .model.parts import UnknownUIPart
from .model.snapshot import ChatSnapshot
from .model.snapshot import ChatStatus
from .model.snapshot import PendingApproval
from .reduce.apply import apply_event
from .response.read import read_message
from .wire.stored import dump_messages
from .wire.stored import load_messages

__all__ = [
    "AbortEvent",
    "AiStreamError",
    "AppendPartEvent",
    "ChatConnectionError",
    "ChatError",
    "ChatHttpError",
    "ChatLimitError",
    "ChatProtocolError",
    "ChatSnapshot",
    "ChatStatus",
    "ChatTimeoutError",
    "ChatValueError",
    "Citation",
    "CitationSource",
    "CustomUIPart",
    "DataEvent",
    "DataUIPart",
    "DoneEvent",
    "ErrorEvent",
    "FileUIPart",
    "FinishEvent",
    "FinishStepEvent",
    "Limits",
    "MessageMetadataEvent",
    "PendingApproval",
    "ReasoningDeltaEvent",
    "ReasoningEndEvent",
    "ReasoningStartEvent",
    "ReasoningUIPart",
    "ResetStepEvent",
    "ResponseInfo",
    "RunningToolResult",
    "SourceDocumentUIPart",
    "SourceUrlUIPart",
    "StartEvent",
    "StartStepEvent",
    "SteeringMessageUIPart",
    "StepStartUIPart",
    "TextDeltaEvent",
    "TextEndEvent",
    "TextStartEvent",
    "TextUIPart",
    "ToolApproval",
    "ToolApprovalRequestEvent",
    "ToolApprovalResponseEvent",
    "ToolInputAvailableEvent",
    "ToolInputDeltaEvent",
    "ToolInputErrorEvent",
    "ToolInputStartEvent",
    "ToolOutputAvailableEvent",
    "ToolOutputDeniedEvent",
    "ToolOutputErrorEvent",
    "ToolState",
    "ToolUIPart",
    "UIMessage",
    "UIPart",
    "UIStreamEvent",
    "UnknownStreamEvent",
    "UnknownUIPart",
    "apply_event",
    "dump_messages",
    "load_messages",
    "read_message",
]
