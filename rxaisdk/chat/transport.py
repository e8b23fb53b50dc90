"""What a chat needs from whatever carries its requests."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import NamedTuple, Self

import attrs

from ..protocol import ChatError
from .request import ChatRequest
from .response import ChatResponse, ClosingBody, close_body

CallNext = Callable[[ChatRequest], Awaitable[ChatResponse | None]]


class Interruption(NamedTuple):
    """A chat has ended its turn by itself: it was stopped, or has failed on the client's side."""

    events_read: int
    """How many events of the last response the chat had read."""
    error: ChatError | None = None
    """None for a stop."""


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

    @property
    def server_name(self) -> str | None:
        """The host that it talks to, if any. A relay keeps that name from its clients."""
        return None

    def on_interrupted(self, request: ChatRequest, interruption: Interruption) -> None:  # noqa: B027
        """Called when the turn whose last request was `request` is stopped or fails."""

    async def aclose(self) -> None:  # noqa: B027
        """Release connections."""

    async def __aenter__(self) -> Self:
        self._users += 1
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        if not self._users:
            await self.aclose()


class TransportWrapper(ChatTransport):
    """A transport around `inner`. Override `handle` to act on each request and its response.

    Resumes, entering and closing are passed on to `inner`.
    """

    def __init__(self, inner: ChatTransport) -> None:
        if not isinstance(inner, ChatTransport):
            raise TypeError("what is wrapped must be a transport, such as HttpChatTransport(url)")
        self.inner = inner
        """The transport that it wraps."""

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        """Return the response to `request`. For a resume, None means that there is no stream.

        `await call_next(request)` asks `inner`, and may be called any number of times. Each
        response that it gives is closed for you, whether you return it, wrap its body or drop it.
        """
        return await call_next(request)

    async def send(self, request: ChatRequest) -> ChatResponse:
        response = await self._handle(request, self.inner.send, is_resume=False)
        if response is None:
            raise TypeError(f"{type(self).__name__}.handle() returned no response to a send")
        return response

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        return await self._handle(request, self.inner.reconnect, is_resume=True)

    @property
    def server_name(self) -> str | None:
        return self.inner.server_name

    def on_interrupted(self, request: ChatRequest, interruption: Interruption) -> None:
        self.inner.on_interrupted(request, interruption)

    async def aclose(self) -> None:
        """Close `inner`, unless it has other users."""
        async with self.inner:  # Leaving closes it only if nobody else has entered it.
            pass

    async def __aenter__(self) -> Self:
        await self.inner.__aenter__()
        return await super().__aenter__()

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await super().__aexit__(*exc_info)
        finally:
            await self.inner.__aexit__(*exc_info)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} around {self.inner!r}>"

    async def _handle(
        self, request: ChatRequest, call: CallNext, *, is_resume: bool
    ) -> ChatResponse | None:
        # The bodies to close. One that comes after they have been closed is closed at once.
        bodies: list[AsyncIterable[bytes]] = []
        is_over = False

        async def call_next(request: ChatRequest) -> ChatResponse | None:
            if response := await call(request):
                bodies.append(response.body)
                if is_over:
                    await close_bodies()
            return response

        async def close_bodies() -> None:
            nonlocal is_over
            is_over = True
            async with AsyncExitStack() as closing:
                while bodies:
                    closing.push_async_callback(close_body, bodies.pop())

        if request.is_resume != is_resume:
            request = attrs.evolve(request, is_resume=is_resume)
        async with AsyncExitStack() as resources:
            resources.push_async_callback(close_bodies)
            response = await self.handle(request, call_next)
            if response is None:
                return None
            if not isinstance(response, ChatResponse):
                kind = type(response).__name__
                raise TypeError(f"{type(self).__name__}.handle() returned a {kind}, not a response")
            if not any(body is response.body for body in bodies):
                # The response has a body of its own, which may still be reading from the others.
                return attrs.evolve(response, body=ClosingBody(response.body, resources.pop_all()))
            bodies[:] = [body for body in bodies if body is not response.body]
        return response
