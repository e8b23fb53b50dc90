"""The bytes that wait for a relay's client, and the body that it reads them from."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from ..protocol import ChatConnectionError, UIStreamEvent
from ..protocol.internal import DONE, encode_event

KEEP_ALIVE_SECONDS = 15.0
ABANDON_SECONDS = 60.0
_FULL_BYTES = 64 * 1024
_COMMENT = b": keep-alive\n\n"


class Outbox:
    """`on_taken` hears of the events that the client gets, when it gets them."""

    def __init__(self, on_taken: Callable[[list[UIStreamEvent]], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.is_full = self.has_left = False
        self.is_sealed = False
        """No more events go in."""
        self.is_drained = asyncio.Event()
        """The client has had the last event, or has left."""
        self._on_taken = on_taken
        self._data = bytearray()
        self._events: list[UIStreamEvent] = []
        self._is_closed = False
        self._room = asyncio.Event()
        self._waiter: asyncio.Future[None] | None = None
        self._taken_at = self.loop.time()
        self._timer = self.loop.call_later(KEEP_ALIVE_SECONDS, self._on_timer)

    def put(self, event: UIStreamEvent) -> None:
        data = self._data
        data += encode_event(event)
        self._events.append(event)
        self.is_full = len(data) >= _FULL_BYTES
        if self._waiter:
            self._wake()

    async def room(self) -> None:
        self._room.clear()
        await self._room.wait()

    def seal(self) -> None:
        self.is_sealed = True
        if not self._events:
            self.is_drained.set()

    def close(self) -> None:
        self._timer.cancel()
        self._data += DONE
        self._is_closed = True
        self._wake()

    def leave(self) -> None:
        if not self._is_closed:
            self.has_left = True
            self._events.clear()
            self._data.clear()
            self.seal()

    async def take(self) -> bytes:
        while not (self._data or self._is_closed):
            self._waiter = self.loop.create_future()
            try:
                await self._waiter
            except asyncio.CancelledError:  # That is how servers tell that the client has left.
                self.leave()
                raise
        if self.has_left:
            raise ChatConnectionError("the relay's response was closed, or left unread too long")
        if not self._data:
            raise StopAsyncIteration
        data, events, self._events = bytes(self._data), self._events, []
        self._data.clear()
        self._taken_at = self.loop.time()
        self._on_taken(events)
        if self.is_full:
            self.is_full = False
            self._room.set()
        if self.is_sealed:
            self.is_drained.set()
        return data

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _on_timer(self) -> None:
        """One timer for all waits: setting one for each would cost more than an event does."""
        wait = self._taken_at + KEEP_ALIVE_SECONDS - self.loop.time()
        if wait <= 0.001:
            if self._waiter:
                self._data += _COMMENT
                self._taken_at = self.loop.time()
                self._wake()
            elif KEEP_ALIVE_SECONDS - wait >= ABANDON_SECONDS:
                return self.leave()
            wait = KEEP_ALIVE_SECONDS
        self._timer = self.loop.call_later(wait, self._on_timer)


class OutboxBody:
    """Apart from all that the running tasks hold, so that dropping it counts as leaving."""

    def __init__(self, outbox: Outbox, relayed: asyncio.Task[None]) -> None:
        self._outbox, self._relayed = outbox, relayed

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        return await self._outbox.take()

    async def aclose(self) -> None:
        self._outbox.leave()
        if not self._relayed.done():
            await asyncio.wait([self._relayed])  # If this is cancelled, `on_finish` goes on.

    def __del__(self) -> None:
        if not self._relayed.done():
            with suppress(RuntimeError):  # The loop is closed.
                self._outbox.loop.call_soon_threadsafe(self._outbox.leave)
