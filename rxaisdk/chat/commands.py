"""What each of the user's commands does to the state. Misuse raises ValueError."""

from collections.abc import Sequence

from ..protocol import (
    ChatSnapshot,
    ChatStatus,
    ToolApproval,
    ToolApprovalResponseEvent,
    ToolState,
    UIMessage,
)
from ..protocol.model.errors import DISCONNECTS
from ..protocol.model.snapshot import awaiting_reply, current_calls, exchange_start
from ..protocol.model.value import changed
from ..protocol.reduce.apply import apply_rule, ended
from ..protocol.reduce.tool_rules import UnknownCallError, answer_approval
from . import turns
from .calls import ToolResult, put_result
from .received import Received
from .state import ChatState, Extras, Fetch, Outgoing, Stopped, Waiter
from .values import ApprovalDecision


def require_open(chat: ChatState) -> None:
    if chat.closed:
        raise RuntimeError("the chat is closed")


def _index_of(chat: ChatState, message_id: str) -> int:
    for index, message in enumerate(chat.snapshot.messages):
        if message.id == message_id:
            return index
    raise ValueError(f"there is no message with the id {message_id!r}")


# Sending


def send(chat: ChatState, waiter: Waiter, *, message: UIMessage, extras: Extras) -> None:
    require_open(chat)
    if any(m.id == message.id for m in (*chat.snapshot.messages, *chat.snapshot.queued)):
        raise ValueError(f"the id {message.id!r} is taken; to edit that message, pass message_id")
    chat.queue += (Outgoing(message, extras, waiter),)
    chat.held = False
    if not chat.busy:
        turns.post_next(chat)


def edit(
    chat: ChatState, waiter: Waiter, *, message: UIMessage, message_id: str, extras: Extras
) -> None:
    require_open(chat)
    index, messages = _index_of(chat, message_id), chat.snapshot.messages
    if messages[index].role != "user":
        raise ValueError(f"only a user message can be edited, and {message_id!r} is not one")
    _rewrite(chat, (*messages[:index], changed(message, id=message_id)))
    chat.waiters, chat.extras = (waiter,), extras
    turns.post(chat, "submit-message", message_id)


def regenerate(chat: ChatState, waiter: Waiter, *, message_id: str | None, extras: Extras) -> None:
    require_open(chat)
    messages = chat.snapshot.messages
    if not messages:
        raise ValueError("there is nothing to regenerate: the chat is empty")
    index = len(messages) - 1 if message_id is None else _index_of(chat, message_id)
    _rewrite(chat, messages[: index + (messages[index].role != "assistant")])
    chat.waiters, chat.extras = (waiter,), extras
    turns.post(chat, "regenerate-message", message_id)


def continue_turn(chat: ChatState, waiter: Waiter, *, extras: Extras) -> None:
    require_open(chat)
    chat.waiters += (waiter,)
    if not chat.in_turn:
        chat.extras, chat.automatic_requests = chat.extras.updated(extras), 0
        if not (chat.clean and turns.run_tools(chat)):
            turns.post_continuation(chat)


def resume(chat: ChatState, waiter: Waiter, *, extras: Extras) -> None:
    require_open(chat)
    chat.waiters += (waiter,)
    if chat.busy:
        return
    chat.extras = chat.extras.updated(extras)
    if chat.received is None:
        chat.received = Received(None)
        messages = chat.snapshot.messages
        if not messages or messages[-1].role != "assistant":
            chat.snapshot = awaiting_reply(chat.snapshot, chat.settings.new_id())
    chat.job = Fetch(turns.request_for(chat), chat.received, is_resume=True)


# Answering calls


def _decide(chat: ChatState, decision: ApprovalDecision) -> None:
    approval: ToolApproval | None = None
    is_open = False
    for call in current_calls(chat.snapshot.messages):
        if call.approval and call.approval.id == decision.approval_id:
            approval, is_open = call.approval, call.state is ToolState.APPROVAL_REQUESTED
    if approval is None:
        raise ValueError(f"there is no pending approval with the id {decision.approval_id!r}")
    if is_open:
        event = ToolApprovalResponseEvent(decision.approval_id, decision.approved, decision.reason)
        chat.snapshot = apply_rule(chat.snapshot, answer_approval, event)
    elif approval.approved != decision.approved:  # The same answer twice is a double click.
        raise ValueError(f"the approval {decision.approval_id!r} is no longer open")


def respond(
    chat: ChatState,
    waiter: Waiter | None,
    *,
    decisions: Sequence[ApprovalDecision],
    extras: Extras,
    user_message: UIMessage | None = None,
) -> None:
    require_open(chat)
    for decision in decisions:
        _decide(chat, decision)
    chat.extras = chat.extras.updated(extras)
    if user_message:
        riding = sum(item.goes_with_answers for item in chat.queue)
        outgoing = Outgoing(user_message, chat.extras, goes_with_answers=True)
        chat.queue = (*chat.queue[:riding], outgoing, *chat.queue[riding:])
    if decisions and turns.has_unsent_answers(chat):
        chat.resend = chat.has_answered = True
        if not chat.busy:
            chat.automatic_requests = 0
            turns.proceed(chat)
    if waiter and decisions and chat.busy and not chat.snapshot.pending_approvals:
        chat.waiters += (waiter,)
    else:
        turns.release_one(chat, waiter)


def record_decision(chat: ChatState, *, decision: ApprovalDecision) -> None:
    require_open(chat)
    _decide(chat, decision)
    if not chat.busy and turns.has_unsent_answers(chat):
        turns.proceed(chat)


def record_result(chat: ChatState, *, result: ToolResult) -> None:
    require_open(chat)
    try:
        chat.snapshot = apply_rule(chat.snapshot, put_result, result)
    except UnknownCallError:
        raise ValueError(f"there is no tool call with the id {result.tool_call_id!r}") from None
    if not chat.busy:
        turns.proceed(chat)


# Stopping, and rewriting history


def stop(chat: ChatState) -> None:
    # After a lost connection the run may still be going on the server.
    if chat.busy or isinstance(chat.snapshot.error, DISCONNECTS):
        chat.effects.append(Stopped())
    turns.halt(chat)


def abandon(chat: ChatState, waiter: Waiter) -> None:
    """The await was cancelled, or the subscription to `turn()` disposed."""
    if waiter in chat.waiters:
        stop(chat)
    chat.queue = tuple(item for item in chat.queue if item.waiter is not waiter)


def remove_queued(chat: ChatState, *, message_id: str) -> None:
    removed = [item for item in chat.queue if item.message.id == message_id]
    if not removed:
        raise ValueError(f"there is no queued message with the id {message_id!r}")
    chat.queue = tuple(item for item in chat.queue if item is not removed[0])
    turns.release_one(chat, removed[0].waiter)


def clear_error(chat: ChatState) -> None:
    if chat.snapshot.status is ChatStatus.ERROR:
        chat.snapshot = ended(chat.snapshot, None)


def _rewrite(chat: ChatState, messages: Sequence[UIMessage]) -> None:
    if chat.busy:
        stop(chat)
    chat.snapshot = ChatSnapshot(messages, queued=chat.snapshot.queued)
    chat.clean, chat.has_answered = True, False
    chat.received, chat.automatic_requests = None, 0
    turns.spend_calls(chat)


def seed(chat: ChatState, *, messages: Sequence[UIMessage]) -> None:
    require_open(chat)
    _rewrite(chat, messages)
    # What was queued, and how it was to be sent, belongs to the old conversation.
    dropped, chat.queue = chat.queue, ()
    chat.extras, chat.held = Extras(), False
    for item in dropped:
        turns.release_one(chat, item.waiter)


def remove_last_exchange(chat: ChatState) -> None:
    require_open(chat)
    messages = chat.snapshot.messages
    if start := exchange_start(messages):
        _rewrite(chat, messages[: start - 1])
        chat.held = True
    elif chat.busy:
        stop(chat)


def close(chat: ChatState) -> None:
    turns.halt(chat)
    chat.closed = True
