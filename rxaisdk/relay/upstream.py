"""Asking a relay's upstream, and asking again, so that the operators see one stream."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Self

import attrs
from reactivex import abc
from reactivex.internal import noop

from .._util.callbacks import log
from ..chat import ChatRequest, ChatResponse, ChatTransport, Reconnect, Retry
from ..chat.backoff import Attempt, Pause, next_attempt
from ..chat.body import BodyReader, read_http_error
from ..chat.pipeline import response_events
from ..chat.response import close_body
from ..chat.state.requests import cut_fields
from ..operators.stage import Sink, join
from ..protocol import (
    ChatConnectionError,
    ChatError,
    ChatProtocolError,
    Limits,
    ResetStepEvent,
    ResponseInfo,
    UIStreamEvent,
)
from ..protocol.internal import (
    Closed,
    Input,
    Opened,
    Posted,
    ReadOptions,
    ReadStage,
    ResponseReader,
    Resumed,
    as_chat_error,
    is_success,
    reply_of,
    reply_place,
)

Room = Callable[[], Awaitable[object] | None]
_READING, _CLOSING, _CLOSED = ReadStage.READING, ReadStage.CLOSING, ReadStage.CLOSED


class UpstreamOptions(NamedTuple):
    """The options of `Relay` that bear on its upstream."""

    retry: Retry | None
    reconnect: Reconnect | None
    limits: Limits


class UpstreamEvents(abc.DisposableBase):
    """The events that answer one request, for one subscriber, however many responses that takes.

    As in a chat, `next_attempt` says when to ask again, and the reader takes out what a replay
    repeats. It completes or fails by the reader's end-of-stream rule.
    """

    def __init__(
        self, transport: ChatTransport, request: ChatRequest, options: UpstreamOptions
    ) -> None:
        self.info = ResponseInfo(is_resume=request.is_resume)
        self.server_name = transport.server_name
        self.has_events_since_detach = False
        self.has_ended = False
        """The subscriber has been told how the stream ended."""
        self._transport, self._request, self._options = transport, request, options
        self._reader = _first_reader(request)
        self._attempt = Attempt(request.is_resume, 0, Pause())
        self._response: ChatResponse | None = None
        self._body: BodyReader | None = None
        self._parsing: abc.DisposableBase | None = None
        self._task: asyncio.Task[None] | None = None
        self._observer: abc.ObserverBase[UIStreamEvent] = Sink(noop)
        self._subscribed = asyncio.Event()
        self._is_disposed = self._is_detached = self._owes_resume = False

    async def open(self) -> ChatResponse | None:
        """The first response that has a stream. None if a resume finds none.

        Raises the `ChatError` of the request, once there are to be no more tries.
        """
        request, reader = self._request, self._reader
        await self._ask(request)
        while not self._response and (attempt := self._next_attempt()):
            if attempt.is_resume and not _may_resume_unanswered(request):
                break
            await attempt.pause.wait()
            if attempt.is_resume:
                await self._resume()
            else:
                self._reader = reader
                await self._ask(request)
        if self._response or (request.is_resume and not self._reader.state.ending.error):
            return self._response
        raise self._reader.concluded().error or ChatError("send() returned no stream")

    def start(self, room: Room) -> asyncio.Task[None]:
        """Read what `open` has found. What `room` returns is awaited before each further read."""
        self._task = asyncio.create_task(self._read(room))
        return self._task

    def detach(self) -> None:
        """The client has left. Close the connection, and ask once whether the run goes on.

        A route that is not resumable takes the close for a stop, and so calls its model no longer.
        """
        self._is_detached = True
        if self._reader.state.stage is _READING:
            self._step(Closed(ChatConnectionError("the client has left")))
            self._owes_resume = self._reader.state.ending.error is not None

    def attach(self, observer: abc.ObserverBase[UIStreamEvent], _: object = None) -> Self:
        """Subscribe. Reading waits for this."""
        self._observer = observer
        self._subscribed.set()
        return self

    def dispose(self) -> None:
        self._observer, self._is_disposed = Sink(noop), True
        self._stop_parsing()

    async def aclose(self) -> None:
        self.dispose()
        if self._task:
            if not self._body:  # A body stops by itself, once the server has had time to save.
                self._task.cancel()
            await asyncio.wait([self._task])
        try:
            await close_body(self._response and self._response.body)  # If it was never read.
        except Exception:
            log.exception("The upstream of a relay could not be closed")

    # Asking

    def _next_attempt(self) -> Attempt | None:
        options, last, ending = self._options, self._attempt, self._reader.state.ending
        attempt = next_attempt(options.retry, options.reconnect, last.is_resume, last.tries, ending)
        if self._owes_resume:
            attempt, self._owes_resume = Attempt(True, 0, Pause()), False
        self._attempt = attempt or last
        return attempt

    async def _resume(self) -> None:
        cut = cut_fields(self._reader)
        cut["response_headers"] = {**self._request.response_headers, **cut["response_headers"]}
        self._step(Resumed(str(uuid.uuid4()), is_automatic=True))
        await self._ask(attrs.evolve(self._request, is_resume=True, **cut))

    async def _ask(self, request: ChatRequest) -> None:
        transport = self._transport
        try:
            response = await (transport.reconnect if request.is_resume else transport.send)(request)
            if response and not is_success(response.status_code):
                raise await read_http_error(response)
            if response and not (request.is_resume and response.status_code == 204):
                self._response = response
                return self._step(Opened(response.status_code, response.headers))
            await close_body(response and response.body)
        except Exception as error:
            return self._step(Closed(as_chat_error(error)))
        self._reader = self._reader.step(Opened(204))
        # The reader expects a 204 only after a cut. To the first request, it ends the asking too.
        if self._reader.state.stage is not _CLOSED:
            self._reader = ResponseReader(ReadOptions())

    # Reading

    async def _read(self, room: Room) -> None:
        await self._subscribed.wait()
        while not self._is_disposed:
            if self._response:
                await self._read_body(self._response, room)
            if self._is_disposed or not (attempt := self._next_attempt()):
                break
            await attempt.pause.wait()
            await self._resume()
        error = self._reader.concluded().error
        if not (error and self._is_detached and not self.has_events_since_detach):
            self.has_ended = True
            self._observer.on_error(error) if error else self._observer.on_completed()

    async def _read_body(self, response: ChatResponse, room: Room) -> None:
        body = self._body = BodyReader(response.body, room)
        events = body.pipe(response_events(self._options.limits, self.info))
        self._parsing = join(events, Sink(self._step, lambda error: self._step(Closed(error))))
        if self._reader.state.stage is _CLOSED:
            self._stop_parsing()
        await body.read()
        self._response = self._body = self._parsing = None

    def _step(self, item: Input) -> None:
        before = self._reader
        resumption = before.state.resumption
        was_waiting = bool(resumption and resumption.is_waiting)
        reader = before.step(item)
        if resumption and _is_another_reply(before, reader, was_waiting):
            # A chat would show it in place of its own, but a relay cannot take back what it sent.
            error = ChatProtocolError("the resumed stream is not the reply that was cut")
            reader = before.step(Closed(error))
        self._reader, stage = reader, reader.state.stage
        if stage is _CLOSED:
            self._stop_parsing()
            if type(item) is not Closed:  # It is the event at fault.
                return
        elif stage is _CLOSING and self._body:
            self._body.expect_close()
        for event in reader.new_events:
            self.has_events_since_detach = self._is_detached
            self._observer.on_next(event)

    def _stop_parsing(self) -> None:
        if self._parsing:
            self._parsing.dispose()


def _first_reader(request: ChatRequest) -> ResponseReader:
    if request.is_resume:  # It may begin anywhere, even after the calls that it speaks of.
        return ResponseReader(ReadOptions(skips_unknown_calls=True)).step(Posted(()))
    previous = next((m for m in reversed(request.messages) if m.role == "assistant"), None)
    posted = Posted(request.messages, request.trigger, request.message_id)
    return ResponseReader(ReadOptions(), previous_reply=previous).step(posted)


def _may_resume_unanswered(request: ChatRequest) -> bool:
    """Whether the reader could tell the reply to `request` from the one before it.

    An edit or a regenerate has dropped that from the transcript, and a message alone lacks it.
    """
    is_plain = request.trigger == "submit-message" and request.message_id is None
    return request.is_resume or (is_plain and not request.lacks_history)


def _is_another_reply(before: ResponseReader, after: ResponseReader, was_waiting: bool) -> bool:
    """Whether a resumed stream has turned out to be another message, or another text for this."""
    if reply_place(after.snapshot) != reply_place(before.snapshot):
        return True
    is_rebuilt = was_waiting and after.new_events
    if not is_rebuilt or any(type(event) is ResetStepEvent for event in after.new_events):
        return False
    return not reply_of(after.snapshot).text.startswith(reply_of(before.snapshot).text)
