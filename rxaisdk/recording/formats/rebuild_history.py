"""Rebuilding the whole transcript of each request, where a page posted only part of it."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from ...chat import ChatRequest
from ...chat.request import Trigger
from ...protocol import ChatError, TextUIPart, ToolState, ToolUIPart, UIMessage, read_message
from ...protocol.internal import (
    before_message,
    dumps,
    ending_with,
    loads_partial,
    read_stored_message,
)
from ..exchange import Exchange, RecordingError, chunk_type_pattern
from .source import Budget

_MESSAGE_COST = 1000
_POINTER_COST = 8
_QUESTION_KEYS = ("message", "prompt", "question", "query", "input", "text", "content")
_START = re.compile(chunk_type_pattern("start"))
_NO_MESSAGE = (ChatError, ValueError, TypeError, RecursionError)
_WAITING = (ToolState.INPUT_AVAILABLE, ToolState.APPROVAL_REQUESTED)


class SharedMessages:
    """Parses and stores each message once, although every request repeats the transcript."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._known: dict[tuple[str, int], tuple[Any, UIMessage]] = {}

    def read(
        self, chat: str, items: list[Any], read: Callable[[Any], UIMessage]
    ) -> tuple[UIMessage, ...]:
        """The messages that `items` spell. Each item is replaced by the shared copy of its JSON."""
        self._budget.keep(_POINTER_COST * len(items))
        messages = []
        for index, item in enumerate(items):
            known = self._known.get((chat, index))
            if known is None or known[0] != item:
                self._budget.keep(_MESSAGE_COST + len(dumps(item)))
                known = self._known[chat, index] = item, read(item)
            items[index] = known[0]
            messages.append(known[1])
        return tuple(messages)


@attrs.frozen
class PostedBody:
    """The fields of a captured body. Unlike `ChatRequest.from_json`, it may lack any of them."""

    chat: str = ""
    messages: tuple[UIMessage, ...] | None = None
    message: UIMessage | str | None = None
    """The last message alone, from an app that keeps the transcript on its server."""
    trigger: Trigger = "submit-message"
    message_id: str | None = None
    is_cut: bool = False
    """The file has only the body's start, so any number of messages may follow these."""

    @property
    def has_messages(self) -> bool:
        return self.messages is not None or isinstance(self.message, UIMessage)


Loaded = list[tuple[Exchange, PostedBody | None]]
"""Each exchange of a file, with its posted body if `complete_requests` must build its request."""


def read_posted(body: Any, shared: SharedMessages) -> PostedBody:
    """Take what is usable from `body`, which an app may have given any shape."""
    if not isinstance(body, dict):
        return PostedBody()
    chat, target = body.get("id", body.get("chatId")), body.get("messageId")
    regenerates = str(body.get("trigger")).startswith("regenerate")
    posted = PostedBody(
        str(chat) if isinstance(chat, (str, int)) else "",
        trigger="regenerate-message" if regenerates else "submit-message",
        message_id=target if isinstance(target, str) else None,
    )
    last = next((body[key] for key in _QUESTION_KEYS if body.get(key) is not None), None)
    try:
        if isinstance(body.get("messages"), list):
            return attrs.evolve(posted, messages=shared.read(posted.chat, body["messages"], _read))
        if isinstance(last, dict):
            return attrs.evolve(posted, message=shared.read(posted.chat, [last], _read)[0])
    except RecordingError:
        raise
    except _NO_MESSAGE:
        return posted  # They are not UI messages.
    return attrs.evolve(posted, message=last) if isinstance(last, str) else posted


def read_cut_posted(text: str, shared: SharedMessages) -> PostedBody:
    """Take what is usable from the start of a body: all but a last part that is not text."""
    body = loads_partial(text)
    if isinstance(body, dict) and body:
        key, value = next(reversed(body.items()))
        if key == "messages" and isinstance(value, list) and value and not _trim(value[-1]):
            value.pop()
        elif key == "message" and isinstance(value, dict) and not _trim(value):
            del body[key]
    return attrs.evolve(read_posted(body, shared), is_cut=True)


def _trim(message: Any) -> bool:
    """Drop the part in which a message was cut, unless it is text. Return whether it is usable."""
    match message:
        case {"parts": [*_, {"type": "text", "text": str()}]}:
            pass
        case {"parts": [_, *_] as parts}:
            parts.pop()
    try:
        _read(message)
    except _NO_MESSAGE:
        return False
    return True


def _read(item: Any) -> UIMessage:
    return read_stored_message(item, set())


def with_posted_bodies(exchanges: list[Exchange]) -> Loaded:
    """Add the posted bodies in those chats where a page has posted a last message alone."""
    requests = filter(None, (exchange.request for exchange in exchanges))
    chats = {request.conversation_id for request in requests if request.lacks_history}

    def posted(request: ChatRequest | None) -> PostedBody | None:
        if request is None or request.conversation_id not in chats:
            return None
        whole = None if request.lacks_history else request.messages
        last = request.messages[0] if whole is None and request.messages else None
        return PostedBody(request.conversation_id, whole, last, request.trigger, request.message_id)

    return [(exchange, posted(exchange.request)) for exchange in exchanges]


def complete_requests(
    loaded: Iterable[tuple[Exchange, PostedBody]],
    history: Sequence[UIMessage],
    chosen: str | None,
    budget: Budget,
) -> None:
    """Give each exchange its request. `history` starts the `chosen` chat, or else the first."""
    chats: dict[str, _ServerTranscript] = {}
    latest = ""
    for exchange, posted in loaded:
        latest = posted.chat or (latest if exchange.is_resume else "")
        if latest not in chats:
            has_history = latest == chosen or (chosen is None and not chats)
            chats[latest] = _ServerTranscript(history if has_history else ())
        messages = chats[latest].follow(exchange, posted)
        budget.keep(_POINTER_COST * len(messages))
        exchange.request = ChatRequest(latest, messages, posted.trigger, posted.message_id)


class _ServerTranscript:
    """One chat's transcript, as its server has it."""

    def __init__(self, history: Sequence[UIMessage]) -> None:
        self._posted = tuple(history)
        self._responses: list[Exchange] = []
        """The latest response, and the resumes that went on with it."""

    def follow(self, exchange: Exchange, posted: PostedBody) -> tuple[UIMessage, ...]:
        """The transcript that `exchange` answers."""
        if exchange.is_resume:
            so_far = self._with_reply()
            is_replay = _START.search(exchange.body, 0, 4096)
            self._responses = [exchange] if is_replay else [*self._responses, exchange]
            return so_far
        if posted.messages is None:
            self._posted = self._after(posted)
        else:
            self._posted = self._completed(posted.messages) if posted.is_cut else posted.messages
        self._responses = [exchange]
        return self._posted

    def _after(self, posted: PostedBody) -> tuple[UIMessage, ...]:
        messages, last = self._with_reply(), posted.message
        if isinstance(last, UIMessage):
            return ending_with(messages, last)
        if posted.trigger == "regenerate-message":
            return before_message(messages, posted.message_id, or_reply=True)
        if last is None and (not self._responses or _waits_for_a_tool(messages)):
            return messages
        return _with_question(messages, last)

    def _completed(self, start: tuple[UIMessage, ...]) -> tuple[UIMessage, ...]:
        """The transcript of a body that was cut after `start`, as far as earlier requests tell."""
        known = self._with_reply()
        is_same_branch = all(a.id == b.id for a, b in zip(start, known, strict=False))
        messages = known if is_same_branch and len(start) <= len(known) else start
        if _waits_for_a_tool(messages) or (messages and messages[-1].role == "user"):
            return messages
        return _with_question(messages, None)

    def _with_reply(self) -> tuple[UIMessage, ...]:
        if not self._responses:
            return self._posted
        reads = (data for exchange in self._responses for _, data in exchange.reads)
        try:
            reply: UIMessage | None = read_message(reads, messages=self._posted)
        except ChatError as error:
            reply = error.partial_message
        if reply is None or not reply.parts:
            return self._posted
        earlier = before_message(self._posted, None, or_reply=True)
        return (
            *earlier,
            reply if reply.id else attrs.evolve(reply, id=f"reply-{len(earlier) + 1}"),
        )


def _with_question(messages: tuple[UIMessage, ...], text: str | None) -> tuple[UIMessage, ...]:
    """Add a user message even if its text is unknown, so that two replies do not merge."""
    parts = [TextUIPart(text)] if text else []
    return (*messages, UIMessage(f"question-{len(messages) + 1}", "user", parts))


def _waits_for_a_tool(messages: tuple[UIMessage, ...]) -> bool:
    parts = messages[-1].parts if messages else ()
    return any(isinstance(part, ToolUIPart) and part.state in _WAITING for part in parts)
