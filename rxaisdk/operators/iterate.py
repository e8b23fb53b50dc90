"""`async for` over an observable."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

from reactivex import Observable

from .._util.loops import hand_over

T = TypeVar("T")


def iterate(observable: Observable[T], *, latest: bool = False) -> "Iteration[T]":
    """Subscribe now, and yield the values to `async for`. Leaving the loop disposes.

    Values wait for a slow reader. With `latest`, only the newest waits, and the last still comes.
    """
    return Iteration(observable, latest)


class _Inbox(Generic[T]):
    """Apart from the iterator, so that the subscription does not keep the iterator alive."""

    def __init__(self, latest: bool) -> None:
        self.values: deque[T] = deque(maxlen=1 if latest else None)
        self.ended = False
        self.error: Exception | None = None
        self.waiter: asyncio.Future[None] | None = None

    def put(self, value: T) -> None:
        self.values.append(value)
        self._wake()

    def end(self, error: Exception | None = None) -> None:
        self.error, self.ended = error, True
        self._wake()

    def _wake(self) -> None:
        waiter = self.waiter
        if waiter and not waiter.done() and not hand_over(waiter.get_loop(), self._wake):
            waiter.set_result(None)


class Iteration(AsyncIterator[T]):
    """Not an async generator, which would be closed only some time after a `break`."""

    def __init__(self, observable: Observable[T], latest: bool) -> None:
        inbox = self._inbox = _Inbox[T](latest)
        self._subscription = observable.subscribe(inbox.put, inbox.end, inbox.end)

    async def __anext__(self) -> T:
        inbox = self._inbox
        while not inbox.values and not inbox.ended:
            inbox.waiter = asyncio.get_running_loop().create_future()
            if not inbox.values and not inbox.ended:  # Another thread may have just delivered.
                try:
                    await inbox.waiter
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

    def __del__(self) -> None:
        if subscription := getattr(self, "_subscription", None):
            subscription.dispose()
