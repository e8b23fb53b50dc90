"""The pure reducer: a snapshot and an event in, a snapshot out."""

from collections.abc import Callable, Sized
from typing import Any

from ..model import events
from ..model.errors import (
    DISCONNECTS,
    AiStreamError,
    ChatError,
    ChatProtocolError,
    TruncatedStreamError,
)
from ..model.events import UIStreamEvent
from ..model.json_text import deep_merge, same_json
from ..model.parts import ToolState
from ..model.snapshot import (
    ChatSnapshot,
    ChatStatus,
    Progress,
    assemble,
    with_frame,
    with_progress,
)
from ..model.text import excerpt
from ..model.tolerance import tolerate
from ..model.value import new
from . import part_rules, tool_rules
from .draft import Draft, Revision
from .tool_rules import UnknownCallError

MergeMetadata = Callable[[Any, Any], Any]
Rule = Callable[[Draft, Any], None]

_PART_RULES: dict[type, Rule] = {
    events.TextStartEvent: part_rules.start_text,
    events.TextDeltaEvent: part_rules.extend_text,
    events.TextEndEvent: part_rules.end_text,
    events.ReasoningStartEvent: part_rules.start_text,
    events.ReasoningDeltaEvent: part_rules.extend_text,
    events.ReasoningEndEvent: part_rules.end_text,
    events.DataEvent: part_rules.put_data,
    events.AppendPartEvent: part_rules.append_part,
    events.StartStepEvent: part_rules.start_step,
    events.FinishStepEvent: part_rules.finish_step,
    events.ResetStepEvent: part_rules.reset_step,
    events.ToolInputStartEvent: tool_rules.start_input,
    events.ToolInputDeltaEvent: tool_rules.extend_input,
    events.ToolInputAvailableEvent: tool_rules.complete_input,
    events.ToolInputErrorEvent: tool_rules.reject_input,
    events.ToolApprovalRequestEvent: tool_rules.request_approval,
    events.ToolApprovalResponseEvent: tool_rules.answer_approval,
    events.ToolOutputAvailableEvent: tool_rules.put_output,
    events.ToolOutputErrorEvent: tool_rules.put_error,
    events.ToolOutputDeniedEvent: tool_rules.deny_output,
}
_STREAMING = ChatStatus.STREAMING


def apply_event(
    snapshot: ChatSnapshot, event: UIStreamEvent, merge_metadata: MergeMetadata = deep_merge
) -> ChatSnapshot:
    """The snapshot that follows `event`. `snapshot` itself does not change.

    Raises `ChatProtocolError` for a result whose call is nowhere in the transcript.
    """
    rule = _PART_RULES.get(type(event))
    if rule is None:
        return _apply_to_turn(snapshot, event, merge_metadata)
    if snapshot._progress.failure is not None:
        return snapshot  # As in the reference, the message ends at the server's error.
    edited = apply_rule(snapshot, rule, event)
    if rule is part_rules.reset_step:
        draft = edited._reply.draft or Draft(edited._reply, 0)
        edited = with_progress(edited, first_open=len(draft.parts))
    if edited._frame.status is _STREAMING or edited is snapshot or rule is part_rules.start_step:
        return edited
    return with_frame(edited, status=_STREAMING, error=None)


def apply_rule(snapshot: ChatSnapshot, rule: Rule, event: Any) -> ChatSnapshot:
    """Run `rule` on the reply's draft, and hand the draft to the revision that comes of it."""
    reply = snapshot._reply
    draft, reply.draft = reply.draft, None
    if draft is None:
        draft = Draft(reply, snapshot._progress.first_open)
    try:
        rule(draft, event)
    except UnknownCallError as error:
        reply.draft = draft
        return with_frame(snapshot, history=_edit_earlier_message(snapshot, rule, event, error))
    tip = draft.tip
    tip.draft = draft
    if tip is reply:
        return snapshot
    edited = new(ChatSnapshot)  # `assemble`, written out: this runs for every token.
    edited._frame, edited._progress = snapshot._frame, snapshot._progress
    edited._reply, edited._blank, edited._messages = tip, snapshot._blank, None
    return edited


def _edit_earlier_message(
    snapshot: ChatSnapshot, rule: Rule, event: Any, error: UnknownCallError
) -> tuple[Any, ...]:
    history = snapshot._frame.history
    for index in reversed(range(len(history))):
        draft = Draft(Revision.of(history[index]), 0)
        try:
            rule(draft, event)
        except UnknownCallError:
            continue
        tolerate(
            f"{event.type} is for a call in an earlier message",
            "Answer a call before the transcript moves on to another message.",
        )
        return (*history[:index], draft.tip.message(), *history[index + 1 :])
    raise error


def _apply_to_turn(
    snapshot: ChatSnapshot, event: UIStreamEvent, merge: MergeMetadata
) -> ChatSnapshot:
    match event:
        case events.StartEvent():
            return _describe(_start(snapshot), event.message_id, event.message_metadata, merge)
        case events.MessageMetadataEvent():
            return _describe(snapshot, None, event.message_metadata, merge)
        case events.FinishEvent():
            snapshot = _describe(snapshot, None, event.message_metadata, merge)
            reason = event.finish_reason or snapshot.finish_reason
            return with_progress(with_frame(snapshot, finish_reason=reason), finished=True)
        case events.AbortEvent():
            return with_progress(with_frame(snapshot, last_turn_aborted=True), finished=True)
        case events.ErrorEvent() if snapshot._progress.failure is None:
            snapshot = with_progress(snapshot, failure=AiStreamError(event.error_text))
        case events.DoneEvent():
            snapshot = with_progress(snapshot, done=True)
        case events.ErrorEvent() | events.UnknownStreamEvent():
            return snapshot
        case _:
            raise TypeError(f"expected a stream event, got {type(event).__name__}")
    if snapshot._progress.in_turn or (stream_error(snapshot) and not snapshot._progress.failure):
        return snapshot
    return ended(snapshot, snapshot._progress.failure)


def _start(snapshot: ChatSnapshot) -> ChatSnapshot:
    progress = snapshot._progress
    if not snapshot.is_streaming and (progress.done or progress.failure is None):
        snapshot = with_progress(submitted(snapshot), failure=None)
    return with_progress(snapshot, finished=False, done=False)


def _describe(
    snapshot: ChatSnapshot, message_id: str | None, metadata: Any, merge: MergeMetadata
) -> ChatSnapshot:
    """Give the reply its id and metadata."""
    if snapshot._progress.failure or (message_id is None and metadata is None):
        return snapshot

    def rule(draft: Draft, _: None) -> None:
        old = draft.head
        # Some servers send one id for every reply. Two messages must never share one.
        is_free = message_id and all(m.id != message_id for m in snapshot._frame.history)
        new_id = message_id if is_free else old.id
        merged = old.metadata if metadata is None else metadata
        if isinstance(old.metadata, dict) and isinstance(metadata, dict):
            merged = merge(old.metadata, metadata)
        elif (
            isinstance(old.metadata, (str, int, float)) and isinstance(metadata, Sized) and metadata
        ):
            tolerate("metadata follows metadata that is not an object", "Always send an object.")
        if new_id != old.id or not same_json(merged, old.metadata):
            draft.set_head(id=new_id, metadata=merged)

    return apply_rule(snapshot, rule, None)


def submitted(snapshot: ChatSnapshot, status: ChatStatus = ChatStatus.SUBMITTED) -> ChatSnapshot:
    """`snapshot` with no trace of how the last response ended."""
    return with_frame(
        snapshot, status=status, error=None, finish_reason=None, last_turn_aborted=False
    )


def expecting_response(snapshot: ChatSnapshot, *, in_turn: bool = False) -> ChatSnapshot:
    """`snapshot`, ready for the first event of a new response."""
    progress = Progress(first_open=len(snapshot._reply.message().parts), in_turn=in_turn)
    snapshot._reply.draft = None  # It still counts the last response's parts as open.
    return assemble(snapshot._frame, progress, snapshot._reply, snapshot._blank)


def ended(snapshot: ChatSnapshot, error: ChatError | None) -> ChatSnapshot:
    snapshot._reply.draft = None  # Only a cache: it is built again if another event comes.
    return with_frame(snapshot, status=ChatStatus.ERROR if error else ChatStatus.READY, error=error)


def unfinished_parts(snapshot: ChatSnapshot) -> list[str]:
    """Name the text, reasoning and tool input that this response opened and did not close."""
    progress = snapshot._progress
    draft = Draft(snapshot._reply, progress.first_open)
    names = [
        f'{draft.parts[i].type} "{id}"' for ids in draft.open.values() for id, i in ids.items()
    ]
    return names + [
        f'the input of tool call "{id}"'
        for id, indexes in draft.calls.items()
        if indexes[-1] >= progress.first_open
        and draft.parts[indexes[-1]].state is ToolState.INPUT_STREAMING
    ]


def stream_error(snapshot: ChatSnapshot, cause: ChatError | None = None) -> ChatError | None:
    """The end-of-stream rule: the error of a response that ends here, or None if it is clean.

    `cause` is what ended it, if it did not simply close.
    """
    progress = snapshot._progress
    if progress.failure:
        return progress.failure
    if cause and not isinstance(cause, DISCONNECTS):
        return cause
    if progress.finished or (progress.done and not unfinished_parts(snapshot)):
        return None
    if cause:
        return cause
    fix = 'End each part, then send {"type": "finish"}.'
    if progress.done:
        still_open = excerpt(unfinished_parts(snapshot)[0])
        return ChatProtocolError(f"[DONE] came with no `finish`, and {still_open} open", fix=fix)
    return TruncatedStreamError("the stream ended early, with no `finish` or [DONE]", fix=fix)
