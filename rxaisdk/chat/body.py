"""Reading a body to its end, for whatever decodes it."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable
from typing import Protocol

from ..protocol import ChatError
from .transport import as_chat_error, close_body

GRACE_SECONDS = 2.0
"""How long to wait for the rest of a response whose outcome is known."""

_SLICE_BYTES = 8192
_LONGEST_HOLD_SECONDS = 0.004


class Sink(Protocol):
    is_over: bool

    @property
    def feed(self) -> Callable[[bytes], None]: ...


def divert(body: object, take: Callable[[bytes], bool]) -> None:
    """Let `body` pass small reads straight to `take` while its reader waits, if it can.

    A read that `take` returns False for comes out of the body as usual, as do all the others.
    """
    if hasattr(body, "divert"):
        body.divert(take)


class BodyReader:
    def __init__(self) -> None:
        self.has_lingered = False
        """The server kept the response open past the grace."""
        self._due: float | None = None
        self._deadline: asyncio.Timeout | None = None
        self._rested = time.monotonic()

    def expect_close(self) -> None:
        """Servers save the chat after their last event, so give them a moment, and no more."""
        if self._due is None:
            self._due = asyncio.get_running_loop().time() + GRACE_SECONDS
            if self._deadline:
                self._deadline.reschedule(self._due)

    async def read(self, body: AsyncIterable[bytes], sink: Sink) -> ChatError | None:
        """Feed `sink`, and close `body`. Return what broke the connection, if anything did."""
        chunks = body
        try:
            try:
                async with asyncio.timeout_at(self._due) as self._deadline:
                    chunks = aiter(body)
                    await self._pump(chunks, sink)
            finally:
                deadline, self._deadline = self._deadline, None
                is_late = bool(deadline and deadline.expired())
                self.has_lingered = is_late and not sink.is_over
                await close_body(chunks)
                if chunks is not body:
                    await close_body(body)
        except Exception as error:
            return None if is_late else as_chat_error(error)
        return None

    async def _pump(self, body: AsyncIterable[bytes], sink: Sink) -> None:
        feed, room = sink.feed, _SLICE_BYTES

        def take(data: bytes) -> bool:
            feed(data)
            if sink.is_over and self._deadline and not self._deadline.expired():
                self._deadline.reschedule(0)
            return True

        if not sink.is_over:
            divert(body, take)
            async for data in body:
                room -= len(data) or 1
                if room > 0:
                    feed(data)
                else:
                    room = _SLICE_BYTES
                    await self._feed_fairly(data, sink)
                if sink.is_over:
                    break
            else:
                return
        # A subscriber's stop() has cancelled this very task. That must not hit the clean-up.
        await asyncio.sleep(0)

    async def _feed_fairly(self, data: bytes, sink: Sink) -> None:
        """A body that has arrived, or inflates, never waits: others must get the loop too."""
        for start in range(0, len(data) or 1, _SLICE_BYTES):
            if sink.is_over:
                return
            sink.feed(data[start : start + _SLICE_BYTES])
            if time.monotonic() - self._rested > _LONGEST_HOLD_SECONDS:
                await asyncio.sleep(0)
                self._rested = time.monotonic()
