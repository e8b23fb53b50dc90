"""Following one turn from its command to its end, for a `Turn` or for `chat.turn()`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from ...operators import TurnMetrics
from ...protocol import ChatSnapshot, UIMessage, UIStreamEvent
from ...protocol.internal import has_reply, looks_different, reply_of, unanswered
from ..state.inputs import Abandon, Command, Send, Sent, ToolReported, Waiter
from ..store import Pipeline
from ..subject import IsolatedSubject
from .history import TurnLog

T = TypeVar("T")

MakeCommand = Callable[[Waiter], Command]


def on_chat_loop(pipeline: Pipeline, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    """`work` on the chat's loop, which may be running on another thread."""
    home = pipeline.loop
    if home and home is not asyncio.get_running_loop() and home.is_running():
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, home))
    return work


class TurnTracker:
    def __init__(self, pipeline: Pipeline, make: MakeCommand, *, is_held: bool) -> None:
        self.pipeline = pipeline
        self.is_held = is_held
        """Somebody may yet ask about this turn. If not, nothing of it is kept."""
        self.is_over = False
        self.failure: BaseException | None = None
        """Misuse, or what interrupted the turn: raised to whoever awaits it."""
        self.latest: ChatSnapshot | None = None
        self._log = TurnLog()
        self.events: IsolatedSubject[UIStreamEvent] = IsolatedSubject(
            pipeline.report_error, self._log.events
        )
        self.snapshots = IsolatedSubject(
            pipeline.report_error, lambda: [self.latest] if self.latest else []
        )
        self._make: MakeCommand | None = make
        self._is_unsent = False
        self._ended_at: float | None = None
        self._futures: list[asyncio.Future[None]] = []

    def start(self) -> None:
        """Give the command, unless that has been done. It must run on the chat's loop."""
        make, self._make = self._make, None
        if make:
            try:
                self._clock = asyncio.get_running_loop().time
                command = make(self)
                self._is_unsent = isinstance(command, Send)
                self.pipeline.dispatch(command)
            except Exception as error:
                self.refuse(error)

    def refuse(self, error: Exception) -> None:
        self._make, self.failure = None, error
        self._close()

    def abandon(self) -> None:
        if not self.is_over:
            self.pipeline.dispatch(Abandon(self))

    async def wait(self, *, stops: bool = False) -> None:
        """Start, and wait for the end. With `stops`, or when cancelled, bring it about."""
        self.abandon() if stops else self.start()
        try:
            if not self.is_over:
                self._futures.append(asyncio.get_running_loop().create_future())
                await self._futures[-1]
        except asyncio.CancelledError:
            self.abandon()
            raise
        finally:
            if self.latest:
                await self.pipeline.jobs.settled()

    # As a `Waiter`

    def begin(self) -> None:
        self._is_unsent = False
        if self.is_held or self.events.listeners:
            self.pipeline.events.listen(self._on_event)
        if self.is_held or self.snapshots.listeners:
            self.pipeline.snapshots.listen(self._on_snapshot)

    def on_sent(self, sent: Sent) -> None:
        self._log.add(sent, sent.time)

    def on_tool(self, report: ToolReported) -> None:
        self._log.client_tools[report.result.tool_call_id] = report.seconds

    def leave(self) -> None:
        self.pipeline.events.forget(self._on_event)
        self.pipeline.snapshots.forget(self._on_snapshot)

    def end(self, snapshot: ChatSnapshot) -> None:
        self.leave()
        if self._is_unsent:
            snapshot = unanswered(snapshot)
        if self.latest is None or looks_different(self.latest, snapshot):
            self._on_snapshot(snapshot)
        self.latest, self._ended_at = snapshot, self._clock()
        self._close()

    def interrupt(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def _close(self) -> None:
        self.is_over = True
        error = self.failure or (self.latest.error if self.latest else None)
        self.events.close(error)
        self.snapshots.close(error)
        for future in self._futures:
            if not future.done():
                future.set_result(None)

    def _on_event(self, event: UIStreamEvent) -> None:
        self._log.add(event, self._clock())
        if self.events.listeners:
            self.events.emit(event)

    def _on_snapshot(self, snapshot: ChatSnapshot) -> None:
        self.latest = snapshot
        if self.snapshots.listeners:
            self.snapshots.emit(snapshot)

    # What it has seen

    def reply(self) -> UIMessage | None:
        snapshot = self.latest
        return (
            reply_of(snapshot) if snapshot and has_reply(snapshot) and not self._is_unsent else None
        )

    def metrics(self) -> TurnMetrics:
        is_cut = self.latest and (self.latest.error or self.latest.last_turn_aborted)
        return self._log.metrics(self._ended_at if is_cut else None)

    def metadata(self) -> tuple[Any, ...]:
        return self._log.metadata(self.pipeline.state.settings.read_options.merge_metadata)
