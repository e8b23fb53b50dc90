"""What each of the user's commands does to the state. Misuse raises before anything changes."""

from ...protocol import ChatSnapshot, ChatStatus, ToolApprovalResponseEvent, UIMessage
from ...protocol.internal import (
    DISCONNECTS,
    Messages,
    ResponseReader,
    UnknownCallError,
    apply_rule,
    awaits_approval,
    ended,
    exchange_start,
    fast_evolve,
    is_answered,
    place_of_question,
    put_decision,
    put_result,
    reply_place,
    with_messages,
)
from . import inputs, requests, transitions
from .chat_state import ChatState, Notice
from .inputs import ApprovalDecision, Send, SendOptions
from .phases import Move, Phase


def _index_of(messages: Messages, message_id: str | None, what: str = "message") -> int:
    found = [index for index, message in enumerate(messages) if message.id == message_id]
    if len(found) > 1:
        raise ValueError(
            f"{len(found)} messages have the id {message_id!r}; load_messages gives each its own"
        )
    if not found:
        raise ValueError(f"there is no {what} with the id {message_id!r}")
    return found[0]


# Sending


def send(chat: ChatState, command: Send) -> None:
    id, snapshot = command.message.id, chat.snapshot
    if id in [message.id for message in (*snapshot.messages, *snapshot.queued)]:
        raise ValueError(f"the id {id!r} is taken; to edit that message, pass message_id")
    chat.queue += (command,)
    if not chat.is_busy:
        requests.post_next(chat)


def edit(chat: ChatState, command: inputs.Edit) -> None:
    messages, id = chat.snapshot.messages, command.message_id
    index = _index_of(messages, id)
    if messages[index].role != "user":
        raise ValueError(f"only a user message can be edited, and {id!r} is not one")
    _rewrite(chat, (*requests.settled(chat, messages[:index]), fast_evolve(command.message, id=id)))
    requests.begin_exchange(chat, command.options)
    requests.post(chat, chat.snapshot.messages, message_id=id)


def regenerate(chat: ChatState, command: inputs.Regenerate) -> None:
    messages, id = chat.snapshot.messages, command.message_id
    if not messages:
        raise ValueError("there is nothing to regenerate: the chat is empty")
    index = len(messages) - 1 if id is None else _index_of(messages, id)
    _rewrite(chat, messages[: index + (messages[index].role != "assistant")])
    requests.begin_exchange(chat, command.options)
    requests.post(chat, chat.snapshot.messages, "regenerate-message", id)


def continue_turn(chat: ChatState, command: inputs.Continue) -> None:
    requests.follow(chat, command.options.waiter)
    if chat.in_turn:
        return
    requests.extend(chat, command.options)
    chat.job, chat.automatic_requests = None, 0
    if chat.phase is not Phase.CUT and not any(transitions.fresh_calls(chat)):
        # As in the reference, an answer that came with the transcript continues its own message.
        messages = enumerate(chat.snapshot.messages)
        places = [n for n, message in messages if any(map(is_answered, message.tool_calls()))]
        _turn_to(chat, max(places, default=None))
    if chat.phase is Phase.CUT or not transitions.run_tools(chat):
        requests.post_continuation(chat)


def resume(chat: ChatState, command: inputs.Resume) -> None:
    requests.follow(chat, command.options.waiter)
    if not chat.is_busy:
        requests.extend(chat, command.options)
        requests.resume(chat)


def send_queued(chat: ChatState, command: inputs.SendQueued) -> None:
    if command.message_id is None and not chat.queue:
        raise ValueError("no message is queued")
    first = chat.queue[0] if command.message_id is None else _queued(chat, command.message_id)
    chat.queue = (first, *(send for send in chat.queue if send is not first))
    if not chat.is_busy:
        requests.post_next(chat)


def remove_queued(chat: ChatState, command: inputs.RemoveQueued) -> None:
    removed = _queued(chat, command.message_id)
    chat.queue = tuple(send for send in chat.queue if send is not removed)
    transitions.release_waiters(chat, removed.options.waiter)


def _queued(chat: ChatState, message_id: str) -> Send:
    return chat.queue[_index_of(chat.snapshot.queued, message_id, "queued message")]


# Answering calls


def _turn_to(chat: ChatState, place: int | None) -> None:
    """Make the message at `place` the one that the next response continues."""
    if place is not None and place != reply_place(chat.snapshot):
        chat.snapshot = with_messages(chat.snapshot, chat.snapshot.messages, place)
        chat.reader = ResponseReader(chat.settings.read_options)


def _decide(chat: ChatState, decision: ApprovalDecision) -> bool:
    """Record `decision`. Return whether it is news."""
    id = decision.approval_id
    if not chat.is_busy:
        _turn_to(chat, place_of_question(chat.snapshot, id))
    before = chat.snapshot
    try:
        event = ToolApprovalResponseEvent(id, decision.approved, decision.reason)
        chat.snapshot = apply_rule(before, put_decision, event)
    except UnknownCallError:
        raise ValueError(f"there is no pending approval with the id {id!r}") from None
    return chat.snapshot is not before


def respond(chat: ChatState, command: inputs.Respond) -> None:
    decisions, options, user_message = command
    has_new_events = any([_decide(chat, decision) for decision in decisions])  # noqa: C419
    chat.effects.append(Notice.CHECKPOINT)
    requests.extend(chat, options._replace(reply_id="") if user_message else options)
    if user_message:
        riding = sum(send.goes_with_answers for send in chat.queue)
        send = Send(user_message, chat.options._replace(reply_id=options.reply_id), True)
        chat.queue = (*chat.queue[:riding], send, *chat.queue[riding:])
    if decisions and (has_new_events or transitions.has_unsent_answers(chat)):
        chat.unsent_decision = decisions[-1]
        if not chat.is_busy:
            chat.automatic_requests = 0
            transitions.proceed(chat, may_ask=False)
    if options.waiter and decisions and chat.is_busy and not awaits_approval(chat.snapshot):
        requests.follow(chat, options.waiter)
    else:
        transitions.release_waiters(chat, options.waiter)


def record(chat: ChatState, command: inputs.Record) -> None:
    answer, is_news = command.answer, True
    if isinstance(answer, ApprovalDecision):
        is_news = _decide(chat, answer)
    else:
        try:
            chat.snapshot = apply_rule(chat.snapshot, put_result, answer)
        except UnknownCallError:
            raise ValueError(f"there is no tool call with the id {answer.tool_call_id!r}") from None
    chat.effects.append(Notice.CHECKPOINT)
    if is_news and command.may_send and not chat.is_busy:
        transitions.proceed(chat)


# Stopping, and rewriting history


def stop(chat: ChatState) -> None:
    # After a lost connection the run may still be going on the server.
    if chat.is_busy or isinstance(chat.snapshot.error, DISCONNECTS):
        chat.effects.append(Notice.STOPPED)
    transitions.cancel_turn(chat)


def abandon(chat: ChatState, command: inputs.Abandon) -> None:
    if command.waiter in chat.waiters:
        stop(chat)
    for send in chat.queue:
        if send.options.waiter is command.waiter:
            remove_queued(chat, inputs.RemoveQueued(send.message.id))


def clear_error(chat: ChatState) -> None:
    if chat.snapshot.status is ChatStatus.ERROR:
        chat.snapshot = ended(chat.snapshot, None)


def _rewrite(chat: ChatState, messages: tuple[UIMessage, ...]) -> None:
    if chat.is_busy:
        stop(chat)
    previous_reply = chat.reader.previous_reply_of(chat.snapshot)
    chat.snapshot = ChatSnapshot(messages, queued=chat.snapshot.queued)
    chat.reader, chat.sent, chat.ran = ResponseReader(chat.settings.read_options), messages, {}
    chat.reader.previous_reply = previous_reply
    chat.unsent_decision, chat.automatic_requests = None, 0
    chat.move(Move.REWRITE)


def seed(chat: ChatState, command: inputs.Seed) -> None:
    _rewrite(chat, command.messages)
    chat.reader.previous_reply = None
    # What was queued, and how it was to be sent, belongs to the old conversation.
    dropped, chat.queue, chat.options = chat.queue, (), SendOptions("")
    transitions.release_waiters(chat, *(send.options.waiter for send in dropped))
    chat.effects.insert(0, Notice.SEEDED)


def remove_last_exchange(chat: ChatState) -> None:
    messages = chat.snapshot.messages
    if start := exchange_start(messages):
        _rewrite(chat, messages[: start - 1])
        chat.effects.append(Notice.CHECKPOINT)
        transitions.cancel_turn(chat)
    elif chat.is_busy:
        stop(chat)
