"""The user's commands, and what each does to the state. Misuse raises, and changes nothing."""

from collections.abc import Sequence
from contextvars import Context
from typing import NamedTuple, Protocol

from ...protocol import (
    ChatSnapshot,
    ChatStatus,
    ChatTimeoutError,
    ToolApprovalResponseEvent,
    UIMessage,
)
from ...protocol.internal import (
    DISCONNECTS,
    Messages,
    ResponseReader,
    ToolResult,
    UnknownCallError,
    apply_rule,
    as_transcript,
    awaits_approval,
    ended,
    exchange_start,
    fast_evolve,
    forks_of,
    has_result,
    is_answered,
    place_of_question,
    put_decision,
    put_result,
    reply_of,
    reply_place,
    resolve_position,
    truncated,
    with_forks,
    with_messages,
    with_version,
)
from ..details import ApprovalDecision
from .chat_state import ChatDraft, QueuedMessage, SendOptions
from .effects import Notice, TurnId
from .phases import Move, Phase
from .requests import (
    begin_exchange,
    extend_exchange,
    join_turn,
    post,
    post_continuation,
    post_next,
    resume,
    with_calls_closed,
)
from .transitions import cancel_turn, end_turns, fresh_calls, has_unsent_answers, proceed, run_tools


class Command(Protocol):
    def apply(self, chat: ChatDraft, /) -> None: ...


def _require_open(chat: ChatDraft) -> None:
    if chat.is_closed:
        raise RuntimeError("the chat is closed")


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


class Send(NamedTuple):
    message: UIMessage
    options: SendOptions

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        id, snapshot = self.message.id, chat.snapshot
        if id in [message.id for message in (*snapshot.messages, *snapshot.queued)]:
            raise ValueError(f"the id {id!r} is taken; to edit that message, pass message_id")
        chat.queue += (QueuedMessage(self.message, self.options),)
        if not chat.is_busy:
            post_next(chat)


class Edit(NamedTuple):
    message: UIMessage
    message_id: str
    options: SendOptions

    def apply(self, chat: ChatDraft) -> None:
        messages, id = chat.snapshot.messages, self.message_id
        index = _index_of(messages, id)
        if messages[index].role != "user":
            raise ValueError(f"only a user message can be edited, and {id!r} is not one")
        before = truncated(messages, index, keeps=True)
        edited = (*with_calls_closed(chat, before), fast_evolve(self.message, id=id))
        _rewrite(chat, with_forks(edited, forks_of(before)))
        begin_exchange(chat, self.options)
        post(chat, chat.snapshot.messages, message_id=id)


class Regenerate(NamedTuple):
    message_id: str | None
    options: SendOptions

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        messages, id = chat.snapshot.messages, self.message_id
        if not messages:
            raise ValueError("there is nothing to regenerate: the chat is empty")
        index = len(messages) - 1 if id is None else _index_of(messages, id)
        index += messages[index].role != "assistant"
        _rewrite(chat, truncated(messages, index, keeps=True))
        begin_exchange(chat, self.options)
        post(chat, chat.snapshot.messages, "regenerate-message", id)


class Continue(NamedTuple):
    options: SendOptions

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        if chat.in_turn:
            return join_turn(chat, self.options.turn)
        chat.job, chat.automatic_requests = None, 0
        extend_exchange(chat, self.options)
        join_turn(chat, self.options.turn)
        if chat.phase is not Phase.CUT and not any(fresh_calls(chat)):
            # As in the reference, a decision that came with the transcript continues its message.
            messages = enumerate(chat.snapshot.messages)
            found = [n for n, message in messages if any(map(is_answered, message.tool_calls()))]
            _continue_message(chat, max(found, default=None))
        if chat.phase is Phase.CUT or not run_tools(chat):
            post_continuation(chat)


class RetryTurn(NamedTuple):
    options: SendOptions

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        if chat.in_turn:
            return join_turn(chat, self.options.turn)
        snapshot = chat.snapshot
        if not snapshot.can_retry:
            raise ValueError("there is no turn to retry: see snapshot.can_retry")
        replies = snapshot.messages[exchange_start(snapshot.messages) :]
        calls = [call for reply in (*replies, reply_of(snapshot)) for call in reply.tool_calls()]
        # A client tool may have begun on any call that is not fresh: here, or before a load.
        fresh = {call.tool_call_id for _, call in fresh_calls(chat)}
        tools = chat.settings.tool_names
        has_begun = any(c.tool_name in tools and c.tool_call_id not in fresh for c in calls)
        if not (has_begun or any(call.approval or has_result(call) for call in calls)):
            extend_exchange(chat, self.options)  # It keeps the extras of the send that failed.
            own = self.options._replace(body=chat.options.body, headers=chat.options.headers)
            return Regenerate(None, own).apply(chat)
        # A regenerate would forget the decisions and results, and so run those tools again.
        if chat.phase is Phase.CUT or not fresh:
            messages = with_calls_closed(chat, snapshot.messages, is_retry=True)
            chat.snapshot = with_messages(snapshot, messages, reply_place(snapshot))
            chat.sent = messages
        Continue(self.options).apply(chat)


class Resume(NamedTuple):
    options: SendOptions

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        join_turn(chat, self.options.turn)
        if not chat.is_busy:
            extend_exchange(chat, self.options)
            resume(chat)


class SendQueued(NamedTuple):
    message_id: str | None

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        if self.message_id is None and not chat.queue:
            raise ValueError("no message is queued")
        first = chat.queue[0] if self.message_id is None else _queued(chat, self.message_id)
        chat.queue = (first, *(each for each in chat.queue if each is not first))
        if not chat.is_busy:
            post_next(chat)


class RemoveQueued(NamedTuple):
    message_id: str

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        _remove(chat, [_queued(chat, self.message_id)])


def _queued(chat: ChatDraft, message_id: str) -> QueuedMessage:
    return chat.queue[_index_of(chat.snapshot.queued, message_id, "queued message")]


def _remove(chat: ChatDraft, removed: Sequence[QueuedMessage]) -> None:
    ids = {each.message.id for each in removed}
    chat.queue = tuple(each for each in chat.queue if each.message.id not in ids)
    end_turns(chat, [each.options.turn for each in removed])


# Answering calls


class Respond(NamedTuple):
    """Record decisions, and send them once nothing is open."""

    decisions: tuple[ApprovalDecision, ...]
    options: SendOptions
    user_message: UIMessage | None = None

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        decisions, options, user_message = self
        extend_exchange(chat, options._replace(reply_id="") if user_message else options)
        has_changed = any([_decide(chat, decision) for decision in decisions])  # noqa: C419
        if has_changed and options.context is not None:
            chat.context = options.context  # The decision goes out as whoever has made it.
        chat.emit(Notice.CHECKPOINT)
        if user_message:
            own = chat.options._replace(reply_id=options.reply_id, context=options.context)
            index = sum(each.goes_with_answers for each in chat.queue)
            queued = QueuedMessage(user_message, own, goes_with_answers=True)
            chat.queue = (*chat.queue[:index], queued, *chat.queue[index:])
        if decisions and (has_changed or has_unsent_answers(chat)):
            chat.unsent_decision = decisions[-1]
            if not chat.is_busy:
                chat.automatic_requests = 0
                proceed(chat, may_ask=False)
        if options.turn and decisions and chat.is_busy and not awaits_approval(chat.snapshot):
            join_turn(chat, options.turn)
        else:
            end_turns(chat, [options.turn])


class RecordAnswer(NamedTuple):
    """Record a decision or a result. Only `send_automatically_when` can then send it."""

    answer: ApprovalDecision | ToolResult
    context: Context | None
    """The caller's context variables, or None if no event loop runs to send on."""

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        answer, has_changed = self.answer, True
        chat.context = self.context if chat.context is None else chat.context
        if isinstance(answer, ApprovalDecision):
            has_changed = _decide(chat, answer)
        else:
            try:
                chat.snapshot = apply_rule(chat.snapshot, put_result, answer)
            except UnknownCallError:
                id = answer.tool_call_id
                raise ValueError(f"there is no tool call with the id {id!r}") from None
        chat.emit(Notice.CHECKPOINT)
        if has_changed and self.context is not None and not chat.is_busy:
            proceed(chat)


def _continue_message(chat: ChatDraft, index: int | None) -> None:
    """Make the message at `index` the one that the next response continues."""
    if index is not None and index != reply_place(chat.snapshot):
        chat.snapshot = with_messages(chat.snapshot, chat.snapshot.messages, index)
        chat.reader = ResponseReader(chat.settings.read_options, chat.snapshot)


def _decide(chat: ChatDraft, decision: ApprovalDecision) -> bool:
    """Record `decision`. Return False if it was recorded already."""
    id = decision.approval_id
    if not chat.is_busy:
        _continue_message(chat, place_of_question(chat.snapshot, id))
    before = chat.snapshot
    try:
        event = ToolApprovalResponseEvent(id, decision.approved, decision.reason)
        chat.snapshot = apply_rule(before, put_decision, event)
    except UnknownCallError:
        raise ValueError(f"there is no pending approval with the id {id!r}") from None
    return chat.snapshot is not before


# Stopping, and rewriting history


class Stop(NamedTuple):
    def apply(self, chat: ChatDraft) -> None:
        # After a lost connection the run may still be going on the server.
        if chat.is_busy or isinstance(chat.snapshot.error, DISCONNECTS):
            chat.emit(Notice.STOPPED)
        cancel_turn(chat)


class TimeOut(NamedTuple):
    """The turn with this number has run for `seconds`."""

    turn_number: int
    seconds: float

    def apply(self, chat: ChatDraft) -> None:
        if chat.is_busy and chat.turn_number == self.turn_number:
            chat.emit(Notice.STOPPED)
            text = f"the turn took longer than {self.seconds:g} s (timeout)"
            cancel_turn(chat, ChatTimeoutError(text))


class Abandon(NamedTuple):
    """A turn's await was cancelled, its block left, or its subscription disposed."""

    turn: TurnId

    def apply(self, chat: ChatDraft) -> None:
        if self.turn in chat.turns:
            Stop().apply(chat)
        _remove(chat, [each for each in chat.queue if each.options.turn == self.turn])


class ClearError(NamedTuple):
    def apply(self, chat: ChatDraft) -> None:
        if chat.snapshot.status is ChatStatus.ERROR:
            chat.snapshot = ended(chat.snapshot, None)


class Seed(NamedTuple):
    messages: Messages

    def apply(self, chat: ChatDraft) -> None:
        chat.emit(Notice.SEEDED)
        _rewrite(chat, self.messages)
        # The queue, the extras and the previous reply all belong to the old conversation.
        chat.reader = ResponseReader(chat.settings.read_options, chat.snapshot)
        chat.options = SendOptions()
        _remove(chat, chat.queue)


class RemoveLastExchange(NamedTuple):
    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        messages = chat.snapshot.messages
        if start := exchange_start(messages):
            _rewrite(chat, truncated(messages, start - 1, keeps=False))
            chat.emit(Notice.CHECKPOINT)
            cancel_turn(chat)
        elif chat.is_busy:
            Stop().apply(chat)


class SwitchVersion(NamedTuple):
    position: int
    version: int

    def apply(self, chat: ChatDraft) -> None:
        _require_open(chat)
        snapshot, version = chat.snapshot, self.version
        try:
            position = resolve_position(self.position, len(snapshot.messages))
        except IndexError as error:
            raise ValueError(*error.args) from None
        count = len(snapshot.versions(position))
        if not -count <= version < count:
            raise ValueError(f"there is no version {version}: position {position} has {count}")
        if version % count != snapshot.version_index(position):
            chat.options = SendOptions()  # The extras belong to the branch that is left.
            _rewrite(
                chat, as_transcript(with_version(snapshot.messages, position, version % count))
            )
            chat.emit(Notice.CHECKPOINT)
            cancel_turn(chat)


class Close(NamedTuple):
    def apply(self, chat: ChatDraft) -> None:
        cancel_turn(chat)
        chat.is_closed = True


def _rewrite(chat: ChatDraft, messages: Messages) -> None:
    _require_open(chat)
    if chat.is_busy:
        Stop().apply(chat)
    previous = chat.reader.state.previous_reply_of(chat.snapshot)
    chat.snapshot = ChatSnapshot(messages, queued=chat.snapshot.queued)
    if previous == reply_of(chat.snapshot):  # A switch has brought it back, so it may be resumed.
        previous = None
    chat.reader = ResponseReader(chat.settings.read_options, chat.snapshot, previous_reply=previous)
    chat.sent, chat.ran, chat.unsent_decision, chat.automatic_requests = messages, {}, None, 0
    chat.move(Move.REWRITE)
