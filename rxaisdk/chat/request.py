"""A request, and its JSON form."""

import json
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args

import attrs

from .._util.text import excerpt
from ..protocol import ChatError, ChatProtocolError, UIMessage
from ..protocol.internal import ReadOptions, as_messages, before_message, copy_json, ending_with

Trigger = Literal["submit-message", "regenerate-message"]
# The AI SDK's docs post the triggers under these names too.
_OTHER_TRIGGERS = {
    "submit-user-message": "submit-message",
    "regenerate-assistant-message": "regenerate-message",
}


def _as_query(query: Mapping[str, str]) -> Mapping[str, str]:
    return dict(query.items())  # `dict(query)` would give lists for Django's and Flask's.


@attrs.frozen(eq=False)
class RequestContext:
    """How the chat that made a request reads its response. A recording keeps it for playback.

    Each request has its own, and it is compared by identity. So it also tells which request
    `on_interrupted` is about, though a wrapper has changed that request.
    """

    reply_id: str
    """The id that a new reply has until the server names it."""
    is_same_turn: bool
    """Whether the request before this one belongs to the same turn."""
    read_options: ReadOptions


@attrs.frozen(repr=False)
class ChatRequest:
    """One request: the complete transcript, and why it is sent."""

    conversation_id: str
    messages: tuple[UIMessage, ...] = attrs.field(default=(), converter=as_messages)
    trigger: Trigger = "submit-message"
    message_id: str | None = None
    """The message that is edited, regenerated or continued."""
    extra_body: Mapping[str, Any] = attrs.Factory(dict)
    extra_headers: Mapping[str, str] = attrs.Factory(dict)
    response_headers: Mapping[str, str] = attrs.Factory(dict)
    """On a resume: the headers of the response that was cut, with lowercase names."""
    events_received: int = 0
    """On a resume: how many chunks of that response have arrived."""
    query: Mapping[str, str] = attrs.field(factory=dict, converter=_as_query, kw_only=True)
    """On a resume: the query of a client's GET, which is added to the default resume URL."""
    is_from_client: bool = attrs.field(default=False, kw_only=True)
    """It came from `from_json`, so `extra_body` cannot replace a transport's own fields."""
    lacks_history: bool = attrs.field(default=False, kw_only=True)
    """Its client has posted the last message alone, or none. `with_history` adds the rest."""
    is_resume: bool = attrs.field(default=False, kw_only=True, eq=False)
    """Whether it asks for the running stream, and posts nothing."""
    protocol: Literal["ui", "text", "v4"] = attrs.field(default="ui", kw_only=True)
    """What the response should be: a UI message stream, plain text or AI SDK 4's stream."""
    context: RequestContext | None = attrs.field(default=None, kw_only=True, eq=False)
    """How the chat that made it reads the response. It has no bearing on what is posted."""

    def to_json(self) -> dict[str, Any]:
        """The default body: `extra_body`, then `id`, `messages`, `trigger` and `messageId`."""
        body: dict[str, Any] = copy_json(default_body(self))
        return body

    @classmethod
    def from_json(
        cls,
        body: Mapping[str, Any] | str | bytes,
        *,
        extra_headers: Mapping[str, str] | None = None,
    ) -> Self:
        """The request that a client has posted. Keys beyond the protocol's go to `extra_body`.

        Args:
            body: Its JSON, parsed or not. With no `id`, the chat gets a new one. If it has a
                `message` and no `messages`, or is a regenerate with neither, `with_history` can
                add the rest.
            extra_headers: Headers to send on with it, such as the user's cookie.

        Raises:
            ChatProtocolError: It is no chat request. The text says why, and suits a 400.
        """
        try:
            parsed = json.loads(body) if isinstance(body, (str, bytes)) else body
            if not isinstance(parsed, Mapping):
                raise _bad_request("it must be a JSON object with `messages`")
            fields = {key: copy_json(item) for key, item in parsed.items() if key != "messages"}
        except ValueError as error:
            raise _bad_request(f"it is not JSON ({excerpt(str(error))})") from None
        except RecursionError:
            raise _bad_request("it is nested too deeply") from None
        chat_id, message_id = fields.pop("id", None), fields.pop("messageId", None)
        trigger: Any = fields.pop("trigger", None) or "submit-message"
        for key, given in ("id", chat_id), ("messageId", message_id):
            if not isinstance(given, str | None):
                raise _bad_request(f"`{key}` must be a string")
        if isinstance(trigger, str) and trigger in _OTHER_TRIGGERS:
            fields["trigger"], trigger = trigger, _OTHER_TRIGGERS[trigger]
        if trigger not in get_args(Trigger):
            raise _bad_request(f"`trigger` must be {' or '.join(get_args(Trigger))}")
        return cls(
            chat_id or str(uuid.uuid4()),
            _posted_messages(parsed, trigger),
            trigger,
            message_id,
            fields,
            lowercase(extra_headers or {}),
            is_from_client=True,
            lacks_history="messages" not in parsed,
        )

    def with_history(self, stored: Iterable[UIMessage]) -> Self:
        """The request with the `stored` transcript before a message that was posted alone.

        A regenerate with no message gets the transcript before the reply that it replaces.
        A request that came with its complete transcript stays as it is.
        """
        if not self.lacks_history:
            return self
        messages = as_messages(stored)
        named = (m for m in messages if m.id == self.message_id and m.role != "assistant")
        if last := (self.messages[-1] if self.messages else next(named, None)):
            messages = ending_with(messages, last)
        else:
            messages = before_message(messages, self.message_id, or_reply=True)
        return attrs.evolve(self, messages=messages, lacks_history=False)

    def __repr__(self) -> str:
        # The extras are left out: they often hold credentials.
        return (
            f"<ChatRequest {self.trigger} {self.conversation_id!r}, {len(self.messages)} messages>"
        )

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False) | {"context": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        names = {"_is_foreign": "is_from_client", "_lacks_history": "lacks_history"}  # As in 0.2.0.
        ChatRequest.__init__(
            self, **{names.get(k, k): v for k, v in state.items() if k != "_notes"}
        )


def _posted_messages(body: Mapping[str, Any], trigger: Trigger) -> list[UIMessage]:
    if trigger == "regenerate-message" and "messages" not in body and body.get("message") is None:
        return []
    items = body.get("messages", [body["message"]] if "message" in body else None)
    if not isinstance(items, (list, tuple)):
        raise _bad_request("`messages` must be a list of messages")
    messages: list[UIMessage] = []
    for item in items:
        try:
            messages.append(UIMessage.from_json(item))
        except ChatError as error:
            raise _bad_request(f"message {len(messages) + 1}: {error}") from None
    return messages


def _bad_request(problem: str) -> ChatProtocolError:
    return ChatProtocolError(f"the body is no chat request: {problem}")


def joined_fields(request: ChatRequest, own: Mapping[str, Any]) -> dict[str, Any]:
    """The request's extra fields with a transport's `own`."""
    return (
        {**request.extra_body, **own} if request.is_from_client else {**own, **request.extra_body}
    )


def default_body(request: ChatRequest, own: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The body with its messages as they are, which `dumps` writes without a copy."""
    body = {
        **joined_fields(request, own or {}),
        "id": request.conversation_id,
        "messages": request.messages,
        "trigger": request.trigger,
    }
    if request.message_id is not None:
        body["messageId"] = request.message_id
    if _OTHER_TRIGGERS.get(str(posted := request.extra_body.get("trigger"))) == request.trigger:
        body["trigger"] = posted  # The route goes by the name that its own page uses.
    if request.lacks_history and ("message" in body or not request.messages):
        del body["messages"]  # A route would take that one message for the whole chat.
    return body


def lowercase(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): content for name, content in headers.items()}
