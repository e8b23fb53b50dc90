"""A queue from a producer that cannot wait to a reader that can."""

import asyncio
from collections import deque
from typing import Generic, TypeVar

from .loops import hand_over

T = TypeVar("T")


class Inbox(Generic[T]):
    """Values that wait for one reader, and then an end. Any thread can fill it.

    With `maxlen`, a new value pushes out the oldest.
    """

    def __init__(self, maxlen: int | None = None) -> None:
        self.values: deque[T] = deque(maxlen=maxlen)
        self.has_ended = False
        self.error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    def put(self, value: T) -> None:
        self.values.append(value)
        self.notify()

    def end(self, error: Exception | None = None) -> None:
        """No more values will come. Only the first end counts."""
        if not self.has_ended:
            self.error, self.has_ended = error, True
            self.notify()

    def notify(self) -> None:
        """Wake the reader."""
        waiter = self._waiter
        if waiter and not waiter.done() and not hand_over(waiter.get_loop(), self.notify):
            waiter.set_result(None)

    @property
    def has_waiting_reader(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    async def ready(self) -> None:
        """Return once there is a value, or the end."""
        while not (self.values or self.has_ended):
            self._waiter = asyncio.get_running_loop().create_future()
            # Look again, since another thread may have delivered before there was a waiter.
            if not (self.values or self.has_ended):
                await self._waiter
