"""From the bodies that a page posted to requests that hold the whole transcript so far."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from ...chat import ChatRequest
from ...chat.transport import Trigger, lacks_history
from ...protocol import ChatError, TextUIPart, ToolState, ToolUIPart, UIMessage, read_message
from ...protocol.internal import before_message, dumps, ending_with, read_stored_message
from ..exchange import Exchange, RecordingError
from .source import Budget

_MESSAGE_COST = 1000
_POINTER_COST = 8
_START = re.compile(rb'"type":\s*"start"')
_WAITING = (ToolState.INPUT_AVAILABLE, ToolState.APPROVAL_REQUESTED)


class SharedMessages:
    """Each request repeats the transcript. This reads and keeps a message once, not each time."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._known: dict[tuple[str, int], tuple[Any, UIMessage]] = {}

    def read(
        self, chat: str, items: list[Any], read: Callable[[Any], UIMessage]
    ) -> tuple[UIMessage, ...]:
        self._budget.keep(_POINTER_COST * len(items))
        messages = []
        for place, item in enumerate(items):
            known = self._known.get((chat, place))
            if known is None or known[0] != item:
                self._budget.keep(_MESSAGE_COST + len(dumps(item)))
                known = self._known[chat, place] = item, read(item)
            messages.append(known[1])
        return tuple(messages)


@attrs.frozen
class PostedBody:
    """What a request's body tells."""

    chat: str = ""
    messages: tuple[UIMessage, ...] | None = None
    message: UIMessage | str | None = None
    """The last message alone, from an app that keeps the transcript on its server."""
    trigger: Trigger = "submit-message"
    message_id: str | None = None

    @property
    def has_messages(self) -> bool:
        return self.messages is not None or isinstance(self.message, UIMessage)


def read_posted(body: Any, shared: SharedMessages) -> PostedBody:
    if not isinstance(body, dict):
        return PostedBody()
    chat, target = body.get("id", body.get("chatId")), body.get("messageId")
    regenerates = str(body.get("trigger")).startswith("regenerate")
    posted = PostedBody(
        str(chat) if isinstance(chat, (str, int)) else "",
        trigger="regenerate-message" if regenerates else "submit-message",
        message_id=target if isinstance(target, str) else None,
    )
    last = body.get("message", body.get("prompt"))
    try:
        if isinstance(body.get("messages"), list):
            return attrs.evolve(posted, messages=shared.read(posted.chat, body["messages"], _read))
        if isinstance(last, dict):
            return attrs.evolve(posted, message=shared.read(posted.chat, [last], _read)[0])
    except RecordingError:
        raise
    except (ChatError, ValueError, TypeError, RecursionError):
        return posted  # They are not UI messages.
    return attrs.evolve(posted, message=last) if isinstance(last, str) else posted


def _read(item: Any) -> UIMessage:
    return read_stored_message(item, set())


def still_to_complete(exchanges: list[Exchange]) -> list[tuple[Exchange, PostedBody | None]]:
    """A recording made in front of a page lacks history where that page has posted none."""
    requests = filter(None, (exchange.request for exchange in exchanges))
    chats = {request.conversation_id for request in requests if lacks_history(request)}

    def posted(request: ChatRequest | None) -> PostedBody | None:
        if request is None or request.conversation_id not in chats:
            return None
        whole = None if lacks_history(request) else request.messages
        last = request.messages[0] if whole is None else None
        return PostedBody(request.conversation_id, whole, last, request.trigger, request.message_id)

    return [(exchange, posted(exchange.request)) for exchange in exchanges]


def complete_requests(
    loaded: Iterable[tuple[Exchange, PostedBody]],
    history: Sequence[UIMessage],
    chosen: str | None,
    budget: Budget,
) -> None:
    """Give each exchange its request. `history` came before the chosen chat, or the first."""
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
        self._answer: list[Exchange] = []
        """The latest response, and the resumes that went on with it."""

    def follow(self, exchange: Exchange, posted: PostedBody) -> tuple[UIMessage, ...]:
        """The transcript that `exchange` answers."""
        if exchange.is_resume:
            so_far = self._with_reply()
            is_replay = _START.search(exchange.body, 0, 4096)
            self._answer = [exchange] if is_replay else [*self._answer, exchange]
            return so_far
        self._posted = self._after(posted) if posted.messages is None else posted.messages
        self._answer = [exchange]
        return self._posted

    def _after(self, posted: PostedBody) -> tuple[UIMessage, ...]:
        messages, last = self._with_reply(), posted.message
        if isinstance(last, UIMessage):
            return ending_with(messages, last)
        if posted.trigger == "regenerate-message":
            return before_message(messages, posted.message_id, or_reply=True)
        if last is None and (not self._answer or _waits_for_a_tool(messages)):
            return messages
        # Even a question that cannot be read keeps two answers apart.
        parts = [TextUIPart(last)] if last else []
        return (*messages, UIMessage(f"question-{len(messages) + 1}", "user", parts))

    def _with_reply(self) -> tuple[UIMessage, ...]:
        if not self._answer:
            return self._posted
        reads = (data for exchange in self._answer for _, data in exchange.reads)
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


def _waits_for_a_tool(messages: tuple[UIMessage, ...]) -> bool:
    parts = messages[-1].parts if messages else ()
    return any(isinstance(part, ToolUIPart) and part.state in _WAITING for part in parts)
