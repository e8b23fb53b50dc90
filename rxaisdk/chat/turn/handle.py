"""`Turn`: something to await, to enter, and to watch."""

import asyncio
import inspect
import sys
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from reactivex import Observable

from ..._util.loops import await_on
from ...operators import TurnMetrics
from ...operators.deltas import turn_text
from ...operators.iterate import iterate
from ...operators.stage import join
from ...protocol import ChatSnapshot, DataEvent, UIMessage, UIStreamEvent
from ..pipeline import ChatPipeline
from ..subject import IsolatedSubject
from .tracker import MakeCommand, TurnTracker

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_NEVER_BEGUN = "a turn sends nothing until it is awaited, or entered with `async with`"


class AsyncObservable(Observable[T]):
    """An observable that also works in `async for`."""

    def __aiter__(self) -> AsyncIterator[T]:
        return iterate(self)


class Turn(Coroutine[Any, Any, ChatSnapshot]):
    """One turn, as `send_text` returns it. Nothing is sent until it is awaited or entered.

    Awaiting it gives the snapshot at the turn's end, once the turn's callbacks are done.
    `async with` starts it, and leaving the block stops it if it is still running.

    Its observables cover this turn alone, from its start, and complete or fail with it. Each also
    works in `async for`.
    """

    __slots__ = ("__weakref__", "_is_claimed", "_steps", "_tracker")

    def __init__(self, pipeline: ChatPipeline, make: MakeCommand) -> None:
        self._tracker = TurnTracker(pipeline, make, keeps_history=True)
        self._is_claimed = False
        self._steps: Coroutine[Any, Any, ChatSnapshot] | None = None

    @property
    def text(self) -> AsyncObservable[str]:
        """Each new piece of text, with a blank line between the text of different steps."""
        return _iterable(self.events.pipe(turn_text()))

    @property
    def events(self) -> AsyncObservable[UIStreamEvent]:
        """Every event."""
        return self._observe(self._tracker.events)

    @property
    def data_events(self) -> AsyncObservable[DataEvent]:
        """Every data event, transient ones too."""
        found = self.events.filter(lambda event: type(event) is DataEvent)
        return _iterable(cast(Observable[DataEvent], found))

    @property
    def snapshots(self) -> AsyncObservable[ChatSnapshot]:
        """The latest snapshot, then one for each change."""
        return self._observe(self._tracker.snapshots)

    @property
    def snapshot(self) -> ChatSnapshot:
        """The snapshot at the turn's end, or until then the latest."""
        return self._tracker.latest or self._tracker.store.snapshot

    @property
    def reply(self) -> UIMessage | None:
        """The message that this turn writes, or None if nothing of it has arrived."""
        return self._tracker.reply()

    @property
    def metrics(self) -> TurnMetrics:
        """The timing of the turn so far, without the pauses before a retry or a reconnect."""
        return self._tracker.metrics()

    @property
    def metadata(self) -> tuple[Any, ...]:
        """The metadata of each response that sent any. Use it to add up token counts."""
        return self._tracker.metadata()

    def _observe(self, subject: IsolatedSubject[T]) -> AsyncObservable[T]:
        return _iterable(self._tracker.store.observable(subject))

    async def __aenter__(self) -> Self:
        self._is_claimed, tracker = True, self._tracker
        tracker.store.callbacks.refuse_deadlock()

        async def start() -> None:
            tracker.start()

        try:
            await await_on(tracker.store.loop, start())
        except BaseException:
            tracker.abandon()
            raise
        if tracker.failure and tracker.is_over:
            raise tracker.failure
        return self

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        await await_on(self._tracker.store.loop, self._tracker.wait(stops=True))
        if error is None:
            _raise_failure(self._tracker)

    def __await__(self) -> Generator[Any, Any, ChatSnapshot]:
        self._is_claimed = True
        return _outcome(self._tracker).__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine().send(value)

    def throw(self, *error: Any) -> Any:
        if self._steps is None and not self._is_claimed:  # Its task was cancelled before it began.
            self._tracker.refuse(RuntimeError("the turn was cancelled before it began"))
        return self._coroutine().throw(*error)

    def close(self) -> None:
        self._coroutine().close()

    def _coroutine(self) -> Coroutine[Any, Any, ChatSnapshot]:
        self._is_claimed, self._steps = True, self._steps or _outcome(self._tracker)
        return self._steps

    if not TYPE_CHECKING:  # With this method in view, a type checker would accept any name.

        def __getattr__(self, name: str) -> Any:
            # anyio and debuggers look inside a task's coroutine.
            if not name.startswith("cr_"):
                raise AttributeError(f"'Turn' object has no attribute {name!r}")
            return getattr(self._coroutine(), name)

    def __del__(self) -> None:
        # After a plain `await chat.send_text(...)` this runs at once, so no history is kept.
        self._tracker.keeps_history = False
        if not self._is_claimed:
            self._tracker.refuse(RuntimeError(_NEVER_BEGUN))
            warnings.warn(_NEVER_BEGUN, RuntimeWarning, stacklevel=2)

    def __repr__(self) -> str:
        return f"<Turn, {self.snapshot.status if self._is_claimed else 'not begun'}>"


def returns_turn(method: F) -> F:
    """Mark it as async, for hosts that ask before they call: Starlette's background tasks do."""
    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(method)
    else:
        vars(method)["_is_coroutine"] = vars(asyncio.coroutines)["_is_coroutine"]
    return method


def _iterable(source: Observable[T]) -> AsyncObservable[T]:
    return AsyncObservable(lambda observer, scheduler: join(source, observer, scheduler))


async def _outcome(tracker: TurnTracker) -> ChatSnapshot:
    tracker.store.callbacks.refuse_deadlock()
    await await_on(tracker.store.loop, tracker.wait())
    _raise_failure(tracker)
    assert tracker.latest
    return tracker.latest


def _raise_failure(tracker: TurnTracker) -> None:
    if tracker.failure:
        raise tracker.failure
    tracker.store.jobs.raise_if_unsaved()
