"""A chat as one pipeline.

transport ─► bytes ─► sse_lines() ─► parse_events() ─► operators ─┐        ┌─► events
                                                                  ├─► scan ┼─► snapshots
commands (send, approve, stop, ...), and the reports of jobs ─────┘        └─► approvals

The scan's state names the job that should be running: a request, or client tools. The store
starts that job, and a request feeds its response in at the left.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from reactivex import Observable, compose, pipe

from ..operators import parse_events, sse_lines
from ..operators.chain import EndCheck, apply_operators
from ..operators.stage import Inlet, Operator, join, scan
from ..protocol import ChatSnapshot, DataEvent, Limits, PendingApproval, ResponseInfo, UIStreamEvent
from ..protocol.internal import Messages
from .jobs.runner import ChatIO
from .outputs import changed_snapshots, data_events, new_approvals, new_events
from .state.chat_state import Settings, Step
from .state.reducer import initial_step, reduce
from .store import ChatStore


def response_events(
    limits: Limits, response: ResponseInfo, on_chunk: Callable[[int, str], None] | None = None
) -> Operator[bytes, UIStreamEvent]:
    """From a response's bytes to its events. A relay and playback read responses with it too."""
    return compose(
        sse_lines(limits=limits), parse_events(limits=limits, response=response, on_chunk=on_chunk)
    )


class ChatPipeline:
    """Joins one chat's stages. Commands go to `store`, and the properties are what comes out."""

    def __init__(self, settings: Settings, messages: Messages, io: ChatIO) -> None:
        def read(
            body: Observable[bytes], response: ResponseInfo, check: EndCheck | None
        ) -> Observable[UIStreamEvent]:
            events = pipe(body, response_events(settings.read_options.limits, response))
            return pipe(events, check, apply_operators(io.operators, response)) if check else events

        seed = initial_step(settings, messages)
        inputs: Inlet[Any] = Inlet()
        self.store = ChatStore(seed, inputs, io, read)
        join(pipe(inputs, scan(reduce, seed)), self.store)

    # Of one step, subscribers get the events first, then the snapshot, and then the approvals.

    @property
    def events(self) -> Observable[UIStreamEvent]:
        return pipe(self._steps(order=0), new_events(self.store.report_error))

    @property
    def data_events(self) -> Observable[DataEvent]:
        return pipe(self._steps(order=1), data_events(self.store.report_error))

    @property
    def snapshots(self) -> Observable[ChatSnapshot]:
        return pipe(self._steps(order=2), changed_snapshots())

    @property
    def approvals(self) -> Observable[PendingApproval]:
        return pipe(self._steps(order=3), new_approvals(self.store.report_error))

    def _steps(self, order: int) -> Observable[Step]:
        return self.store.observable(self.store.steps, order)
