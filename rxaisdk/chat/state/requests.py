"""Sending: the first request of a turn, the next ones, and those that are tried again."""

from typing import Any

from ...protocol.internal import (
    Messages,
    Posted,
    ResponseReader,
    Resumed,
    has_reply,
    reply_of,
    settle,
)
from ..backoff import Pause, next_attempt
from ..request import ChatRequest, RequestContext, Trigger
from .chat_state import ChatDraft, QueuedMessage, SendOptions
from .effects import Fetch, Notice, TurnBegan, TurnId
from .phases import Move


def join_turn(chat: ChatDraft, turn: TurnId | None) -> None:
    """Let `turn` follow the chat from here until it comes to rest."""
    if turn is not None:
        chat.turns += (turn,)
        chat.emit(TurnBegan(turn))


def begin_exchange(chat: ChatDraft, options: SendOptions) -> None:
    """Start on a new question, with the extras and the context of its sender."""
    chat.options = SendOptions(options.reply_id, options.body, options.headers)
    chat.context, chat.automatic_requests = options.context, 0
    join_turn(chat, options.turn)


def extend_exchange(chat: ChatDraft, options: SendOptions) -> None:
    """A continuation keeps the extras of the send that began it, and a live turn its context."""
    old = chat.options
    body, headers = {**old.body, **options.body}, {**old.headers, **options.headers}
    chat.options = SendOptions(options.reply_id or old.reply_id, body, headers)
    if not chat.is_busy and options.context is not None:
        chat.context = options.context


def post(
    chat: ChatDraft,
    messages: Messages,
    trigger: Trigger = "submit-message",
    message_id: str | None = None,
    **job: Any,
) -> None:
    chat.job = Fetch(_request(chat, messages, trigger=trigger, message_id=message_id), **job)
    chat.read(Posted(messages, trigger, message_id, chat.options.reply_id))
    chat.sent, chat.ran, chat.unsent_decision = messages, {}, None
    chat.move(Move.FETCH)
    chat.emit(Notice.CHECKPOINT)


def post_continuation(chat: ChatDraft) -> None:
    snapshot = chat.snapshot
    messages = snapshot.messages
    if chat.queue and chat.queue[0].goes_with_answers:
        queued = _dequeue(chat)
        extend_exchange(chat, SendOptions(queued.options.reply_id))
        messages, message_id = (*messages, queued.message), None
    elif has_reply(snapshot):
        message_id = reply_of(snapshot).id
    else:
        message_id = messages[-1].id if messages else None
    post(chat, messages, message_id=message_id, has_answers=True)


def post_next(chat: ChatDraft) -> None:
    """Send the first queued message."""
    queued = _dequeue(chat)
    begin_exchange(chat, queued.options)
    post(chat, (*with_calls_closed(chat, chat.snapshot.messages), queued.message))


def with_calls_closed(chat: ChatDraft, messages: Messages, *, is_retry: bool = False) -> Messages:
    are_inferred = chat.settings.read_options.infer_approval_on_finish
    return settle(messages, are_inferred=are_inferred, is_retry=is_retry)


def resume(chat: ChatDraft, tries: int = 0, pause: Pause | None = None) -> None:
    reader = chat.reader
    cut = {} if reader.state.is_whole and not reader.state.lacks_finish else cut_fields(reader)
    request = _request(chat, chat.snapshot.messages, is_resume=True, **cut)
    chat.job = Fetch(request, tries, pause, follows_cut=bool(cut))
    chat.read(Resumed(chat.options.reply_id, is_automatic=pause is not None))


def cut_fields(reader: ResponseReader) -> dict[str, Any]:
    """What the `ChatRequest` of a resume says about the response that was cut."""
    headers = reader.state.stream_headers
    return {"response_headers": headers, "events_received": reader.chunks_delivered}


def try_again(chat: ChatDraft, job: Fetch) -> bool:
    """Follow a failed `job` with another, if `retry` or `reconnect` says so."""
    settings, request = chat.settings, job.request
    ending = chat.reader.state.ending
    if chat.has_advanced:
        ending, chat.has_advanced = ending._replace(has_new_events=True), False
    attempt = next_attempt(settings.retry, settings.reconnect, request.is_resume, job.tries, ending)
    if attempt and attempt.is_resume:
        resume(chat, attempt.tries, attempt.pause)
    elif attempt:
        again = request.messages, request.trigger, request.message_id
        post(chat, *again, tries=attempt.tries, pause=attempt.pause)
    return attempt is not None


def _request(chat: ChatDraft, messages: Messages, **fields: Any) -> ChatRequest:
    options, settings = chat.options, chat.settings
    is_same_turn = chat.in_turn or isinstance(chat.job, Fetch)
    if not is_same_turn:
        chat.last_request = None
    return ChatRequest(
        settings.id,
        tuple(messages),  # A request has no use for the other versions.
        extra_body=options.body,
        extra_headers=options.headers,
        context=RequestContext(options.reply_id, is_same_turn, settings.read_options),
        **fields,
    )


def _dequeue(chat: ChatDraft) -> QueuedMessage:
    first, chat.queue = chat.queue[0], chat.queue[1:]
    return first
