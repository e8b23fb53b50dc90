"""What a chat needs from whatever carries its requests."""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack
from typing import Any, Literal, Self, get_args

import attrs

from .._util.text import excerpt
from ..protocol import ChatConnectionError, ChatError, ChatProtocolError, UIMessage
from ..protocol.internal import as_messages, copy_json, ending_with, without_url_secrets
from .notes import Notes

Trigger = Literal["submit-message", "regenerate-message"]


@attrs.frozen(repr=False)
class ChatRequest:
    """One request: the whole transcript, and why it is sent."""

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
    _notes: Notes = attrs.field(factory=Notes, eq=False, kw_only=True)
    """How the chat reads the answer, as JSON. A recording stores it for playback."""
    _is_foreign: bool = attrs.field(default=False, eq=False, kw_only=True)
    """It came from a client, whose fields must not replace those that a transport sets."""
    _lacks_history: bool = attrs.field(default=False, eq=False, kw_only=True)
    """Its client has posted the last message alone."""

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
                `message` and no `messages`, `with_history` can add the rest.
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
        if trigger not in get_args(Trigger):
            raise _bad_request(f"`trigger` must be {' or '.join(get_args(Trigger))}")
        return cls(
            chat_id or str(uuid.uuid4()),
            _posted_messages(parsed),
            trigger,
            message_id,
            fields,
            lowercase(extra_headers or {}),
            is_foreign=True,
            lacks_history="messages" not in parsed,
        )

    def with_history(self, stored: Iterable[UIMessage]) -> Self:
        """The request with the `stored` transcript before a message that was posted alone.

        A request that came with its whole transcript stays as it is.
        """
        if not self._lacks_history:
            return self
        messages = ending_with(as_messages(stored), self.messages[-1])
        return attrs.evolve(self, messages=messages, lacks_history=False)

    def __repr__(self) -> str:
        # The extras are left out: they often hold credentials.
        return (
            f"<ChatRequest {self.trigger} {self.conversation_id!r}, {len(self.messages)} messages>"
        )


def _posted_messages(body: Mapping[str, Any]) -> list[UIMessage]:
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
    return {**request.extra_body, **own} if request._is_foreign else {**own, **request.extra_body}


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
    if request._lacks_history and "message" in body:
        del body["messages"]  # A route would take that one message for the whole chat.
    return body


def lacks_history(request: ChatRequest) -> bool:
    return request._lacks_history


def notes_of(request: ChatRequest) -> Notes:
    return request._notes


def lowercase(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): content for name, content in headers.items()}


@attrs.frozen
class ChatResponse:
    """A response whose body may still be arriving. If `body` has `aclose`, the chat calls it."""

    status_code: int
    headers: dict[str, str] = attrs.field(converter=lowercase, repr=False)
    body: AsyncIterable[bytes] = attrs.field(repr=False)


class ChatTransport(ABC):
    """Carries requests. Overriding `send` is enough; to abort, the chat cancels the task.

    Many chats can share one. It counts those that entered it, and closes when the last leaves.
    """

    _users = 0

    @abstractmethod
    async def send(self, request: ChatRequest) -> ChatResponse:
        """Post `request`, and return as soon as the response's headers are in."""

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        """Attach to the chat's running stream. None means that there is nothing to resume."""
        return None

    async def aclose(self) -> None:  # noqa: B027
        """Release connections."""

    async def __aenter__(self) -> Self:
        self._users += 1
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        if not self._users:
            await self.aclose()


class ClosingBody:
    """A body that releases `resources` when it ends or is closed, even if it was never read."""

    def __init__(self, chunks: AsyncGenerator[bytes, None], resources: AsyncExitStack) -> None:
        self._resources = resources
        resources.push_async_callback(chunks.aclose)
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._chunks)
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        await self._resources.aclose()


def with_body(
    response: ChatResponse,
    chunks: AsyncGenerator[bytes, None],
    headers: Mapping[str, str] | None = None,
) -> ChatResponse:
    """`response` with another body, which closes the old one."""
    resources = AsyncExitStack()
    resources.push_async_callback(close_body, response.body)
    body = ClosingBody(chunks, resources)
    return ChatResponse(response.status_code, headers or response.headers, body)


async def close_body(body: object) -> None:
    if aclose := getattr(body, "aclose", None):
        await aclose()


def as_chat_error(error: BaseException, source: str = "the transport") -> ChatError:
    """Give a failure in code that is not ours the shape of the others."""
    if isinstance(error, ChatError):
        return error
    kind = ChatConnectionError if isinstance(error, (OSError, EOFError)) else ChatError
    detail = excerpt(without_url_secrets(str(error)[:2000]), 200)
    wrapped = kind(f"{source} raised {type(error).__name__}{': ' if detail else ''}{detail}")
    wrapped.__cause__ = error
    return wrapped
