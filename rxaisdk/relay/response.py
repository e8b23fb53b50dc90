"""One response on its way through a relay.

upstream ─► bytes ─► response_events() ─► operators ─► StreamRepairer ─► Outbox ─► client
                                                                           └─► ClientTranscript
"""

import asyncio
from collections.abc import AsyncIterable, Sequence

from reactivex import abc

from .._util.callbacks import log
from ..chat import ChatRequest
from ..chat.body import BodyReader
from ..chat.pipeline import response_events
from ..chat.response import close_body
from ..operators.chain import EndCheck, EventOperator, apply_operators, operator_error
from ..operators.stage import Sink, Stage, join, operator
from ..protocol import ErrorEvent, FinishEvent, Limits, ResponseInfo, UIStreamEvent
from ..protocol.internal import Posted, ReadOptions, ResponseReader, fast_evolve, open_reader
from .failures import chunk_text, without_addresses
from .outbox import Outbox
from .repair import StreamRepairer
from .transcripts import ClientTranscript


class RelayedResponse:
    """Reads the upstream's body into an outbox, and tells `transcript` when that is drained."""

    def __init__(self, request: ChatRequest, transcript: ClientTranscript) -> None:
        self.outbox = Outbox(transcript.add)
        self._request, self._transcript = request, transcript
        self._repairer = StreamRepairer(
            self.outbox.put, transcript.reply_id, is_resume=request.is_resume
        )
        self._subscription: abc.DisposableBase | None = None
        self._cause: Exception | None = None

    async def run(
        self, upstream: AsyncIterable[bytes], operators: Sequence[EventOperator], limits: Limits
    ) -> None:
        outbox = self.outbox
        body = self._body = BodyReader(upstream, outbox.room)
        info = ResponseInfo(is_resume=self._request.is_resume)
        events = body.pipe(
            response_events(limits, info),
            EndCheck(self._upstream_reader(), body.expect_close),
            operator(_WithoutAddresses),
            apply_operators(operators, info),
        )
        self._subscription = join(events, Sink(self._on_event, self._end))
        reading = asyncio.create_task(body.read())
        try:
            await outbox.is_drained.wait()
        except asyncio.CancelledError:  # The loop is shutting down.
            outbox.leave()
            raise
        finally:
            self._stop_reading()
            await asyncio.wait([reading])
            try:
                await close_body(upstream)  # At a shutdown, the reading may never have begun.
            except Exception:
                log.exception("The upstream of a relay could not be closed")
            await self._transcript.close(self._cause, has_left=outbox.has_left)
            outbox.close()

    def _upstream_reader(self) -> ResponseReader:
        request = self._request
        if request.is_resume:  # It may begin anywhere, even after the calls that it speaks of.
            return open_reader(Posted(()), ReadOptions(skips_unknown_calls=True))
        return open_reader(
            Posted(request.messages, request.trigger, request.message_id), ReadOptions()
        )

    def _on_event(self, event: UIStreamEvent) -> None:
        if not self.outbox.is_sealed:
            try:
                self._repairer.add(event)
            except Exception as error:  # An operator has put something in it that is not JSON.
                self._end(operator_error(error))
            if type(event) is ErrorEvent:  # useChat reads no further.
                self._end(None)

    def _end(self, error: Exception | None) -> None:
        if not self.outbox.is_sealed:
            if error:
                self._cause = error
                self._repairer.add(ErrorEvent(chunk_text(error)))
            elif not self._repairer.is_finished:
                self._repairer.add(FinishEvent())
            self.outbox.seal()
        self._stop_reading()

    def _stop_reading(self) -> None:
        if self._subscription:
            self._subscription.dispose()
        self._body.dispose()


class _WithoutAddresses(Stage[UIStreamEvent, UIStreamEvent]):
    def on_next(self, value: UIStreamEvent) -> None:
        if type(value) is ErrorEvent:
            value = fast_evolve(value, error_text=without_addresses(value.error_text))
        self.emit(value)
