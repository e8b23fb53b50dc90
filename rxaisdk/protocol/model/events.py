"""The events of a UI message stream: one class for each kind of chunk."""

import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, get_args

import attrs

from .codec import KEEPS_NULL, OFF_WIRE, ProviderMetadata, WireValue
from .parts import Citation, NamedData, RunningToolResult, UIPart
from .value import copied_on_read, value

FinishReason = Literal[
    "stop", "length", "content-filter", "tool-calls", "error", "interrupted", "other"
]


@attrs.frozen(kw_only=True)
class ResponseInfo:
    """What an operator may need to know about the response that an event came in."""

    is_resume: bool = False
    """Whether it is a resumed stream, which may begin in the middle of a word."""
    asked_at: float | None = None
    """When its request went out. A resume that continues a response has that one's time."""
    clock: Callable[[], float] = attrs.field(default=time.monotonic, eq=False, repr=False)
    """The clock that `asked_at` was read from, in seconds."""


@value
class EventBase(WireValue):
    """What all events have."""

    response: ResponseInfo | None = attrs.field(
        default=None, kw_only=True, eq=False, metadata=OFF_WIRE
    )
    """The response that it came in, if that is known. It is not compared, stored or sent."""


@value
class StartEvent(EventBase):
    """A response begins. It may name the message."""

    type: ClassVar[str] = "start"
    message_id: str | None = None
    message_metadata: Any = None


@value
class MessageMetadataEvent(EventBase):
    """More metadata, to merge into the message's."""

    type: ClassVar[str] = "message-metadata"
    message_metadata: Any


@value
class FinishEvent(EventBase):
    """The response is complete."""

    type: ClassVar[str] = "finish"
    finish_reason: FinishReason | None = None
    message_metadata: Any = None


@value
class AbortEvent(EventBase):
    """The server has stopped the response."""

    type: ClassVar[str] = "abort"
    reason: str | None = None


class _WithErrorText(EventBase):
    _aliases: ClassVar[Mapping[str, tuple[str, ...]]] = {"errorText": ("error", "error_text")}


@value
class ErrorEvent(_WithErrorText):
    """The server reports a failure. The message ends here."""

    type: ClassVar[str] = "error"
    error_text: str


@value
class DoneEvent(EventBase):
    """The `[DONE]` marker."""

    type: ClassVar[str] = "[DONE]"


@value
class StartStepEvent(EventBase):
    """A call to the model begins."""

    type: ClassVar[str] = "start-step"


@value
class FinishStepEvent(EventBase):
    """A call to the model has ended."""

    type: ClassVar[str] = "finish-step"
    running_tool_results: tuple[RunningToolResult, ...] | None = None
    late_tool_call_ids: tuple[str, ...] | None = None


@value
class ResetStepEvent(EventBase):
    """The server is trying the step again: its parts so far are dropped."""

    type: ClassVar[str] = "reset-step"


@value
class TextStartEvent(EventBase):
    """A text part opens, under `id`."""

    type: ClassVar[str] = "text-start"
    id: str
    provider_metadata: ProviderMetadata | None = None


@value
class TextDeltaEvent(EventBase):
    """More text for the part `id`."""

    type: ClassVar[str] = "text-delta"
    id: str
    delta: str
    provider_metadata: ProviderMetadata | None = None


@value
class TextEndEvent(EventBase):
    """The text part `id` is complete."""

    type: ClassVar[str] = "text-end"
    id: str
    citations: tuple[Citation, ...] | None = None
    provider_metadata: ProviderMetadata | None = None


@value
class ReasoningStartEvent(EventBase):
    """A reasoning part opens, under `id`."""

    type: ClassVar[str] = "reasoning-start"
    id: str
    provider_metadata: ProviderMetadata | None = None


@value
class ReasoningDeltaEvent(EventBase):
    """More reasoning for the part `id`."""

    type: ClassVar[str] = "reasoning-delta"
    id: str
    delta: str
    provider_metadata: ProviderMetadata | None = None


@value
class ReasoningEndEvent(EventBase):
    """The reasoning part `id` is complete."""

    type: ClassVar[str] = "reasoning-end"
    id: str
    provider_metadata: ProviderMetadata | None = None


@value
class ToolCallEvent(EventBase):
    """The fields that the chunks of a call's input and output share."""

    tool_call_id: str
    dynamic: bool | None = attrs.field(default=None, kw_only=True)
    provider_executed: bool | None = attrs.field(default=None, kw_only=True)
    provider_metadata: ProviderMetadata | None = attrs.field(default=None, kw_only=True)
    tool_metadata: dict[str, Any] | None = attrs.field(default=None, kw_only=True)


@value
class ToolInputStartEvent(ToolCallEvent):
    """A tool call opens, and its input will stream."""

    type: ClassVar[str] = "tool-input-start"
    tool_name: str
    title: str | None = None
    input_encoding: Literal["json", "text"] | None = None


@value
class ToolInputDeltaEvent(EventBase):
    """More of the text of a call's input."""

    type: ClassVar[str] = "tool-input-delta"
    tool_call_id: str
    input_text_delta: str


@value
class ToolInputAvailableEvent(ToolCallEvent):
    """A call's input is complete."""

    type: ClassVar[str] = "tool-input-available"
    tool_name: str
    input: Any
    title: str | None = None


@value
class ToolInputErrorEvent(ToolCallEvent, _WithErrorText):
    """The model's input for a call is not valid."""

    type: ClassVar[str] = "tool-input-error"
    tool_name: str
    input: Any
    error_text: str
    title: str | None = None


@value
class ToolApprovalRequestEvent(EventBase):
    """The server asks before it runs a call."""

    type: ClassVar[str] = "tool-approval-request"
    approval_id: str
    tool_call_id: str
    reason: str | None = None
    is_automatic: bool | None = None
    signature: str | None = None
    approval_descriptor: Any = None
    input_schema_input: Any = attrs.field(default=None, metadata=KEEPS_NULL)


@value
class ToolApprovalResponseEvent(EventBase):
    """The server reports the decision on an approval."""

    type: ClassVar[str] = "tool-approval-response"
    approval_id: str
    approved: bool
    reason: str | None = None
    provider_executed: bool | None = None
    provider_metadata: ProviderMetadata | None = None


@value
class ToolOutputAvailableEvent(ToolCallEvent):
    """A call's output. If it is `preliminary`, another follows."""

    type: ClassVar[str] = "tool-output-available"
    output: Any
    preliminary: bool | None = None


@value
class ToolOutputErrorEvent(ToolCallEvent, _WithErrorText):
    """A call has failed."""

    type: ClassVar[str] = "tool-output-error"
    error_text: str


@value
class ToolOutputDeniedEvent(EventBase):
    """A call was not run, since its approval was denied."""

    type: ClassVar[str] = "tool-output-denied"
    tool_call_id: str


@value
class DataEvent(NamedData, EventBase):
    """A `data-<name>` chunk. A transient one never reaches the message."""

    name: str = attrs.field(metadata=OFF_WIRE)
    data: Any
    id: str | None = None
    transient: bool | None = None


@value
class AppendPartEvent(EventBase):
    """A chunk that is a complete part: a source, a file, custom content or a steering message."""

    part: UIPart

    @property
    def type(self) -> str:
        """Its `type` on the wire."""
        return self.part.type

    def _wire(self) -> dict[str, Any]:
        return self.part._wire()


@value
class UnknownStreamEvent(EventBase):
    """A chunk type that this version does not know. Its keys are in `extra`."""

    type: str


copied_on_read(ToolInputAvailableEvent, "input")
copied_on_read(ToolInputErrorEvent, "input")
copied_on_read(ToolApprovalRequestEvent, "approval_descriptor", "input_schema_input")

UIStreamEvent = (
    StartEvent
    | MessageMetadataEvent
    | FinishEvent
    | AbortEvent
    | ErrorEvent
    | DoneEvent
    | StartStepEvent
    | FinishStepEvent
    | ResetStepEvent
    | TextStartEvent
    | TextDeltaEvent
    | TextEndEvent
    | ReasoningStartEvent
    | ReasoningDeltaEvent
    | ReasoningEndEvent
    | ToolInputStartEvent
    | ToolInputDeltaEvent
    | ToolInputAvailableEvent
    | ToolInputErrorEvent
    | ToolApprovalRequestEvent
    | ToolApprovalResponseEvent
    | ToolOutputAvailableEvent
    | ToolOutputErrorEvent
    | ToolOutputDeniedEvent
    | DataEvent
    | AppendPartEvent
    | UnknownStreamEvent
)
"""Any event."""


EVENT_TYPES = frozenset(get_args(UIStreamEvent))
