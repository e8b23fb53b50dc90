"""The parts of a snapshot that show, each with a key and a status."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import attrs

from ..protocol import (
    ChatSnapshot,
    CustomUIPart,
    ReasoningUIPart,
    StepStartUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIMessage,
    UIPart,
)
from ..protocol.internal import (
    exchange_start,
    first_open_part,
    is_asking,
    reply_place,
    saw_its_end,
    wrong_kind,
)


class PartStatus(StrEnum):
    """A part's status. No part is streaming or running while the chat is idle."""

    STREAMING = "streaming"
    """Text, or a call's input, is arriving."""
    RUNNING = "running"
    """A call waits for its result."""
    NEEDS_APPROVAL = "needs-approval"
    DONE = "done"
    DENIED = "denied"
    FAILED = "failed"
    """A call's result is an error, or the last turn failed before the part was complete."""
    STOPPED = "stopped"
    """The part is not complete, and nothing is working on it."""


@attrs.frozen
class PartView:
    """One part, as a UI shows it. A change to the message's other parts leaves it equal."""

    key: str
    """Unique to the part, and the same for as long as the part exists."""
    message: UIMessage = attrs.field(
        eq=lambda message: (message.id, message.role, message.metadata), hash=False, repr=False
    )
    part: UIPart
    status: PartStatus
    label: str
    """The status in a word or two for the user, such as "approved" or "needs approval"."""


class MessageState(NamedTuple):
    """What the statuses of a message's parts depend on, besides the parts."""

    is_current: bool = False
    """No user message has superseded its calls."""
    is_in_turn: bool = False
    first_open: int | None = None
    """The index of the first part that can still grow, if any can."""
    ending: PartStatus | None = None
    """How its turn ended, if that is known: done, stopped or failed."""


EARLIER = MessageState()
_WAITING_LABELS = {ToolState.INPUT_AVAILABLE: "called", ToolState.APPROVAL_RESPONDED: "approved"}


def current_states(snapshot: ChatSnapshot) -> dict[int, MessageState]:
    """By index, the states of the messages of the latest turn. All others are `EARLIER`."""
    messages, reply = snapshot.messages, reply_place(snapshot)
    ending = None
    if snapshot.error:
        ending = PartStatus.FAILED
    elif snapshot.last_turn_aborted:
        ending = PartStatus.STOPPED
    elif saw_its_end(snapshot) and not snapshot.is_streaming:
        ending = PartStatus.DONE
    state = MessageState(True, snapshot.is_streaming, None, ending)
    states = dict.fromkeys(range(exchange_start(messages), len(messages)), state)
    if reply < len(messages):
        first_open = first_open_part(snapshot) if snapshot.is_streaming else None
        states[reply] = state._replace(first_open=first_open)
    return states


def items(snapshot: ChatSnapshot) -> list[PartView]:
    """The visible parts, in order: all but step boundaries, custom parts and empty texts."""
    if type(snapshot) is not ChatSnapshot:
        raise wrong_kind(snapshot, "snapshots")
    states = current_states(snapshot)
    return [
        item
        for position in range(len(snapshot.messages))
        for item in message_items(snapshot, position, states.get(position, EARLIER))
    ]


def message_items(snapshot: ChatSnapshot, position: int, state: MessageState) -> Iterator[PartView]:
    message, key = snapshot.messages[position], message_key(snapshot, position)
    return filter(None, (part_view(message, key, n, state) for n in range(len(message.parts))))


def message_key(snapshot: ChatSnapshot, position: int) -> str:
    """What the keys of a message's parts start with.

    A reply is named after its question, because a server can change the reply's id at any `start`
    chunk. An edit keeps its message's id, so the number of the version is needed too.
    """
    messages = snapshot.messages
    named = position - (position > 0 and messages[position].role == "assistant")
    id = "" if messages[named].role == "assistant" else messages[named].id
    return f"{position}:{id}:{snapshot.version_index(named)}.{snapshot.version_index(position)}"


def text_of(part: UIPart) -> str | None:
    return part.text if isinstance(part, (TextUIPart, ReasoningUIPart)) else None


def part_view(message: UIMessage, prefix: str, index: int, state: MessageState) -> PartView | None:
    """The part at `index` of `message`, or None if it does not show. `prefix` starts its key."""
    part = message.parts[index]
    if isinstance(part, (StepStartUIPart, CustomUIPart)) or text_of(part) == "":
        return None
    # A step that starts again puts other parts at the same indexes.
    name = part.tool_call_id if isinstance(part, ToolUIPart) else part.type
    status = _status(part, index, state)
    return PartView(f"{prefix}:{index}:{name}", message, part, status, _label(part, status, state))


def label_in_turn(call: ToolUIPart) -> str:
    """The label that `call` has while its turn is under way."""
    state = MessageState(is_current=True, is_in_turn=True, first_open=0)
    return _label(call, _status(call, 0, state), state)


def is_incomplete(part: UIPart) -> bool:
    """Whether a response began `part` and has not completed it."""
    if isinstance(part, ToolUIPart):
        is_partial = part.state is ToolState.OUTPUT_AVAILABLE and bool(part.preliminary)
        return is_partial or part.state is ToolState.INPUT_STREAMING
    return isinstance(part, (TextUIPart, ReasoningUIPart)) and part.state == "streaming"


def _status(part: UIPart, index: int, state: MessageState) -> PartStatus:
    can_grow = state.first_open is not None and index >= state.first_open
    cut = PartStatus.FAILED if state.ending is PartStatus.FAILED else PartStatus.STOPPED
    if not isinstance(part, ToolUIPart):
        # Some servers finish a response without closing its text.
        if not is_incomplete(part) or state.ending is PartStatus.DONE:
            return PartStatus.DONE
        return PartStatus.STREAMING if can_grow else cut
    match part.state:
        case ToolState.INPUT_STREAMING:
            return PartStatus.STREAMING if can_grow else cut
        case ToolState.OUTPUT_ERROR:
            return PartStatus.FAILED
        case ToolState.OUTPUT_DENIED:
            return PartStatus.DENIED
        case ToolState.OUTPUT_AVAILABLE if not part.preliminary:
            return PartStatus.DONE
        case ToolState.APPROVAL_RESPONDED if not (part.approval and part.approval.approved):
            return PartStatus.DENIED
        case ToolState.APPROVAL_REQUESTED if is_asking(part):
            return PartStatus.NEEDS_APPROVAL if state.is_current else PartStatus.STOPPED
    return PartStatus.RUNNING if state.is_in_turn else cut


def _label(part: UIPart, status: PartStatus, state: MessageState) -> str:
    step = part.state if isinstance(part, ToolUIPart) else None
    if status is PartStatus.STREAMING and step:
        return "writing input"
    if status is PartStatus.FAILED and step is not ToolState.OUTPUT_ERROR:
        return "unfinished"  # The tool itself may well have succeeded.
    # At rest, a call that nobody stopped waits for other decisions, or for the app's result.
    is_left = status is PartStatus.STOPPED and state.ending is not PartStatus.STOPPED
    if (is_left or status is PartStatus.RUNNING) and step in _WAITING_LABELS:
        return _WAITING_LABELS[step]
    if is_left:
        return "unfinished"
    return status.replace("-", " ")
