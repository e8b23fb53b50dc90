"""`async for` over an observable."""

import asyncio
from collections.abc import AsyncIterator
from typing import TypeVar

from reactivex import Observable

from .._util.inbox import Inbox

T = TypeVar("T")


def iterate(observable: Observable[T], *, latest: bool = False) -> "Iteration[T]":
    """Subscribe now, and yield the values to `async for`. Leaving the loop unsubscribes.

    Values are buffered for a slow reader. With `latest`, only the newest is, so the reader skips
    some values but still gets the last.
    """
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
