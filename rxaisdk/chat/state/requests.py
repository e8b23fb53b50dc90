"""Sending: the first request of a turn, the next ones, and those that are tried again."""

from typing import Any

from ...protocol import ChatError
from ...protocol.internal import (
    DISCONNECTS,
    Messages,
    Posted,
    Resumed,
    UnreachableError,
    has_reply,
    reply_of,
    settle,
)
from ..backoff import Pause, is_safe_to_retry, is_transient, pause_before
from ..notes import write_notes
from ..transport import ChatRequest, Trigger
from .chat_state import Begin, ChatState, Fetch, Notice
from .inputs import Send, SendOptions, Waiter
from .phases import Move


def follow(chat: ChatState, waiter: Waiter | None) -> None:
    if waiter:
        chat.waiters += (waiter,)
        chat.effects.append(Begin(waiter))


def begin_exchange(chat: ChatState, options: SendOptions) -> None:
    """Begin a new exchange, on the user's word."""
    chat.options, chat.automatic_requests = options._replace(waiter=None), 0
    follow(chat, options.waiter)


def extend(chat: ChatState, options: SendOptions) -> None:
    """A continuation keeps the extras of the send that began it."""
    old = chat.options
    body, headers = {**old.body, **options.body}, {**old.headers, **options.headers}
    chat.options = SendOptions(options.reply_id or old.reply_id, body, headers)


def post(
    chat: ChatState,
    messages: Messages,
    trigger: Trigger = "submit-message",
    message_id: str | None = None,
    **job: Any,
) -> None:
    chat.job = Fetch(_request(chat, messages, trigger=trigger, message_id=message_id), **job)
    posted = Posted(messages, trigger, message_id, chat.options.reply_id)
    chat.snapshot, _ = chat.reader.step(chat.snapshot, posted)
    chat.sent, chat.ran, chat.unsent_decision = messages, {}, None
    chat.move(Move.FETCH)
    chat.effects.append(Notice.CHECKPOINT)


def post_continuation(chat: ChatState) -> None:
    snapshot = chat.snapshot
    messages = snapshot.messages
    if chat.queue and chat.queue[0].goes_with_answers:
        send = _dequeue(chat)
        extend(chat, SendOptions(send.options.reply_id))
        messages, message_id = (*messages, send.message), None
    elif has_reply(snapshot):
        message_id = reply_of(snapshot).id
    else:
        message_id = messages[-1].id if messages else None
    post(chat, messages, message_id=message_id, has_answers=True)


def post_next(chat: ChatState) -> None:
    """Send the first queued message."""
    send = _dequeue(chat)
    begin_exchange(chat, send.options)
    post(chat, (*settled(chat, chat.snapshot.messages), send.message))


def settled(chat: ChatState, messages: Messages) -> Messages:
    return settle(messages, are_inferred=chat.settings.read_options.infer_approval_on_finish)


def resume(chat: ChatState, tries: int = 0, pause: Pause | None = None) -> None:
    reader = chat.reader
    cut = {
        "response_headers": reader.stream_headers,
        "events_received": reader.delivered.chunk_count,
    }
    request = _request(chat, chat.snapshot.messages, **{} if reader.is_whole else cut)
    chat.job = Fetch(request, True, tries, pause)
    chat.snapshot, _ = reader.step(chat.snapshot, Resumed(chat.options.reply_id, pause is not None))


def try_again(chat: ChatState, job: Fetch, error: ChatError) -> bool:
    """Follow a failed `job` with another, if `retry` or `reconnect` says so."""
    settings, request = chat.settings, job.request
    if not job.is_resume and is_safe_to_retry(error):
        if pause := pause_before(settings.retry, job.tries, error):
            again = request.messages, request.trigger, request.message_id
            post(chat, *again, tries=job.tries + 1, pause=pause)
        return pause is not None
    is_cut = isinstance(error, DISCONNECTS) and not isinstance(error, UnreachableError)
    tries = job.tries if job.is_resume and not chat.reader.ending.has_new_events else 0
    pause = pause_before(settings.reconnect, tries, error)
    if pause is None or not (is_transient(error) if job.is_resume else is_cut):
        return False
    resume(chat, tries + 1, pause)
    return True


def _request(chat: ChatState, messages: Messages, **fields: Any) -> ChatRequest:
    options, settings = chat.options, chat.settings
    is_same_turn = chat.in_turn or isinstance(chat.job, Fetch)
    return ChatRequest(
        settings.id,
        messages,
        extra_body=options.body,
        extra_headers=options.headers,
        notes=write_notes(settings.read_options, options.reply_id, is_same_turn),
        **fields,
    )


def _dequeue(chat: ChatState) -> Send:
    send, chat.queue = chat.queue[0], chat.queue[1:]
    return send
