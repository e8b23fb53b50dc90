"""`async for` over an observable."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from reactivex import Observable

from .._util.inbox import Inbox

T = TypeVar("T")


class Backlog:
    """How many values a reader has been given and has not finished with."""

    def __init__(self) -> None:
        self.size = 0
        self.changed = asyncio.Event()


class PacedObservable(Observable[T]):
    """A source that can wait for its reader. `iterate` tells it how far behind the reader is."""

    def __init__(self, paced_by: Callable[[Backlog], Observable[T]]) -> None:
        super().__init__(lambda observer, _: paced_by(Backlog()).subscribe(observer))
        self.paced_by = paced_by

    def __aiter__(self) -> AsyncIterator[T]:
        return iterate(self)


def iterate(observable: Observable[T], *, latest: bool = False) -> "Iteration[T]":
    """Subscribe now, and yield the values to `async for`. Leaving the loop unsubscribes.

    Values are buffered for a slow reader. With `latest`, only the newest is, so the reader skips
    some values but still gets the last.

    A batch waits for the reader instead, and starts no more chats until it has caught up.
    """
    if isinstance(observable, PacedObservable) and not latest:
        return _PacedIteration(observable)
    return Iteration(observable, latest)


class Iteration(AsyncIterator[T]):
    """An async generator would not do: it is closed only some time after a `break`."""

    def __init__(self, observable: Observable[T], latest: bool) -> None:
        # The subscription refers to the inbox alone, so dropping the iterator can dispose it.
        inbox: Inbox[T] = Inbox(maxlen=1 if latest else None)
        self._inbox = inbox
        self._subscription = observable.subscribe(inbox.put, inbox.end, inbox.end)

    async def __anext__(self) -> T:
        inbox = self._inbox
        if not inbox.values:
            try:
                await inbox.ready()
            except asyncio.CancelledError:
                await self.aclose()
                raise
        if inbox.values:
            return inbox.values.popleft()
        error, inbox.error = inbox.error, None
        raise error or StopAsyncIteration

    async def aclose(self) -> None:
        self._subscription.dispose()
        self._inbox.values.clear()
        self._inbox.end()
        self._inbox.error = None

    def __del__(self) -> None:
        if subscription := getattr(self, "_subscription", None):
            subscription.dispose()


class _PacedIteration(Iteration[T]):
    def __init__(self, source: PacedObservable[T]) -> None:
        backlog = self._backlog = Backlog()

        def count(_: T) -> None:
            backlog.size += 1

        super().__init__(source.paced_by(backlog).do_action(count), latest=False)

    async def __anext__(self) -> T:
        # The last value counts until the reader is back for more, since it may leave the loop.
        self._backlog.size = len(self._inbox.values)
        self._backlog.changed.set()
        return await super().__anext__()
