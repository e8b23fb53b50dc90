"""A request's body for a route of AI SDK 4, which would drop today's parts in silence."""

from collections.abc import Mapping
from typing import Any

from ..chat import ChatRequest
from ..chat.request import default_body
from ..protocol import (
    FileUIPart,
    ReasoningUIPart,
    SourceUrlUIPart,
    StepStartUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIMessage,
    UIPart,
)
from ..protocol.internal import annotations_of

Json = dict[str, Any]

_MADE_FROM_PARTS = ("reasoning", "toolInvocations", "experimental_attachments")


def v4_body(request: ChatRequest, own: Mapping[str, Any]) -> Json:
    """The default body, without the keys that AI SDK 4 does not know."""
    body = default_body(request, own)
    return {key: item for key, item in body.items() if key not in ("trigger", "messageId")}


def with_v4_messages(item: Any) -> Any:
    """`item` with each message in it, as a value or as today's JSON, in AI SDK 4's form."""
    if isinstance(item, UIMessage):
        return _message(item)
    if isinstance(item, Mapping):
        if item.keys() >= {"id", "role", "parts"} and "content" not in item:
            return _message(UIMessage.from_json(item))
        return {key: with_v4_messages(child) for key, child in item.items()}
    return [*map(with_v4_messages, item)] if isinstance(item, list | tuple) else item


def _message(message: UIMessage) -> Json:
    """It has `parts`, and also the fields that servers read before version 4.2."""
    parts: list[Json] = []
    calls: list[Json] = []
    attachments: list[Json] = []
    step, step_has_call = 0, False
    for part in message.parts:
        # A server begins a new message for the model at text after a call, and `step` must agree.
        if step_has_call and isinstance(part, TextUIPart | StepStartUIPart):
            step, step_has_call = step + 1, False
        if isinstance(part, ToolUIPart):
            calls.append(_invocation(part, step))
            parts.append({"type": "tool-invocation", "toolInvocation": calls[-1]})
            step_has_call = True
        elif isinstance(part, FileUIPart) and not _is_generated(part, message):
            name = {"name": part.filename} if part.filename else {}
            attachments.append({**name, "contentType": part.media_type, "url": part.url})
        elif converted := _part(part):
            parts.append(converted)
    optional = {
        "reasoning": "".join(part.get("reasoning", "") for part in parts),
        "toolInvocations": calls,
        "experimental_attachments": attachments,
        "annotations": annotations_of(message),
        "metadata": _own_metadata(message),
    }
    return {
        **{key: item for key, item in message.extra.items() if key not in _MADE_FROM_PARTS},
        "id": message.id,
        "role": message.role,
        "content": "".join(part.get("text", "") for part in parts),
        "parts": parts,
        **{key: item for key, item in optional.items() if item},
    }


def _own_metadata(message: UIMessage) -> Any:
    """The metadata, less what the translation of a response has put there."""
    metadata = message.metadata
    if message.role != "assistant" or not isinstance(metadata, Mapping):
        return metadata
    return {key: item for key, item in metadata.items() if key not in ("annotations", "usage")}


def _is_generated(file: FileUIPart, message: UIMessage) -> bool:
    """Only a file that the model made is a part. Any other is an attachment."""
    is_inline = file.url.startswith("data:") and ";base64," in file.url[:300]
    return is_inline and message.role == "assistant"


def _part(part: UIPart) -> Json | None:
    """None for a kind of part that AI SDK 4 does not have."""
    match part:
        case TextUIPart():
            return {"type": "text", "text": part.text}
        case StepStartUIPart():
            return {"type": "step-start"}
        case ReasoningUIPart():
            details = _details(part)
            return {"type": "reasoning", "reasoning": part.text, "details": details}
        case FileUIPart():
            return {"type": "file", "mimeType": part.media_type, "data": part.url.partition(",")[2]}
        case SourceUrlUIPart():
            source = {"sourceType": "url", "id": part.source_id, "url": part.url}
            optional = {"title": part.title, "providerMetadata": part.provider_metadata}
            return {"type": "source", "source": source | {k: v for k, v in optional.items() if v}}
    return None


def _details(reasoning: ReasoningUIPart) -> Any:
    if stored := reasoning.extra.get("details"):  # AI SDK 4 has stored this part.
        return stored
    by_provider: Mapping[str, Any] = reasoning.provider_metadata or {}
    signed = by_provider.get("anthropic") or {}
    if "redactedData" in signed:
        return [{"type": "redacted", "data": signed["redactedData"]}]
    signature = {"signature": signed["signature"]} if "signature" in signed else {}
    return [{"type": "text", "text": reasoning.text, **signature}]


def _invocation(call: ToolUIPart, step: int) -> Json:
    input = call.input
    invocation = {
        "state": "result",
        "step": step,
        "toolCallId": call.tool_call_id,
        "toolName": call.tool_name,
        "args": {} if input is None else input,
    }
    # AI SDK 4 has no failed or denied calls, so the model is told in the result.
    match call.state:
        case ToolState.OUTPUT_AVAILABLE:
            return invocation | {"result": call.output}
        case ToolState.OUTPUT_ERROR:
            return invocation | {"result": {"error": call.error_text}}
        case _ if call.state is ToolState.OUTPUT_DENIED or (
            call.approval and call.approval.approved is False
        ):
            reason = call.approval and call.approval.reason
            return invocation | {"result": {"error": reason or "The user denied the call."}}
    is_partial = call.state is ToolState.INPUT_STREAMING
    return invocation | {"state": "partial-call" if is_partial else "call"}
