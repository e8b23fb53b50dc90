"""The life of a tool call: what each of its chunks does to the message."""

from typing import Any

from ..._util.text import excerpt, well_formed
from ..model.errors import ChatProtocolError
from ..model.events import (
    ToolApprovalRequestEvent,
    ToolApprovalResponseEvent,
    ToolCallEvent,
    ToolInputAvailableEvent,
    ToolInputDeltaEvent,
    ToolInputErrorEvent,
    ToolInputStartEvent,
    ToolOutputAvailableEvent,
    ToolOutputDeniedEvent,
    ToolOutputErrorEvent,
)
from ..model.json_values import freeze
from ..model.parts import ToolApproval, ToolState, ToolUIPart
from ..model.streaming import finalized, streaming
from ..model.tolerance import tolerate
from ..model.value import NO_EXTRA, build, fast_evolve
from .draft import PART_RULES, Draft

_InputEvent = ToolInputStartEvent | ToolInputAvailableEvent | ToolInputErrorEvent
_STREAMING = ToolState.INPUT_STREAMING
_RESULTS = (ToolState.OUTPUT_AVAILABLE, ToolState.OUTPUT_ERROR)
_CLEARED = dict.fromkeys(["output", "error_text", "preliminary", "raw_input", "input_encoding"])


class UnknownCallError(ChatProtocolError):
    """The chunk is about a call that this message does not have."""

    def __init__(self, message: str) -> None:
        super().__init__(message, fix="Send the call first, with the same id.")


def _unknown(event: Any, what: str, id: str) -> UnknownCallError:
    return UnknownCallError(f'{event.type} for {what} "{excerpt(id, 40)}", which is not known')


def find_call(draft: Draft, event: Any) -> int:
    index = draft.latest_call(event.tool_call_id)
    if index is None:
        raise _unknown(event, "tool call", event.tool_call_id)
    return index


def find_approval(draft: Draft, event: ToolApprovalResponseEvent) -> int:
    index = draft.latest_approval(event.approval_id)
    if index is None:
        raise _unknown(event, "approval", event.approval_id)
    return index


def moved(call: ToolUIPart, state: ToolState, fields: dict[str, Any]) -> ToolUIPart:
    """`call` in another state, without what belonged to the old one. The input stays."""
    if "input" not in fields and "input" not in call.__dict__:
        fields["input"] = freeze(call.input)
    return finalized(call, "raw_input", {**_CLEARED, "state": state, **fields})


def _moved_by(
    event: ToolCallEvent, call: ToolUIPart, state: ToolState, fields: dict[str, Any]
) -> ToolUIPart:
    if event.provider_executed is not None:
        fields["provider_executed"] = event.provider_executed
    if event.tool_metadata is not None:
        fields["tool_metadata"] = event.tool_metadata
    if event.provider_metadata is not None:
        side = "result" if state in _RESULTS else "call"
        fields[f"{side}_provider_metadata"] = event.provider_metadata
    return moved(call, state, fields)


def _put_input(draft: Draft, event: _InputEvent, state: ToolState, **fields: Any) -> None:
    """Update the call in the current step, or add it. An id from an earlier step is a new call."""
    index = draft.latest_call(event.tool_call_id)
    if index is not None and index < draft.step_start:
        index = None
    if index is None:
        identity = {"tool_call_id": event.tool_call_id, "dynamic": bool(event.dynamic)}
        call = build(ToolUIPart, identity)
    else:
        call = draft.parts[index]
    if event.title is not None and state is not ToolState.OUTPUT_ERROR:
        fields["title"] = event.title
    if fields["input"] is None and state is not _STREAMING:
        fields["extra"] = freeze({**call.extra, "input": None})
    fields["tool_name"] = event.tool_name
    call = _moved_by(event, call, state, fields)
    if index is None:
        draft.append(call)
    else:
        draft.put(index, call)


@PART_RULES.add
def start_input(draft: Draft, event: ToolInputStartEvent) -> None:
    _put_input(draft, event, _STREAMING, input=None, input_encoding=event.input_encoding)
    draft.started_inputs.add(event.tool_call_id)


@PART_RULES.add
def extend_input(draft: Draft, event: ToolInputDeltaEvent) -> None:
    index = find_call(draft, event)
    call = draft.parts[index]
    if event.tool_call_id not in draft.started_inputs:
        tolerate(
            f'tool-input-delta for "{excerpt(event.tool_call_id, 40)}", which was not started',
            "Send tool-input-start with the same toolCallId first.",
        )
    if call.state is not _STREAMING:
        return  # The input is complete, and may be signed already.
    if index not in draft.pieces or index < draft.step_start:
        call = streaming(call, "raw_input", errors="surrogatepass", without="input")
        if index < draft.step_start:
            # As in the reference, a call that streams on into another step shows again there.
            call = fast_evolve(call, provider_executed=None, call_provider_metadata=None)
            index = draft.append(call)
        else:
            draft.put(index, call)
    pieces = draft.pieces[index]
    pieces.append(event.input_text_delta)
    draft.record(index, call, len(pieces))


@PART_RULES.add
def complete_input(draft: Draft, event: ToolInputAvailableEvent) -> None:
    _put_input(draft, event, ToolState.INPUT_AVAILABLE, input=event._field("input"))


@PART_RULES.add
def reject_input(draft: Draft, event: ToolInputErrorEvent) -> None:
    error_text = well_formed(event.error_text)
    state = ToolState.OUTPUT_ERROR
    _put_input(draft, event, state, input=event._field("input"), error_text=error_text)


@PART_RULES.add
def request_approval(draft: Draft, event: ToolApprovalRequestEvent) -> None:
    index = find_call(draft, event)
    approval = ToolApproval(
        event.approval_id,
        request_reason=event.reason,
        is_automatic=event.is_automatic or None,
        signature=event.signature,
        descriptor=event.approval_descriptor,
        input_schema_input=event.input_schema_input,
        extra={"inputSchemaInput": None} if "inputSchemaInput" in event.extra else NO_EXTRA,
    )
    call = fast_evolve(draft.parts[index], state=ToolState.APPROVAL_REQUESTED, approval=approval)
    draft.put(index, call)


@PART_RULES.add
def answer_approval(draft: Draft, event: ToolApprovalResponseEvent) -> None:
    index = find_approval(draft, event)
    call = draft.parts[index]
    reason = call.approval.reason if event.reason is None else event.reason
    fields: dict[str, Any] = {
        "approval": fast_evolve(call.approval, approved=event.approved, reason=reason)
    }
    if event.provider_executed is not None:
        fields["provider_executed"] = event.provider_executed
    if event.provider_metadata is not None:
        fields["call_provider_metadata"] = event.provider_metadata
    draft.put(index, fast_evolve(call, state=ToolState.APPROVAL_RESPONDED, **fields))


@PART_RULES.add
def put_output(draft: Draft, event: ToolOutputAvailableEvent) -> None:
    index = find_call(draft, event)
    fields = {"output": event.output, "preliminary": event.preliminary}
    draft.put(index, _moved_by(event, draft.parts[index], ToolState.OUTPUT_AVAILABLE, fields))


@PART_RULES.add
def put_error(draft: Draft, event: ToolOutputErrorEvent) -> None:
    index = find_call(draft, event)
    call = draft.parts[index]
    fields = {
        "error_text": well_formed(event.error_text),
        "raw_input": None if call.dynamic else call.raw_input,
    }
    draft.put(index, _moved_by(event, call, ToolState.OUTPUT_ERROR, fields))


@PART_RULES.add
def deny_output(draft: Draft, event: ToolOutputDeniedEvent) -> None:
    index = find_call(draft, event)
    draft.put(index, fast_evolve(draft.parts[index], state=ToolState.OUTPUT_DENIED))
