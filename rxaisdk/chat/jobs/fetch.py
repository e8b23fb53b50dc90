"""One request: sending it, and feeding its response to the chat's pipeline."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs
from reactivex import Observable, abc

from ..._util.inbox import Inbox
from ...operators.chain import EndCheck
from ...operators.stage import Sink, join
from ...protocol import ChatError, ResponseInfo, UIStreamEvent
from ...protocol.internal import (
    Closed,
    Opened,
    Posted,
    ReadOptions,
    ResponseReader,
    as_chat_error,
    is_success,
    open_reader,
)
from ..body import BodyReader, read_http_error
from ..request import ChatRequest
from ..response import ChatResponse
from ..state.effects import Fetch, RequestSent
from ..state.reports import Advanced, Sending
from ..transport import ChatTransport, Interruption
from .turn_log import TurnLog

Push = Callable[[Any], None]
"""Puts an event or an `Action` into the chat's scan."""

ReadResponse = Callable[[BodyReader, ResponseInfo, EndCheck | None], Observable[UIStreamEvent]]
"""The pipeline from a body to its events, which `pipeline.py` supplies."""


class FetchProgress(NamedTuple):
    """What a resume takes over from the request before it."""

    asked_at: float | None = None
    chunks: int = 0
    """How many the server has sent, counted before the user's operators."""


class Fetcher:
    """The IO of one `Fetch`. A resume continues from the `previous` request's progress."""

    def __init__(
        self, job: Fetch, previous: FetchProgress, options: ReadOptions, has_operators: bool
    ) -> None:
        self._job, self._options, self._has_operators = job, options, has_operators
        self._asked_at = previous.asked_at if job.request.events_received else None
        self._chunks_seen = previous.chunks if job.follows_cut else 0
        # Operators keep state for each response, so ask the server to start again if it can.
        self._chunks_skipped = 0 if self._options.resume_is_replay else self._chunks_seen
        self._status_code: int | None = None
        self._body: BodyReader | None = None
        self._check: EndCheck | None = None
        self._subscription: abc.DisposableBase | None = None
        self._is_dropped = self._is_closing = False

    async def run(
        self, transport: ChatTransport, read: ReadResponse, push: Push, turn_log: TurnLog
    ) -> Opened | Closed:
        """Push all but the last report, which it returns once the connection is closed."""
        job, loop, pause = self._job, asyncio.get_running_loop(), 0.0
        if job.pause:
            began = loop.time()
            await job.pause.wait()
            pause = loop.time() - began
        sent = RequestSent(loop.time(), pause, job.request.is_resume)
        self._asked_at = sent.time if self._asked_at is None else self._asked_at
        push(Sending(sent))
        with turn_log.request(job.request, job.tries) as headers:
            end = await self._exchange(transport, self._request(headers), read, push)
            turn_log.response(self._status_code, end.cause if isinstance(end, Closed) else None)
        if self._check and not self._is_dropped and self.progress().chunks > self._chunks_seen:
            push(Advanced())
        return end

    async def _exchange(
        self, transport: ChatTransport, request: ChatRequest, read: ReadResponse, push: Push
    ) -> Opened | Closed:
        is_resume = request.is_resume
        try:
            response = await (transport.reconnect if is_resume else transport.send)(request)
            if response is None and not is_resume:
                raise TypeError("send() returned None")
            opened = Opened(response.status_code, response.headers) if response else Opened(204)
        except Exception as error:
            return Closed(as_chat_error(error))
        self._status_code = opened.status_code
        if response is None:
            return opened
        if not self._is_dropped:  # It is dropped if the transport has swallowed the cancellation.
            push(opened)
        if not (is_success(opened.status_code) or self._is_dropped):
            return Closed(await read_http_error(response))
        clock = asyncio.get_running_loop().time
        info = ResponseInfo(is_resume=is_resume, asked_at=self._asked_at, clock=clock)
        return Closed(await self._read_body(response, info, read, push))

    def progress(self) -> FetchProgress:
        chunks = self._chunks_skipped + (self._check.reader.chunks_delivered if self._check else 0)
        return FetchProgress(self._asked_at, max(chunks, self._chunks_seen))

    def expect_close(self) -> None:
        self._is_closing = True
        if self._body:
            self._body.expect_close()

    def drop(self) -> None:
        """Push nothing more, not even the rest of the read that is being parsed."""
        self._is_dropped = True
        if self._subscription:
            self._subscription.dispose()
        if self._body:
            self._body.stop()

    def as_received(self, interruption: Interruption) -> Interruption:
        """`interruption`, with the events counted as the server sent them, before any operator."""
        if self._check is None:
            return interruption
        return interruption._replace(events_read=self._check.reader.events_read)

    async def _read_body(
        self, response: ChatResponse, info: ResponseInfo, read: ReadResponse, push: Push
    ) -> ChatError | None:
        body = self._body = BodyReader(response.body)
        ended: Inbox[None] = Inbox()

        def on_end(error: ChatError | None) -> None:
            body.dispose()
            ended.end(error)

        if self._is_closing:
            body.expect_close()
        if self._is_dropped:
            on_end(None)
        else:
            if self._has_operators:
                self._check = EndCheck(self._unfiltered_reader(), body.expect_close)
            self._subscription = join(read(body, info, self._check), Sink(push, on_end))
        await body.read()
        await ended.ready()  # An operator may emit after the body has ended.
        self._body = self._subscription = None
        return as_chat_error(ended.error) if ended.error else None

    def _unfiltered_reader(self) -> ResponseReader:
        # It only has to tell how the stream ends. The chat's own reader checks all the rest.
        options = ReadOptions(require_finish=self._options.require_finish, skips_unknown_calls=True)
        return open_reader(Posted(()), options)

    def _request(self, headers: Mapping[str, str]) -> ChatRequest:
        request = self._job.request
        if headers:
            request = attrs.evolve(request, extra_headers={**request.extra_headers, **headers})
        if self._has_operators and request.is_resume:
            return attrs.evolve(request, events_received=self._chunks_skipped)
        return request
