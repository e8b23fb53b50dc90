"""The transport that passes another's responses through operators."""

import asyncio
from collections.abc import Iterable, Mapping

import attrs

from ..chat import ChatRequest, ChatResponse, ChatTransport, TransportWrapper
from ..chat.body import read_http_error
from ..chat.response import close_body
from ..operators.chain import EventOperator, require_operators
from ..protocol import ChatError, ChatHttpError, Limits
from ..protocol.internal import DEFAULT_LIMITS, STREAM_HEADERS, is_success
from .failures import error_response
from .outbox import Outbox, OutboxBody
from .response import RelayedResponse
from .transcripts import ClientTranscript, OnFinish, ResumeCache

# `x-accel-buffering` keeps nginx from holding the events back.
_HEADERS = {**STREAM_HEADERS, "cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}
_running: dict[asyncio.Task[None], tuple["Relay", Outbox]] = {}  # The loop holds tasks weakly.


class Relay(TransportWrapper):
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
        super().__init__(upstream)
        if isinstance(forward_headers, str):
            raise TypeError("forward_headers must be a list of names")
        self._operators, self._on_finish = require_operators(operators), on_finish
        self._forwarded = {name.lower() for name in forward_headers}
        self._limits, self._cache = limits, ResumeCache()

    async def send(self, request: ChatRequest) -> ChatResponse:
        """Post `request` upstream. The response's status, headers and body are for the client."""
        response = await self._relay(attrs.evolve(request, is_resume=False, context=None))
        return response or error_response(ChatError("send() returned no stream"))

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        """Attach to the chat's running stream. None means that there is none: answer 204."""
        return await self._relay(attrs.evolve(request, is_resume=True, context=None))

    async def aclose(self) -> None:
        """Wait for the calls of `on_finish` that are due, and close an upstream with no users."""
        loop = asyncio.get_running_loop()
        ending = {
            task
            for task, (relay, outbox) in _running.copy().items()
            if relay is self and outbox.loop is loop and outbox.is_drained.is_set()
        }
        if ending := ending - {asyncio.current_task()}:
            await asyncio.wait(ending)
        await super().aclose()

    async def _relay(self, request: ChatRequest) -> ChatResponse | None:
        """The request has lost its `context`: the relay, not that chat, reads the upstream."""
        try:
            response = await (
                self._resume(request) if request.is_resume else self.inner.send(request)
            )
            if response and not is_success(response.status_code):
                raise await read_http_error(response)
        except Exception as error:
            shown = self._shown(error.headers) if isinstance(error, ChatHttpError) else {}
            return error_response(error, shown)
        if response is None or (request.is_resume and response.status_code == 204):
            await close_body(response and response.body)
            return None
        headers = response.headers
        relayed = RelayedResponse(
            request, ClientTranscript(self._cache, request, headers, self._on_finish)
        )
        task = asyncio.create_task(relayed.run(response.body, self._operators, self._limits))
        _running[task] = self, relayed.outbox
        task.add_done_callback(_running.pop)
        return ChatResponse(
            200, {**self._shown(headers), **_HEADERS}, OutboxBody(relayed.outbox, task)
        )

    async def _resume(self, request: ChatRequest) -> ChatResponse | None:
        headers = {
            **request.response_headers,
            **self._cache.record(request.conversation_id).headers,
        }
        # Ask for a replay: the client's count is of other events, and operators need them all.
        return await self.inner.reconnect(
            attrs.evolve(request, events_received=0, response_headers=headers)
        )

    def _shown(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: content for name, content in headers.items() if name in self._forwarded}
