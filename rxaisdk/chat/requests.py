"""Sending: the first request of a turn, the next ones, and those that are tried again."""

from typing import Any

from ..protocol import ChatError
from ..protocol.model.errors import DISCONNECTS, UnreachableError
from ..protocol.model.snapshot import has_reply, reply_of
from ..protocol.reduce.calls import Messages, settle
from ..protocol.response.inputs import Posted, Resumed
from .backoff import Pause, is_passing, is_untouched, pause_before
from .inputs import Send, Ticket, Waiter
from .notes import write_notes
from .phases import Move
from .state import Begin, ChatState, Fetch, Notice
from .transport import ChatRequest, Trigger


def follow(chat: ChatState, waiter: Waiter | None) -> None:
    if waiter:
        chat.waiters += (waiter,)
        chat.effects.append(Begin(waiter))


def take(chat: ChatState, ticket: Ticket) -> None:
    """Begin a new exchange, on the user's word."""
    chat.ticket, chat.automatic_requests = ticket._replace(waiter=None), 0
    follow(chat, ticket.waiter)


def extend(chat: ChatState, ticket: Ticket) -> None:
    """A continuation keeps the extras of the send that began it."""
    old = chat.ticket
    body, headers = {**old.body, **ticket.body}, {**old.headers, **ticket.headers}
    chat.ticket = Ticket(ticket.reply_id or old.reply_id, body, headers)


def post(
    chat: ChatState,
    messages: Messages,
    trigger: Trigger = "submit-message",
    message_id: str | None = None,
    **job: Any,
) -> None:
    chat.job = Fetch(_request(chat, messages, trigger=trigger, message_id=message_id), **job)
    posted = Posted(messages, trigger, message_id, chat.ticket.reply_id)
    chat.snapshot, _ = chat.fold.step(chat.snapshot, posted)
    chat.sent, chat.ran, chat.owed = messages, {}, None
    chat.move(Move.FETCH)
    chat.effects.append(Notice.CHECKPOINT)


def post_continuation(chat: ChatState) -> None:
    snapshot = chat.snapshot
    messages = snapshot.messages
    if chat.queue and chat.queue[0].goes_with_answers:
        send = _dequeue(chat)
        extend(chat, Ticket(send.ticket.reply_id))
        messages, message_id = (*messages, send.message), None
    elif has_reply(snapshot):
        message_id = reply_of(snapshot).id
    else:
        message_id = messages[-1].id if messages else None
    post(chat, messages, message_id=message_id, has_answers=True)


def post_next(chat: ChatState) -> None:
    """Send the first queued message."""
    send = _dequeue(chat)
    take(chat, send.ticket)
    post(chat, (*settled(chat, chat.snapshot.messages), send.message))


def settled(chat: ChatState, messages: Messages) -> Messages:
    return settle(messages, are_inferred=chat.settings.rules.infer_approval_on_finish)


def resume(chat: ChatState, tries: int = 0, pause: Pause | None = None) -> None:
    fold = chat.fold
    cut = {"response_headers": fold.stream_headers, "events_received": fold.heard.chunk_count}
    request = _request(chat, chat.snapshot.messages, **{} if fold.is_whole else cut)
    chat.job = Fetch(request, True, tries, pause)
    chat.snapshot, _ = fold.step(chat.snapshot, Resumed(chat.ticket.reply_id, pause is not None))


def try_again(chat: ChatState, job: Fetch, error: ChatError) -> bool:
    """Follow a failed `job` with another, if `retry` or `reconnect` says so."""
    settings, request = chat.settings, job.request
    if not job.is_resume and is_untouched(error):
        if pause := pause_before(settings.retry, job.tries, error):
            again = request.messages, request.trigger, request.message_id
            post(chat, *again, tries=job.tries + 1, pause=pause)
        return pause is not None
    is_cut = isinstance(error, DISCONNECTS) and not isinstance(error, UnreachableError)
    tries = job.tries if job.is_resume and not chat.fold.ending.has_news else 0
    pause = pause_before(settings.reconnect, tries, error)
    if pause is None or not (is_passing(error) if job.is_resume else is_cut):
        return False
    resume(chat, tries + 1, pause)
    return True


def _request(chat: ChatState, messages: Messages, **fields: Any) -> ChatRequest:
    ticket, settings = chat.ticket, chat.settings
    is_same_turn = chat.in_turn or isinstance(chat.job, Fetch)
    return ChatRequest(
        settings.id,
        messages,
        extra_body=ticket.body,
        extra_headers=ticket.headers,
        notes=write_notes(settings.rules, ticket.reply_id, is_same_turn),
        **fields,
    )


def _dequeue(chat: ChatState) -> Send:
    send, chat.queue = chat.queue[0], chat.queue[1:]
    return send
