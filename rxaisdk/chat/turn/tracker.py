"""Following one turn from its command to its end, for a `Turn` or for `chat.turn()`."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from reactivex import abc

from ...operators import TurnMetrics
from ...operators.stage import Sink, join
from ...protocol import ChatSnapshot, UIMessage, UIStreamEvent
from ...protocol.internal import has_reply, looks_different, reply_of, unanswered
from ..pipeline import ChatPipeline
from ..state.chat_state import Step
from ..state.commands import Abandon, Command, Send
from ..state.effects import RequestSent, ToolRan, TurnBegan, TurnEnded, TurnId
from ..subject import IsolatedSubject
from .history import TurnHistory

MakeCommand = Callable[[TurnId], Command]

_ids = itertools.count(1)


class TurnTracker:
    """Gives a turn's command, picks that turn out of the chat's steps, and waits for its end."""

    def __init__(self, pipeline: ChatPipeline, make: MakeCommand, *, keeps_history: bool) -> None:
        store = self.store = pipeline.store
        self.keeps_history = keeps_history
        """Somebody may yet ask about this turn. If not, its events are not kept."""
        self.failure: BaseException | None = None
        """Misuse, or what interrupted the turn. It is raised to whoever awaits the turn."""
        self.latest: ChatSnapshot | None = None
        self.history = TurnHistory()
        self.events: IsolatedSubject[UIStreamEvent] = IsolatedSubject(
            store.report_error, self.history.events
        )
        self.snapshots = IsolatedSubject(
            store.report_error, lambda: [self.latest] if self.latest else []
        )
        self._pipeline, self._id = pipeline, next(_ids)
        self._make: MakeCommand | None = make
        self._subscriptions: list[abc.DisposableBase] = []
        self._callbacks: set[asyncio.Task[None]] = set()
        self._earlier_callbacks: set[asyncio.Task[None]] | None = None
        self._is_unsent = False
        self._ended_at: float | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self.is_over = False

    def start(self) -> None:
        """Give the command, unless that has been done. It must run on the chat's loop."""
        make, self._make = self._make, None
        if make:
            try:
                self._clock = asyncio.get_running_loop().time
                command = make(self._id)
                self._is_unsent = isinstance(command, Send)
                self.store.turns[self._id] = self
                self.store.dispatch(command)
            except Exception as error:
                self.store.turns.pop(self._id, None)
                self.refuse(error)

    def refuse(self, error: Exception) -> None:
        self._make, self.failure = None, error
        self._close()

    def abandon(self) -> None:
        if not self.is_over:
            self.store.dispatch(Abandon(self._id))

    async def wait(self, *, stops: bool = False) -> None:
        """Wait for the turn, its saves and its callbacks. `stops`, or a cancellation, stops it."""
        self.abandon() if stops else self.start()
        try:
            if not self.is_over:
                self._waiters.append(asyncio.get_running_loop().create_future())
                await self._waiters[-1]
        except asyncio.CancelledError:
            self.abandon()
            raise
        finally:
            if self.latest:
                await self.store.jobs.settled()
        if self._callbacks:  # A cancellation, such as a timeout's, does not wait for these.
            await self.store.callbacks.wait(self._callbacks)

    def reply(self) -> UIMessage | None:
        snapshot = self.latest
        return (
            reply_of(snapshot) if snapshot and has_reply(snapshot) and not self._is_unsent else None
        )

    def metrics(self) -> TurnMetrics:
        is_cut = self.latest and (self.latest.error or self.latest.last_turn_aborted)
        return self.history.metrics(self._ended_at if is_cut else None)

    def metadata(self) -> tuple[Any, ...]:
        return self.history.metadata(self.store.state.settings.merge_metadata)

    # As a `TurnObserver`

    def on_effect(self, effect: TurnBegan | TurnEnded | RequestSent | ToolRan) -> None:
        match effect:
            case TurnBegan():
                self._begin()
            case TurnEnded():
                self._end(effect.snapshot)
            case RequestSent():
                self.history.add(effect, effect.time)
            case ToolRan():
                self.history.client_tools[effect.tool_call_id] = effect.seconds

    def stop_listening(self, last: Step | None = None) -> None:
        """`last` is the step that ends the turn. Its events are this turn's."""
        if last and self._subscriptions:
            for event in last[1].new_events:
                self._on_event(event)
        while self._subscriptions:
            self._subscriptions.pop().dispose()

    def interrupt(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def _begin(self) -> None:
        self._is_unsent, self._earlier_callbacks = False, set(self.store.callbacks.tasks)
        if self.keeps_history or self.events.subscriptions or self.snapshots.subscriptions:
            self._subscriptions.append(join(self._pipeline.snapshots, Sink(self._on_snapshot)))
        if self.keeps_history or self.events.subscriptions:
            self._subscriptions.append(join(self._pipeline.events, Sink(self._on_event)))

    def _end(self, snapshot: ChatSnapshot) -> None:
        self.stop_listening()
        if self._earlier_callbacks is not None:
            self._callbacks = self.store.callbacks.tasks - self._earlier_callbacks
        if self._is_unsent:
            snapshot = unanswered(snapshot)
        if self.latest is None or looks_different(self.latest, snapshot):
            self._on_snapshot(snapshot)
        self.latest, self._ended_at = snapshot, self._clock()
        self._close()

    def _close(self) -> None:
        self.is_over = True
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        error = self.failure or (self.latest.error if self.latest else None)
        self.events.close(error)
        self.snapshots.close(error)

    def _on_event(self, event: UIStreamEvent) -> None:
        self.history.add(event, self._clock())
        if self.events.subscriptions:
            self.events.emit(event)

    def _on_snapshot(self, snapshot: ChatSnapshot) -> None:
        self.latest = snapshot
        if self.snapshots.subscriptions:
            self.snapshots.emit(snapshot)
