"""One response on its way through a relay.

upstream ─► Decoder ─► fold ─► operators ─► Mender ─► Outbox ─► client
                                                         └────► Account ─► on_finish
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable, Sequence
from threading import get_ident
from typing import Any, Self

from reactivex import Observable, Observer, abc
from reactivex.disposable import Disposable
from reactivex.subject import Subject

from .._util.callbacks import call_and_log, log
from ..chat import ChatRequest
from ..chat.body import BodyReader
from ..chat.transport import close_body
from ..operators.rewrite import joins_midway
from ..operators.stage import Operator
from ..protocol import AiStreamError, ChatError, DoneEvent, ErrorEvent, Limits, UIStreamEvent
from ..protocol.internal import (
    Decoder,
    Opened,
    Posted,
    ReadOptions,
    ReadStage,
    SingleResponse,
    fast_evolve,
)
from .failures import chunk_text, without_addresses
from .outbox import Outbox
from .repair import StreamRepairer
from .transcripts import ClientTranscript

EventOperator = Operator[UIStreamEvent, UIStreamEvent]

_READING = ReadStage.READING


class RelayedResponse:
    def __init__(
        self, request: ChatRequest, transcript: ClientTranscript, limits: Limits, *, is_resume: bool
    ) -> None:
        self.outbox = Outbox(transcript.add)
        self._transcript, self._is_resume = transcript, is_resume
        # A resume may begin anywhere, so it is judged by itself, and its calls may be unknown.
        posted = Posted(request.messages, request.trigger, request.message_id)
        self._upstream = SingleResponse(
            Posted(()) if is_resume else posted, ReadOptions(skips_unknown_calls=is_resume)
        )
        self._upstream.step(Opened())
        self._reader, self._decoder = BodyReader(), Decoder(self._on_upstream, limits)
        self._source = _UpstreamEvents(self.outbox.loop)
        self._repairer = StreamRepairer(self.outbox.put, transcript.reply_id, is_resume=is_resume)
        self._forward: Callable[[UIStreamEvent], None] = self._on_next
        self._thread = get_ident()
        self._handed_over: deque[tuple[Callable[[Any], None], Any]] = deque()
        self._reading: asyncio.Task[None] | None = None
        self._upstream_error: ChatError | None = None
        self._cause: Exception | None = None

    async def run(self, body: AsyncIterable[bytes], operators: Sequence[EventOperator]) -> None:
        outbox, subscription = self.outbox, self._subscribe(operators)
        reading = self._reading = asyncio.create_task(self._read(body))
        try:
            await outbox.is_drained.wait()
        except asyncio.CancelledError:  # The loop is shutting down.
            outbox.leave()
            raise
        finally:
            self._stop_reading()
            call_and_log(subscription.dispose)
            await asyncio.wait([reading])
            try:
                await close_body(body)  # The reading may never have begun.
            except Exception:
                log.exception("The upstream of a relay could not be closed")
            await self._transcript.close(self._cause, has_left=outbox.has_left)
            outbox.close()

    def _subscribe(self, operators: Sequence[EventOperator]) -> abc.DisposableBase:
        events: Observable[UIStreamEvent] = self._source
        if operators:
            self._forward = self._source.on_next
        token = joins_midway.set(self._is_resume)
        try:
            for operator in operators:
                events = operator(events)
            return events.subscribe(Observer(self._from_operators, self._on_end, self._on_end))
        except Exception as error:
            self._end(error)
            return Disposable()
        finally:
            joins_midway.reset(token)

    # From the upstream to the operators

    async def _read(self, body: AsyncIterable[bytes]) -> None:
        await self._source.is_wanted.wait()
        cause = await self._reader.read(_Paced(body, self.outbox), self._decoder)
        self._reading = None
        error = self._upstream_error = self._upstream.close(self._decoder.close(cause))
        try:
            if error is None or isinstance(error, AiStreamError):
                self._source.on_completed()
            else:
                self._source.on_error(error)
        except Exception as raised:
            self._end(raised)

    def _on_upstream(self, event: UIStreamEvent) -> None:
        upstream = self._upstream
        upstream.snapshot, _ = upstream.reader.step(upstream.snapshot, event)
        if (stage := upstream.reader.stage) is not _READING:
            if stage is ReadStage.CLOSED:
                return self._decoder.stop()
            self._reader.expect_close()
            if isinstance(event, DoneEvent):
                return
            if isinstance(event, ErrorEvent):
                event = fast_evolve(event, error_text=without_addresses(event.error_text))
        try:
            self._forward(event)
        except Exception as error:
            self._end(error)

    def _stop_reading(self) -> None:
        # After its last event, the upstream gets its moment to save the chat.
        if self._reading and self._upstream.reader.stage is not ReadStage.CLOSING:
            reading, self._reading = self._reading, None
            self._decoder.stop()
            reading.cancel()

    # From the operators to the client

    def _from_operators(self, event: UIStreamEvent) -> None:
        if self._handed_over or get_ident() != self._thread:
            self._hand_over(self._on_next, event)
        else:
            self._on_next(event)

    def _on_end(self, error: Exception | None = None) -> None:
        self._hand_over(self._end, error)

    def _hand_over(self, call: Callable[[Any], None], argument: object) -> None:
        """RxPY's timers fire on threads. What follows them must wait its turn, on any thread."""
        if not self.outbox.is_sealed:
            self._handed_over.append((call, argument))
            if get_ident() == self._thread:
                self._take_over()
            else:
                self.outbox.loop.call_soon_threadsafe(self._take_over)

    def _take_over(self) -> None:
        while self._handed_over:
            call, argument = self._handed_over.popleft()
            call(argument)

    def _on_next(self, event: UIStreamEvent) -> None:
        if not self.outbox.is_sealed:
            try:
                self._repairer.add(event)
            except Exception as error:  # It is no event, or has no JSON form.
                return self._end(error)
            if type(event) is ErrorEvent:
                self._seal()

    def _end(self, error: Exception | None) -> None:
        if self.outbox.is_sealed:
            return
        if error is None and not self._repairer.is_finished:
            error = self._upstream_error
            if not isinstance(error, AiStreamError):  # An operator has caught any other.
                error = None
                self._repairer.finish()
        if error is not None:
            self._cause = error
            text = chunk_text(error, is_upstreams=error is self._upstream_error)
            self._repairer.add(ErrorEvent(text))
        self._seal()

    def _seal(self) -> None:
        self.outbox.seal()
        self._stop_reading()


class _UpstreamEvents(Subject[UIStreamEvent]):
    """The upstream's events. An operator that subscribes late, as `concat` does, misses none."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.is_wanted = asyncio.Event()
        self._loop = loop

    def _subscribe_core(
        self, observer: abc.ObserverBase[UIStreamEvent], scheduler: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        subscription = super()._subscribe_core(observer, scheduler)
        self._loop.call_soon_threadsafe(self.is_wanted.set)
        return subscription


class _Paced:
    """The upstream's body, read no faster than the client reads."""

    def __init__(self, body: AsyncIterable[bytes], outbox: Outbox) -> None:
        self._body, self._outbox = body, outbox
        self._reads = aiter(body)

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Any:
        return self._after_room() if self._outbox.is_full else self._reads.__anext__()

    async def _after_room(self) -> bytes:
        await self._outbox.room()
        return await anext(self._reads)

    async def aclose(self) -> None:
        if self._reads is not self._body:
            await close_body(self._reads)
        await close_body(self._body)
