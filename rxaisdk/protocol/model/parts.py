"""The parts that a message is made of."""

import base64
import os
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, ClassVar, Literal, Self, TypeVar
from urllib.parse import unquote_to_bytes

import attrs

from ..._util.text import well_formed
from .codec import KEEPS_NULL, OFF_WIRE, FieldError, ProviderMetadata, WireValue, converter, reader
from .json_text import loads_partial
from .json_values import copy_json, freeze
from .media_types import guess_media_type
from .user_types import exactly, structure
from .value import copied_on_read, fast_evolve, value

T = TypeVar("T")


@value
class CitationSource(WireValue):
    """The web page or document that a citation points to."""

    type: Literal["source"]
    source_type: Literal["url", "document"]
    id: str
    url: str | None = None
    title: str | None = None
    media_type: str | None = None
    filename: str | None = None
    provider_metadata: ProviderMetadata | None = None


@value
class Citation(WireValue):
    """A source for a span of a text part. The indexes count UTF-16 units."""

    source: CitationSource
    start_index: int | None = None
    end_index: int | None = None
    cited_text: str | None = None


class _OpenOnStream(WireValue):
    """A part that deltas are addressed to, by an id that is not in its wire form."""

    _stream_id: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_stream_id": self._stream_id}


@value
class TextUIPart(_OpenOnStream):
    """Text, usually Markdown."""

    type: ClassVar[str] = "text"
    text: str
    state: Literal["streaming", "done"] | None = None
    citations: tuple[Citation, ...] | None = None
    provider_metadata: ProviderMetadata | None = None


@value
class ReasoningUIPart(_OpenOnStream):
    """The model's thinking. Providers sign it in `provider_metadata`, even when it is empty."""

    type: ClassVar[str] = "reasoning"
    text: str
    state: Literal["streaming", "done"] | None = None
    id: str | None = None
    provider_metadata: ProviderMetadata | None = None


class ToolState(StrEnum):
    """The state of a tool call, from its streaming input to its result."""

    INPUT_STREAMING = "input-streaming"
    INPUT_AVAILABLE = "input-available"
    APPROVAL_REQUESTED = "approval-requested"
    APPROVAL_RESPONDED = "approval-responded"
    OUTPUT_AVAILABLE = "output-available"
    OUTPUT_ERROR = "output-error"
    OUTPUT_DENIED = "output-denied"


@value
class ToolApproval(WireValue):
    """The server's question whether a call may run, and the decision once there is one."""

    id: str
    approved: bool | None = None
    reason: str | None = None
    request_reason: str | None = None
    is_automatic: bool | None = None
    signature: str | None = None
    descriptor: Any = attrs.field(default=None, metadata=KEEPS_NULL)
    input_schema_input: Any = attrs.field(default=None, metadata=KEEPS_NULL)


@value
class ToolUIPart(WireValue):
    """One call of a static or dynamic tool, from its first input to its result."""

    tool_call_id: str
    tool_name: str
    state: ToolState = attrs.field(converter=ToolState)
    input: Any = attrs.field(default=None, metadata=KEEPS_NULL)
    """A fresh copy on each read. While it streams, the JSON so far."""
    output: Any = None
    error_text: str | None = None
    preliminary: bool | None = None
    approval: ToolApproval | None = None
    dynamic: bool = attrs.field(default=False, metadata=OFF_WIRE)
    title: str | None = None
    provider_executed: bool | None = None
    raw_input: Any = None
    """The text of the input, while it streams."""
    input_encoding: Literal["json", "text"] | None = None
    tool_metadata: dict[str, Any] | None = None
    call_provider_metadata: ProviderMetadata | None = None
    result_provider_metadata: ProviderMetadata | None = None

    def input_as(self, cls: type[T]) -> T | None:
        """The input as `cls`, or None until it is complete."""
        if self.state is ToolState.INPUT_STREAMING:
            return None
        return structure(self.input, cls, f"The input of {self.tool_name!r}")

    def output_as(self, cls: type[T]) -> T | None:
        """The output as `cls`, or None unless there is one. A preliminary output counts."""
        if self.state is not ToolState.OUTPUT_AVAILABLE:
            return None
        return structure(copy_json(self.output), cls, f"The output of {self.tool_name!r}")

    def _input_so_far(self) -> Any:
        text = self.raw_input if "_buffer" in self.__dict__ else None
        return text if text is None or self.input_encoding == "text" else loads_partial(text)

    def _wire(self) -> dict[str, Any]:
        wire = super()._wire()
        if not self.dynamic:
            del wire["toolName"]
            if "toolName" in self.extra:
                wire["toolName"] = self.extra["toolName"]
        if self.state == ToolState.OUTPUT_AVAILABLE:
            wire["output"] = self.output
        return wire

    @property
    def type(self) -> str:
        """Its `type` on the wire."""
        return "dynamic-tool" if self.dynamic else f"tool-{self.tool_name}"


@value
class FileUIPart(WireValue):
    """A file, by URL or inline as a data URL."""

    url: str
    media_type: str
    filename: str | None = None
    is_reasoning: bool = attrs.field(default=False, metadata=OFF_WIRE)
    provider_reference: dict[str, Any] | None = None
    provider_metadata: ProviderMetadata | None = None

    @classmethod
    def from_bytes(
        cls, content: bytes, media_type: str | None = None, *, filename: str | None = None
    ) -> Self:
        """An attachment. Without `media_type`, the type is guessed from `filename`."""
        media_type = media_type or guess_media_type(filename or "")
        url = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
        return cls(url, media_type, filename)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """An attachment read from disk. Only the file's name is sent, not its folder."""
        with open(path, "rb") as file:
            return cls.from_bytes(file.read(), media_type, filename=os.path.basename(path))

    def read_bytes(self) -> bytes:
        """The content of a data URL. Any other URL raises `ValueError`: nothing is fetched."""
        head, comma, content = self.url.partition(",")
        if not (comma and head[:5].lower() == "data:"):
            raise ValueError("the file is not inline: its `url` is not a data URL")
        data = unquote_to_bytes(well_formed(content))
        if not head.rstrip().lower().endswith(";base64"):
            return data
        # As in a browser, white space is ignored and the padding is optional.
        data = b"".join(data.split())
        try:
            return base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
        except ValueError as error:
            raise ValueError(f"the file's data URL is not valid base64: {error}") from None

    @property
    def type(self) -> str:
        """Its `type` on the wire."""
        return "reasoning-file" if self.is_reasoning else "file"


@value
class SourceUrlUIPart(WireValue):
    """A web page that the reply draws on."""

    type: ClassVar[str] = "source-url"
    source_id: str
    url: str
    title: str | None = None
    provider_metadata: ProviderMetadata | None = None


@value
class SourceDocumentUIPart(WireValue):
    """A document that the reply draws on."""

    type: ClassVar[str] = "source-document"
    source_id: str
    media_type: str
    title: str
    filename: str | None = None
    provider_metadata: ProviderMetadata | None = None


class NamedData(WireValue):
    """What data parts and data events share: their `type` spells their name."""

    name: str
    data: Any

    def data_as(self, cls: type[T]) -> T:
        """The data as `cls`."""
        return structure(copy_json(self.data), cls, f"The data of {self.name!r}")

    @property
    def type(self) -> str:
        """Its `type` on the wire."""
        return f"data-{self.name}"


@value
class DataUIPart(NamedData):
    """The app's own data. A later chunk with the same name and id replaces it."""

    name: str = attrs.field(metadata=OFF_WIRE)
    data: Any
    id: str | None = None


@value
class RunningToolOutput(WireValue):
    type: Literal["text"]
    value: str


@value
class RunningToolResult(WireValue):
    """The server's notice that a call is still running, and what the model was told meanwhile."""

    type: Literal["tool-result"]
    tool_call_id: str
    tool_name: str
    output: RunningToolOutput
    provider_options: ProviderMetadata | None = None


@value
class StepStartUIPart(WireValue):
    """The boundary before each call to the model."""

    type: ClassVar[str] = "step-start"
    running_tool_results: tuple[RunningToolResult, ...] | None = None
    late_tool_call_ids: tuple[str, ...] | None = None


@value
class CustomUIPart(WireValue):
    """Content of a provider's own, which it needs back in the next request."""

    type: ClassVar[str] = "custom"
    kind: str
    provider_metadata: ProviderMetadata | None = None


def _as_tuple(parts: Iterable[TextUIPart | FileUIPart]) -> tuple[TextUIPart | FileUIPart, ...]:
    return tuple(parts)


@value
class SteeringMessageUIPart(WireValue):
    """A user message that the server accepted while it was writing the reply."""

    type: ClassVar[str] = "steering-message"
    id: str
    parts: tuple[TextUIPart | FileUIPart, ...] = attrs.field(converter=_as_tuple)


@value
class UnknownUIPart(WireValue):
    """A stored part that this version does not know. Its keys are in `extra`."""

    type: str


UIPart = (
    TextUIPart
    | ReasoningUIPart
    | ToolUIPart
    | FileUIPart
    | SourceUrlUIPart
    | SourceDocumentUIPart
    | DataUIPart
    | StepStartUIPart
    | CustomUIPart
    | SteeringMessageUIPart
    | UnknownUIPart
)

copied_on_read(ToolUIPart, "input", otherwise=ToolUIPart._input_so_far)
copied_on_read(ToolApproval, "descriptor", "input_schema_input")

_BY_TYPE: dict[str, type[UIPart]] = {
    "text": TextUIPart,
    "reasoning": ReasoningUIPart,
    "file": FileUIPart,
    "source-url": SourceUrlUIPart,
    "source-document": SourceDocumentUIPart,
    "step-start": StepStartUIPart,
    "custom": CustomUIPart,
    "steering-message": SteeringMessageUIPart,
}
_TOOL_STATES = tuple(ToolState)


def read_part(kind: str, data: dict[str, Any]) -> UIPart:
    """Read a part of type `kind` from its other keys."""
    if kind in ("text", "reasoning") and type(data.get("text")) is str:
        # After a stop, a JavaScript app can store text that ends in half a surrogate pair.
        data["text"] = well_formed(data["text"])
    if cls := _BY_TYPE.get(kind):
        return reader(cls)(data)
    if kind == "reasoning-file":
        return fast_evolve(reader(FileUIPart)(data), is_reasoning=True)
    if kind.startswith("data-"):
        return fast_evolve(reader(DataUIPart)(data), name=kind.removeprefix("data-"))
    if data.get("state") in _TOOL_STATES:
        if kind == "dynamic-tool":
            return fast_evolve(reader(ToolUIPart)(data), dynamic=True)
        if kind.startswith("tool-"):
            call = reader(ToolUIPart)(data | {"toolName": kind.removeprefix("tool-")})
            if "toolName" in data:
                return fast_evolve(call, extra=freeze({**call.extra, "toolName": data["toolName"]}))
            return call
    return UnknownUIPart(kind, extra=data)


def _structure_part(data: Any, allowed: Any) -> UIPart:
    kind = exactly(data, dict).pop("type", None)
    if type(kind) is not str:
        raise FieldError(((".type", "missing, or not a string"),))
    part = read_part(kind, data)
    if allowed is not UIPart and not isinstance(part, (TextUIPart, FileUIPart)):
        raise FieldError(((".type", "expected text or file"),))
    return part


converter.register_structure_hook(ToolState, lambda state, _: ToolState(state))
converter.register_structure_hook_func(
    lambda cls: cls in (UIPart, TextUIPart | FileUIPart), _structure_part
)
