"""The pure reducer: a snapshot and an event in, a snapshot out."""

from collections.abc import Callable, Sized
from typing import Any

from ..._util.text import excerpt
from ..model.errors import AiStreamError, ChatError
from ..model.events import (
    AbortEvent,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    MessageMetadataEvent,
    ResetStepEvent,
    StartEvent,
    StartStepEvent,
    UIStreamEvent,
    UnknownStreamEvent,
)
from ..model.json_values import copy_json, deep_merge, freeze
from ..model.parts import ToolState
from ..model.snapshot import ChatSnapshot, ChatStatus, assemble, with_head, with_progress
from ..model.streaming import Revision
from ..model.tolerance import tolerate
from . import part_rules
from .draft import PART_RULES, Draft, RuleTable
from .tool_rules import UnknownCallError

MergeMetadata = Callable[[Any, Any], Any]

_TURN_RULES = RuleTable()
"""`(snapshot, event, merge) -> snapshot`, for events that are about more than the parts."""

_STREAMING = ChatStatus.STREAMING
_find_rule = PART_RULES.get


def apply_event(
    snapshot: ChatSnapshot, event: UIStreamEvent, merge_metadata: MergeMetadata = deep_merge
) -> ChatSnapshot:
    """The snapshot that follows `event`. `snapshot` itself does not change.

    `merge_metadata(old, new)` joins the message's metadata with what an event adds.
    Raises `ChatProtocolError` for a result whose call is nowhere in the transcript.
    """
    rule = _find_rule(type(event))
    if rule is None:
        if type(event) not in _TURN_RULES:
            raise TypeError(f"expected stream events, got {type(event).__name__}")
        return _TURN_RULES[type(event)](snapshot, event, merge_metadata)  # type: ignore[no-any-return]
    if snapshot._progress.failure is not None:
        return snapshot  # As in the reference, the message ends at the server's error.
    edited = apply_rule(snapshot, rule, event)
    if edited._head.status is _STREAMING or edited is snapshot or type(event) is StartStepEvent:
        return edited
    return with_head(edited, status=_STREAMING, error=None)


def draft_of(snapshot: ChatSnapshot) -> Draft:
    """The snapshot's draft, to read."""
    draft: Draft = snapshot._draft or Draft(snapshot._reply, snapshot._progress.first_open)
    snapshot._draft = draft
    return draft


def apply_rule(
    snapshot: ChatSnapshot, rule: Callable[[Draft, Any], None], event: Any
) -> ChatSnapshot:
    """Run `rule` on the reply's draft, or on the latest other message that has the event's call."""
    draft, snapshot._draft = snapshot._draft, None
    if draft is None:
        draft = Draft(snapshot._reply, snapshot._progress.first_open)
    try:
        rule(draft, event)
    except UnknownCallError as error:
        snapshot._draft = draft
        return _edit_another_message(snapshot, rule, event, error)
    if draft.tip is snapshot._reply:
        snapshot._draft = draft
        return snapshot
    return assemble(snapshot._head, snapshot._progress, draft.tip, draft)


def _edit_another_message(
    snapshot: ChatSnapshot, rule: Callable[[Draft, Any], None], event: Any, error: Exception
) -> ChatSnapshot:
    snapshot_head, drafts = snapshot._head, draft_of(snapshot).others
    others = [*snapshot_head.history, *snapshot_head.later]
    for index in reversed(range(len(others))):
        draft = drafts.get(index)
        if draft is None or draft.tip.built is not others[index]:
            draft = drafts[index] = Draft(Revision.of(others[index]), 0)
        try:
            rule(draft, event)
        except UnknownCallError:
            continue
        tolerate(
            f"{event.type} is for a call in an earlier message",
            "Answer a call before the transcript moves on to another message.",
        )
        others[index], place = draft.tip.message(), len(snapshot_head.history)
        return with_head(snapshot, history=tuple(others[:place]), later=tuple(others[place:]))
    raise error


@_TURN_RULES.add
def _start(snapshot: ChatSnapshot, event: StartEvent, merge: MergeMetadata) -> ChatSnapshot:
    progress = snapshot._progress
    if not snapshot.is_streaming and (progress.done or progress.failure is None):
        snapshot = with_progress(submitted(snapshot), failure=None)
    if progress.finished or progress.done:
        snapshot = with_progress(snapshot, finished=False, done=False)
    return _describe(snapshot, event.message_id, event.message_metadata, merge)


@_TURN_RULES.add
def _metadata(
    snapshot: ChatSnapshot, event: MessageMetadataEvent, merge: MergeMetadata
) -> ChatSnapshot:
    return _describe(snapshot, None, event.message_metadata, merge)


@_TURN_RULES.add
def _finish(snapshot: ChatSnapshot, event: FinishEvent, merge: MergeMetadata) -> ChatSnapshot:
    snapshot = _describe(snapshot, None, event.message_metadata, merge)
    reason = event.finish_reason or snapshot.finish_reason
    return with_progress(with_head(snapshot, finish_reason=reason), finished=True)


@_TURN_RULES.add
def _abort(snapshot: ChatSnapshot, event: AbortEvent, merge: MergeMetadata) -> ChatSnapshot:
    return with_progress(with_head(snapshot, last_turn_aborted=True), finished=True)


@_TURN_RULES.add
def _error(snapshot: ChatSnapshot, event: ErrorEvent, merge: MergeMetadata) -> ChatSnapshot:
    if snapshot._progress.failure:
        return snapshot
    failure = AiStreamError(event.error_text)
    snapshot = with_progress(snapshot, failure=failure)
    return snapshot if snapshot._progress.awaits_close else ended(snapshot, failure)


@_TURN_RULES.add
def _done(snapshot: ChatSnapshot, event: DoneEvent, merge: MergeMetadata) -> ChatSnapshot:
    snapshot = with_progress(snapshot, done=True)
    progress = snapshot._progress
    if progress.awaits_close or (not progress.finished and unfinished_parts(snapshot)):
        return snapshot
    return ended(snapshot, progress.failure)


@_TURN_RULES.add
def _reset(snapshot: ChatSnapshot, event: ResetStepEvent, merge: MergeMetadata) -> ChatSnapshot:
    if snapshot._progress.failure:
        return snapshot
    reset = apply_rule(snapshot, part_rules.reset_step, event)
    # The draft has changed even if no part has, so it must move on to a new snapshot.
    closed = with_progress(reset, first_open=len(draft_of(reset).parts))
    return closed if reset is snapshot else with_head(closed, status=_STREAMING, error=None)


@_TURN_RULES.add
def _skip(snapshot: ChatSnapshot, event: UnknownStreamEvent, merge: MergeMetadata) -> ChatSnapshot:
    return snapshot


def _describe(
    snapshot: ChatSnapshot, message_id: str | None, metadata: Any, merge: MergeMetadata
) -> ChatSnapshot:
    """Give the reply its id and metadata."""
    if snapshot._progress.failure or (message_id is None and metadata is None):
        return snapshot
    head, metadata = snapshot._head, freeze(metadata)
    # Some servers send one id for every reply. Two messages must never share one.
    is_free = message_id and all(m.id != message_id for m in (*head.history, *head.later))

    def describe(draft: Draft, _: None) -> None:
        old = draft.metadata
        if not (isinstance(old, dict) and isinstance(metadata, dict)):
            if isinstance(old, (str, int, float)) and isinstance(metadata, Sized) and metadata:
                tolerate(
                    "metadata follows metadata that is not an object", "Always send an object."
                )
            if metadata is not None:
                draft.set_metadata(metadata)
        elif merge is deep_merge:
            draft.merge_metadata(metadata)
        else:
            draft.set_metadata(_merged(old, metadata, merge))
        if message_id and is_free:
            draft.set_id(message_id)

    return apply_rule(snapshot, describe, None)


def _merged(old: Any, new: Any, merge: MergeMetadata) -> Any:
    try:
        return freeze(merge(copy_json(old), copy_json(new)))
    except Exception as error:
        detail = excerpt(str(error), 200)
        raise ChatError(f"merge_metadata raised {type(error).__name__}: {detail}") from error


def submitted(snapshot: ChatSnapshot) -> ChatSnapshot:
    """`snapshot` in a turn, with no trace of how the last response ended."""
    status = snapshot.status if snapshot.is_streaming else ChatStatus.SUBMITTED
    return with_head(
        snapshot, status=status, error=None, finish_reason=None, last_turn_aborted=False
    )


def ended(snapshot: ChatSnapshot, error: ChatError | None) -> ChatSnapshot:
    snapshot._draft = None  # Only a cache: it is built again if another event comes.
    return with_head(snapshot, status=ChatStatus.ERROR if error else ChatStatus.READY, error=error)


def stopped(snapshot: ChatSnapshot) -> ChatSnapshot:
    # The server's error may have come, with its close still awaited.
    return ended(with_head(snapshot, last_turn_aborted=True), snapshot._progress.failure)


def unfinished_parts(snapshot: ChatSnapshot) -> list[str]:
    """Name the text, reasoning and tool input that this response opened and did not close."""
    draft = draft_of(snapshot)
    names = [
        f'{draft.parts[i].type} "{id}"' for ids in draft.open.values() for id, i in ids.items()
    ]
    return names + [
        f'the input of tool call "{id}"'
        for id, indexes in draft.calls.items()
        if indexes
        and indexes[-1] >= snapshot._progress.first_open
        and draft.parts[indexes[-1]].state is ToolState.INPUT_STREAMING
    ]
