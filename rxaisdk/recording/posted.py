"""From the bodies that a page posted to requests that hold the whole transcript so far."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from ..chat import ChatRequest
from ..chat.transport import Trigger
from ..protocol import ChatError, TextUIPart, ToolState, ToolUIPart, UIMessage, read_message
from ..protocol.model.json_values import dumps
from ..protocol.wire.stored import read_stored_message
from .exchange import Exchange, RecordingError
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
class Posted:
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


def read_posted(body: Any, shared: SharedMessages) -> Posted:
    if not isinstance(body, dict):
        return Posted()
    chat, target = body.get("id", body.get("chatId")), body.get("messageId")
    regenerates = str(body.get("trigger")).startswith("regenerate")
    posted = Posted(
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


def complete_requests(
    loaded: Iterable[tuple[Exchange, Posted]],
    history: Sequence[UIMessage],
    chosen: str | None,
    budget: Budget,
) -> None:
    """Give each exchange its request. `history` came before the chosen chat, or the first."""
    chats: dict[str, _Chat] = {}
    latest = ""
    for exchange, posted in loaded:
        latest = posted.chat or (latest if exchange.is_resume else "")
        if latest not in chats:
            has_history = latest == chosen or (chosen is None and not chats)
            chats[latest] = _Chat(history if has_history else ())
        messages = chats[latest].follow(exchange, posted)
        budget.keep(_POINTER_COST * len(messages))
        exchange.request = ChatRequest(latest, messages, posted.trigger, posted.message_id)


class _Chat:
    """One chat's transcript, as its server has it."""

    def __init__(self, history: Sequence[UIMessage]) -> None:
        self._posted = tuple(history)
        self._answer: list[Exchange] = []
        """The latest response, and the resumes that went on with it."""

    def follow(self, exchange: Exchange, posted: Posted) -> tuple[UIMessage, ...]:
        """The transcript that `exchange` answers."""
        if exchange.is_resume:
            so_far = self._with_reply()
            is_replay = _START.search(exchange.body, 0, 4096)
            self._answer = [exchange] if is_replay else [*self._answer, exchange]
            return so_far
        self._posted = self._after(posted) if posted.messages is None else posted.messages
        self._answer = [exchange]
        return self._posted

    def _after(self, posted: Posted) -> tuple[UIMessage, ...]:
        messages, last = self._with_reply(), posted.message
        if isinstance(last, UIMessage):
            # The browser makes up the id of a reply that came without one.
            return (*_before(messages, last.id, or_reply=last.role == "assistant"), last)
        if posted.trigger == "regenerate-message":
            return _before(messages, posted.message_id, or_reply=True)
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
        earlier = _before(self._posted, None, or_reply=True)
        return (
            *earlier,
            reply if reply.id else attrs.evolve(reply, id=f"reply-{len(earlier) + 1}"),
        )


def _before(
    messages: tuple[UIMessage, ...], message_id: str | None, *, or_reply: bool
) -> tuple[UIMessage, ...]:
    """The messages before the one with this id or, failing that, before a closing reply."""
    ids = [message.id for message in messages] if message_id else []
    if message_id and message_id in ids:
        return messages[: ids.index(message_id)]
    return messages[:-1] if or_reply and messages and messages[-1].role == "assistant" else messages


def _waits_for_a_tool(messages: tuple[UIMessage, ...]) -> bool:
    parts = messages[-1].parts if messages else ()
    return any(isinstance(part, ToolUIPart) and part.state in _WAITING for part in parts)
