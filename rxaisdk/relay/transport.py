"""The transport that passes another's responses through operators."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Self

import attrs

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.body import BodyReader
from ..chat.transport import close_body
from ..protocol import ChatError, ChatHttpError, Limits
from ..protocol.internal import DEFAULT_LIMITS, STREAM_HEADERS, Decoder, http_error, is_success
from .failures import error_response
from .outbox import Outbox, OutboxBody
from .response import EventOperator, RelayedResponse
from .transcripts import ClientTranscript, OnFinish, ResumeCache

# The last keeps nginx from holding the events back.
_HEADERS = {**STREAM_HEADERS, "cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}
_running: dict[asyncio.Task[None], tuple["Relay", Outbox]] = {}  # The loop holds no task itself.


class Relay(ChatTransport):
    """Passes requests to `upstream`, and its responses back through `operators`.

    `send` does not raise: a failure is a response with an error status, or an `error` chunk.

    Args:
        upstream: The route behind the relay.
        operators: Each from events to events, applied afresh for each response.
        on_finish: Takes a `RelayFinishDetails` when a stream has ended in any way, with the
            transcript that the client has. It may be async. The body ends after it.
        forward_headers: The names of the upstream's response headers that the client may see.
        limits: For the upstream's responses.
    """

    def __init__(
        self,
        upstream: ChatTransport,
        *operators: EventOperator,
        on_finish: OnFinish | None = None,
        forward_headers: Iterable[str] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if not isinstance(upstream, ChatTransport):
            raise TypeError("upstream must be a transport, such as HttpChatTransport(url)")
        if not all(map(callable, operators)):
            raise TypeError("each operator must be a function from an Observable to an Observable")
        if isinstance(forward_headers, str):
            raise TypeError("forward_headers must be a list of names")
        self._upstream, self._operators, self._on_finish = upstream, operators, on_finish
        self._forwarded = {name.lower() for name in forward_headers}
        self._limits, self._cache = limits, ResumeCache()

    async def send(self, request: ChatRequest) -> ChatResponse:
        """Post `request` upstream. The response's status, headers and body are for the client."""
        response = await self._relay(request, request, self._upstream.send, is_resume=False)
        return response or error_response(ChatError("send() returned no stream"))

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        """Attach to the chat's running stream. None means that there is none: answer 204."""
        headers = {**self._cache.record(request.conversation_id).headers}
        # The client counts other events than the upstream does, and operators need them all.
        asked = attrs.evolve(
            request, events_received=0, response_headers={**request.response_headers, **headers}
        )
        return await self._relay(request, asked, self._upstream.reconnect, is_resume=True)

    async def __aenter__(self) -> Self:
        await self._upstream.__aenter__()
        self._users += 1
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        try:
            if not self._users:
                await self._let_finish()
        finally:
            await self._upstream.__aexit__(*exc_info)

    async def aclose(self) -> None:
        """Wait for the calls of `on_finish` that are due, and close an upstream with no users."""
        async with self:
            pass

    async def _let_finish(self) -> None:
        loop = asyncio.get_running_loop()
        ending = {
            task
            for task, (relay, outbox) in _running.copy().items()
            if relay is self and outbox.loop is loop and outbox.is_drained.is_set()
        }
        if ending := ending - {asyncio.current_task()}:
            await asyncio.wait(ending)

    async def _relay(
        self,
        request: ChatRequest,
        asked: ChatRequest,
        call: Callable[[ChatRequest], Awaitable[ChatResponse | None]],
        *,
        is_resume: bool,
    ) -> ChatResponse | None:
        try:
            response = await call(asked)
            if response and not is_success(response.status_code):
                raise await self._refused(response)
        except Exception as error:
            shown = self._shown(error.headers) if isinstance(error, ChatHttpError) else {}
            return error_response(error, shown)
        if response is None or (is_resume and response.status_code == 204):
            await close_body(response and response.body)
            return None
        headers, on_finish = response.headers, self._on_finish
        transcript = ClientTranscript(self._cache, request, headers, on_finish, is_resume=is_resume)
        relayed = RelayedResponse(request, transcript, self._limits, is_resume=is_resume)
        task = asyncio.create_task(relayed.run(response.body, self._operators))
        _running[task] = self, relayed.outbox
        task.add_done_callback(_running.pop)
        return ChatResponse(
            200, {**self._shown(headers), **_HEADERS}, OutboxBody(relayed.outbox, task)
        )

    async def _refused(self, response: ChatResponse) -> ChatHttpError:
        status, reader = response.status_code, BodyReader()
        decoder = Decoder(lambda event: None, self._limits, status)
        reader.expect_close()
        await reader.read(response.body, decoder)
        return http_error(status, response.headers, decoder.close().body)

    def _shown(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: content for name, content in headers.items() if name in self._forwarded}
