"""The bytes that wait for a relay's client, and the body that it reads them from."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, Self

from .._util.inbox import Inbox
from ..protocol import ChatConnectionError, DoneEvent, ErrorEvent, UIStreamEvent
from ..protocol.internal import DONE, encode_event

KEEP_ALIVE_SECONDS = 15.0
ABANDON_SECONDS = 60.0
LOOP_ENDED_TEXT = (
    "The event loop of Relay.send() ended before the body was read. Under WSGI, as in Flask or"
    " Django without ASGI, use rxaisdk.blocking.BlockingRelay in a plain view."
)
_FULL_BYTES = 64 * 1024
_COMMENT = b": keep-alive\n\n"


class _Batch(NamedTuple):
    """What the client gets in one read."""

    data: bytearray
    events: list[UIStreamEvent]


class Outbox:
    """Encodes events for the client, and holds the upstream back while the client is behind.

    `on_taken` is called with the events that the client gets, when it gets them. If the client
    leaves, `on_left` is called, and `on_taken` then has all the other events as they come.
    The first `skipped` events are not sent, since the client has had them before a resume.
    """

    def __init__(
        self,
        on_taken: Callable[[list[UIStreamEvent]], None],
        on_left: Callable[[], None],
        skipped: int,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.has_left = self.was_read = False
        self._skipped = skipped
        self.is_drained = asyncio.Event()
        """The client has had the last event, or has left."""
        self._on_taken, self._on_left = on_taken, on_left
        self._is_sealed = self._has_taken_done = False
        self._inbox: Inbox[_Batch] = Inbox()  # It never has more than one batch.
        self._room = asyncio.Event()
        self._taken_at = self.loop.time()
        self._timer = self.loop.call_later(KEEP_ALIVE_SECONDS, self._on_timer)

    def put(self, event: UIStreamEvent) -> None:
        data = encode_event(event)
        if self.has_left or (self._skipped and type(event) is not ErrorEvent):
            self._skipped = max(self._skipped - 1, 0)
            self._on_taken([event])
        else:
            self._add(data).events.append(event)

    def room(self) -> Awaitable[object] | None:
        """What to await before reading more of the upstream, if the client is behind."""
        waiting = self._inbox.values
        if not waiting or len(waiting[0].data) < _FULL_BYTES:
            return None
        self._room.clear()
        return self._room.wait()

    def seal(self) -> None:
        """No more events go in. [DONE] counts as taken with the last of them."""
        self._is_sealed = True
        if not any(batch.events for batch in self._inbox.values):
            self._mark_drained()

    def close(self, last: UIStreamEvent | None) -> None:
        """End the body, with `last` before its [DONE]."""
        self._timer.cancel()
        if not self.has_left:
            self._add(encode_event(last) + DONE if last else DONE)
        self._inbox.end()

    def leave(self) -> None:
        if not (self._inbox.has_ended or self.has_left):
            self.has_left = True
            self._on_left()
            if self._inbox.values:
                self._on_taken(self._inbox.values.popleft().events)
            self._room.set()
            if self._is_sealed:
                self._mark_drained()
            self.is_drained.set()

    async def take(self) -> bytes:
        if not self.was_read and self.loop.is_closed():
            raise RuntimeError(LOOP_ENDED_TEXT)
        self.was_read = True
        try:
            await self._inbox.ready()
        except asyncio.CancelledError:  # That is how servers tell us that the client has left.
            self.leave()
            raise
        if self.has_left:
            raise ChatConnectionError("the relay's response was closed, or left unread too long")
        if not self._inbox.values:
            raise StopAsyncIteration
        data, events = self._inbox.values.popleft()
        self._taken_at = self.loop.time()
        self._on_taken(events)
        self._room.set()
        if self._is_sealed:
            self._mark_drained()
        return bytes(data)

    def _mark_drained(self) -> None:
        if not self._has_taken_done:
            self._has_taken_done = True
            self._on_taken([DoneEvent()])
        self.is_drained.set()

    def _add(self, data: bytes) -> _Batch:
        if not self._inbox.values:
            self._inbox.put(_Batch(bytearray(), []))
        batch = self._inbox.values[0]
        batch.data.extend(data)
        return batch

    def _on_timer(self) -> None:
        """One timer serves all waits, since setting one for each would cost more than an event."""
        wait = self._taken_at + KEEP_ALIVE_SECONDS - self.loop.time()
        if wait <= 0.001:
            if self._inbox.has_waiting_reader:
                self._add(_COMMENT)
                self._taken_at = self.loop.time()
            elif KEEP_ALIVE_SECONDS - wait >= ABANDON_SECONDS:
                return self.leave()
            wait = KEEP_ALIVE_SECONDS
        self._timer = self.loop.call_later(wait, self._on_timer)


class OutboxBody:
    """The client's end. No task refers to it, so a client that drops it is seen to have left."""

    def __init__(self, outbox: Outbox, reported: asyncio.Future[None]) -> None:
        self._outbox, self._reported = outbox, reported

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        return await self._outbox.take()

    async def aclose(self) -> None:
        self._outbox.leave()
        if not self._reported.done():
            await asyncio.wait([self._reported])  # If this is cancelled, `on_finish` goes on.

    def __del__(self) -> None:
        if not self._reported.done():
            with suppress(RuntimeError):  # The loop is closed.
                self._outbox.loop.call_soon_threadsafe(self._outbox.leave)
