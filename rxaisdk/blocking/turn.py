"""A turn for `with` and `for`."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from reactivex import Observable, abc

from .._util.inbox import Inbox
from ..chat import ChatController, Turn
from ..operators import TurnMetrics
from ..protocol import ChatSnapshot, DataEvent, UIMessage, UIStreamEvent
from .bridge import ControllerBridge
from .loop import is_shared, shared_loop
from .waiting import Wakeup

T = TypeVar("T")

_NEVER_ENTERED = "a turn sends nothing until it is entered: use `with ... as turn:`"


class BlockingTurn:
    """What the methods of `chat.streaming` return. Nothing is sent until it is entered.

    `with` starts it, and leaving the block stops it if it is still running.

    Each use of `text`, `events`, `data_events` or `snapshots` gives a new iterator over this turn
    alone, which ends with the turn, or raises the turn's error.
    """

    def __init__(self, bridge: ControllerBridge, make: Callable[[ChatController], Turn]) -> None:
        self._bridge, self._make = bridge, make
        self._begun: Turn | None = None
        self._is_claimed = False

    @property
    def text(self) -> Iterator[str]:
        """Each piece of text from the start, with a blank line between different steps."""
        return self._iterate(self._turn.text)

    @property
    def events(self) -> Iterator[UIStreamEvent]:
        """Every event from the start."""
        return self._iterate(self._turn.events)

    @property
    def data_events(self) -> Iterator[DataEvent]:
        """Every data event from the start, transient ones too."""
        return self._iterate(self._turn.data_events)

    @property
    def snapshots(self) -> Iterator[ChatSnapshot]:
        """The latest snapshot, then one for each change."""
        return self._iterate(self._turn.snapshots)

    @property
    def snapshot(self) -> ChatSnapshot:
        """The snapshot at the turn's end, or until then the latest."""
        return self._turn.snapshot

    @property
    def reply(self) -> UIMessage | None:
        """The message that this turn writes, or None if nothing of it has arrived."""
        return self._turn.reply

    @property
    def metrics(self) -> TurnMetrics:
        """The timing of the turn so far, without the pauses before a retry or a reconnect."""
        return self._turn.metrics

    @property
    def metadata(self) -> tuple[Any, ...]:
        """The metadata of each response that sent any. Use it to add up token counts."""
        return self._turn.metadata

    def wait(self) -> ChatSnapshot:
        """Wait for the turn's end, and give its snapshot."""
        turn = self._turn
        self._require_own()
        return self._bridge.run(lambda _: turn)

    def __enter__(self) -> Self:
        if self._begun:
            raise RuntimeError("a turn can be entered only once")
        self._is_claimed = True
        self._bridge.require_free()
        self._loop, self._executor = shared_loop(), self._bridge.executor

        async def begin(controller: ChatController) -> None:
            self._begun = self._make(controller)
            await self._begun.__aenter__()

        try:
            self._executor.active_calls.add(self)
            self._bridge.run(begin)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if is_shared(self._loop):
            try:
                if turn := self._begun:
                    self._bridge.run_or_schedule(lambda _: turn.__aexit__(kind, error, traceback))
            finally:
                self._executor.leave(self)

    def __del__(self) -> None:
        if not self._is_claimed:
            warnings.warn(_NEVER_ENTERED, RuntimeWarning, stacklevel=2)

    def __repr__(self) -> str:
        return f"<BlockingTurn, {self._begun.snapshot.status if self._begun else 'not begun'}>"

    @property
    def _turn(self) -> Turn:
        if self._begun is None:
            self._is_claimed = True  # The error says all that the warning would.
            raise RuntimeError(_NEVER_ENTERED)
        if (
            self._executor.has_unclaimed_callback
            and self._bridge.may_wait()
            and is_shared(self._loop)
        ):
            # Client tools wait for saves, so a block that polls must run them.
            self._executor.run_due()
        return self._begun

    def _require_own(self) -> None:
        if not is_shared(self._loop):
            raise RuntimeError("this turn began before the fork, and belongs to the parent process")

    def _iterate(self, source: Observable[T]) -> Iterator[T]:
        self._require_own()
        self._bridge.require_free()
        inbox, executor = _ThreadInbox[T](), self._executor
        try:
            inbox.loop.call_soon_threadsafe(inbox.open, source)
            while True:
                inbox.is_ready = False
                has_ended = inbox.has_ended
                while inbox.values:
                    for value in inbox.values.popleft():
                        executor.run_due()
                        yield value
                if has_ended:
                    break
                executor.wait(inbox)
        finally:
            if not inbox.has_ended and is_shared(inbox.loop):
                inbox.loop.call_soon_threadsafe(inbox.close)
        if inbox.error:
            raise inbox.error


class _ThreadInbox(Inbox[list[T]], Wakeup):
    """An observable's values, in batches, for a reader on another thread.

    A batch crosses when the loop has finished its step. So the reader wakes once for a burst, and
    never has an event that `turn.reply` does not show yet.
    """

    def __init__(self) -> None:
        Inbox.__init__(self)
        Wakeup.__init__(self)
        self._batch: list[T] = []
        self._subscription: abc.DisposableBase | None = None

    def open(self, source: Observable[T]) -> None:
        self._subscription = source.subscribe(self._collect, self._finish, self._finish)

    def close(self) -> None:
        if self._subscription:
            self._subscription.dispose()

    def notify(self) -> None:
        if not self.is_ready:
            self.set_ready()

    def _collect(self, value: T) -> None:
        if not self._batch:
            self.loop.call_soon(self._flush)
        self._batch.append(value)

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            self.put(batch)

    def _finish(self, error: Exception | None = None) -> None:
        self._flush()
        self.end(error)
