"""One response on its way through a relay.

UpstreamEvents ─► operators ─► StreamRepairer ─► Outbox ─► client
                                                    └─► ClientTranscript ─► on_finish
"""

import asyncio
from collections.abc import Sequence

from reactivex import abc

from .._util.callbacks import log
from ..operators.chain import EventOperator, apply_operators, operator_error
from ..operators.stage import Joinable, Sink, Stage, join, operator
from ..protocol import ErrorEvent, FinishEvent, UIStreamEvent
from ..protocol.internal import fast_evolve
from .addresses import without_addresses
from .failures import NOT_SAVED_TEXT, chunk_text
from .outbox import LOOP_ENDED_TEXT, Outbox
from .repair import StreamRepairer
from .transcripts import ClientTranscript
from .upstream import UpstreamEvents


class RelayedResponse:
    """Reads the upstream into an outbox, and reports `transcript` when that is drained.

    If the client leaves, what it had is reported at once, so that a page that is loaded again
    finds its question. If the upstream's run goes on, the whole reply is reported after that.
    """

    def __init__(
        self, upstream: UpstreamEvents, transcript: ClientTranscript, skipped: int
    ) -> None:
        self.outbox = Outbox(transcript.add, transcript.on_left, skipped)
        self.reported: asyncio.Future[None] = self.outbox.loop.create_future()
        """Done once `on_finish` has had what the client has."""
        self._upstream, self._transcript = upstream, transcript
        self._repairer = StreamRepairer(
            self.outbox.put, transcript.reply_id, is_resume=upstream.info.is_resume
        )
        self._subscription: abc.DisposableBase | None = None
        self._stopped = asyncio.Event()
        self._cause: Exception | None = None
        self._is_whole = self._has_error_chunk = False

    async def run(self, operators: Sequence[EventOperator]) -> None:
        outbox, upstream, transcript = self.outbox, self._upstream, self._transcript
        name = upstream.server_name
        events = Joinable(upstream.attach).pipe(
            operator(lambda observer, _: _WithoutAddresses(observer, name)),
            apply_operators(operators, upstream.info),
        )
        self._subscription = join(events, Sink(self._on_event, self._end))
        upstream.start(outbox.room).add_done_callback(self._on_upstream_done)
        try:
            await outbox.is_drained.wait()
            if outbox.has_left and transcript.is_stored:
                upstream.detach()
                await self._report()
                await self._stopped.wait()
        except asyncio.CancelledError:  # The loop is shutting down.
            if not (outbox.was_read or outbox.has_left):
                log.error("%s", LOOP_ENDED_TEXT)
            outbox.leave()
            raise
        finally:
            self.stop()
            await upstream.aclose()
            if not self.reported.done():
                await self._report()
            if self._is_whole or upstream.has_events_since_detach:
                await transcript.report_rest(self._cause)
            transcript.close(is_finished=self._is_whole and not (self._cause or outbox.has_left))

    def stop(self) -> None:
        """Take no more events."""
        self._stopped.set()
        if self._subscription:
            self._subscription.dispose()
        self._upstream.dispose()

    def _on_upstream_done(self, _: object) -> None:
        if not self._upstream.has_ended:  # Otherwise, an operator may have more to emit.
            self.stop()

    async def _report(self) -> None:
        is_saved = await self._transcript.report(self._cause)
        self.outbox.close(None if is_saved or self._has_error_chunk else ErrorEvent(NOT_SAVED_TEXT))
        self.reported.set_result(None)

    def _on_event(self, event: UIStreamEvent) -> None:
        if not self._stopped.is_set():
            try:
                self._repairer.add(event)
            except Exception as error:  # An operator has put something in it that is not JSON.
                self._end(operator_error(error))
            if type(event) is ErrorEvent:  # useChat reads no further.
                self._has_error_chunk = True
                self._end(None)

    def _end(self, error: Exception | None) -> None:
        if not self._stopped.is_set():
            self._cause, self._is_whole = error, error is None
            if error:
                self._has_error_chunk = True
                self._repairer.add(ErrorEvent(chunk_text(error)))
            elif self._repairer.needs_finish:
                self._repairer.add(FinishEvent())
            self.outbox.seal()
        self.stop()


class _WithoutAddresses(Stage[UIStreamEvent, UIStreamEvent]):
    def __init__(self, observer: abc.ObserverBase[UIStreamEvent], server_name: str | None) -> None:
        super().__init__(observer)
        self._server_name = server_name

    def on_next(self, value: UIStreamEvent) -> None:
        if type(value) is ErrorEvent:
            text = without_addresses(value.error_text, self._server_name)
            value = fast_evolve(value, error_text=text)
        self.emit(value)
