"""The transport that passes another's responses through operators."""

import asyncio
import re
from collections.abc import Iterable, Mapping

import attrs

from ..chat import ChatRequest, ChatResponse, ChatTransport, Reconnect, Retry, TransportWrapper
from ..operators.chain import EventOperator, require_operators
from ..protocol import ChatError, ChatHttpError, Limits
from ..protocol.internal import DEFAULT_LIMITS, STREAM_HEADERS
from .cache import ResumeCache
from .failures import error_response
from .outbox import OutboxBody
from .response import RelayedResponse
from .transcripts import ClientTranscript, OnFinish
from .upstream import UpstreamEvents, UpstreamOptions

# `x-accel-buffering` keeps nginx from holding the events back.
_HEADERS = {**STREAM_HEADERS, "cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}
_SHUTDOWN_SECONDS = 5.0
_START_INDEX = "startIndex"  # With it, Workflow's client says how many chunks it has had.
# The loop holds tasks weakly.
_running: dict[asyncio.Task[None], tuple["Relay", RelayedResponse]] = {}


class Relay(TransportWrapper):
    """Passes requests to `upstream`, and its responses back through `operators`.

    `send` does not raise: a failure is a response with an error status, or an `error` chunk.
    Under WSGI, use `rxaisdk.blocking.BlockingRelay`.

    Args:
        upstream: The route behind the relay.
        operators: Functions from one observable of events to another, applied to each response.
        on_finish: Takes a `RelayFinishDetails` when a stream has ended in any way, with the
            transcript that the client has. It may be async. The body ends after it returns, or
            with an `error` chunk if it raises. If the client has left and the upstream still
            finishes the reply, it is called again with the complete reply.
        retry: As on a chat, for the requests to the upstream.
        reconnect: As on a chat. The operators and the client see one stream, with no cut.
        forward_headers: The names of the upstream's response headers that the client may see.
        limits: For the upstream's responses.
    """

    def __init__(
        self,
        upstream: ChatTransport,
        *operators: EventOperator,
        on_finish: OnFinish | None = None,
        retry: Retry | None = None,
        reconnect: Reconnect | None = None,
        forward_headers: Iterable[str] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(upstream)
        if isinstance(forward_headers, str):
            raise TypeError("forward_headers must be a list of names")
        self._operators, self._on_finish = require_operators(operators), on_finish
        self._forwarded = {name.lower() for name in forward_headers}
        self._options, self._cache = UpstreamOptions(retry, reconnect, limits), ResumeCache()

    async def send(self, request: ChatRequest) -> ChatResponse:
        """Send `request` to the upstream, and return the response to send to the client."""
        response = await self._respond(attrs.evolve(request, is_resume=False), self._on_finish)
        assert response
        return response

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        """Resume the chat's running stream. If there is none, return None: respond with 204."""
        return await self._respond(attrs.evolve(request, is_resume=True), self._on_finish)

    async def aclose(self) -> None:
        """Wait for pending calls of `on_finish`, and close the upstream if nothing else uses it.

        A reply whose client has left gets 5 s to finish. `on_finish` then gets what has arrived.
        """
        loop = asyncio.get_running_loop()
        ending = {
            task: relayed
            for task, (relay, relayed) in _running.copy().items()
            if relay is self and relayed.outbox.loop is loop and relayed.outbox.is_drained.is_set()
            if task is not asyncio.current_task()
        }
        if ending:
            await asyncio.wait(ending, timeout=_SHUTDOWN_SECONDS)
            for relayed in ending.values():
                relayed.stop()
            await asyncio.wait(ending)
        await super().aclose()

    async def _respond(
        self, request: ChatRequest, on_finish: OnFinish | None
    ) -> ChatResponse | None:
        # The relay reads the upstream, and not the chat that may have made the request.
        request = attrs.evolve(request, context=None)
        transcript = ClientTranscript(self._cache, request, on_finish)
        asked, skipped = self._resume(request, transcript) if request.is_resume else (request, 0)
        upstream = UpstreamEvents(self.inner, asked, self._options)
        try:
            response = await upstream.open()
        except ChatError as error:
            shown = self._shown(error.headers) if isinstance(error, ChatHttpError) else {}
            return error_response(error, self.server_name, shown)
        if response is None:
            return None
        transcript.open(response.headers)
        relayed = RelayedResponse(upstream, transcript, skipped)
        task = asyncio.create_task(relayed.run(self._operators))
        _running[task] = self, relayed
        task.add_done_callback(_running.pop)
        body = OutboxBody(relayed.outbox, relayed.reported)
        return ChatResponse(200, {**self._shown(response.headers), **_HEADERS}, body)

    def _resume(
        self, request: ChatRequest, transcript: ClientTranscript
    ) -> tuple[ChatRequest, int]:
        """What to ask the upstream, and how many chunks of the result the client has had."""
        query, index = request.query, request.query.get(_START_INDEX, "")
        had = int(index) if re.fullmatch("[0-9]{1,15}", index) else 0
        received, skipped = had, 0
        if self._operators or transcript.is_stored or self._options.reconnect:
            # These need the whole stream, and the client's count is of the chunks that left here.
            received, skipped = 0, had
            query = {**query, _START_INDEX: "0"} if index else query
        headers = {**request.response_headers, **transcript.record.headers}
        asked = attrs.evolve(request, response_headers=headers, query=query)
        return attrs.evolve(asked, events_received=received), skipped

    def _shown(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: content for name, content in headers.items() if name in self._forwarded}


class HostedRelay(Relay):
    """A relay for `BlockingRelay`, in which each response has an `on_finish` of its own."""

    async def respond(
        self, request: ChatRequest, on_finish: OnFinish | None
    ) -> ChatResponse | None:
        return await self._respond(request, on_finish)
