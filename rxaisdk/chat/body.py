"""A response's body as the source of a pipeline."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable
from contextvars import copy_context
from functools import partial

from reactivex import abc

from .._util.loops import in_loop_callback
from ..operators.stage import Inlet, Sink, join
from ..protocol import ChatHttpError
from ..protocol.internal import MAX_ERROR_BODY, as_chat_error, http_error
from .response import ChatResponse, PushingBody, close_body

GRACE_SECONDS = 2.0
"""How long to wait for the rest of a response whose outcome is known."""

_SLICE_BYTES = 8192
_LONGEST_HOLD_SECONDS = 0.004


class BodyReader(Inlet[bytes]):
    """An observable of a body's reads, for one subscriber. `read` does the reading.

    A subscriber gets each read in the same context. From a `PushingBody` it gets them all in
    callbacks of the loop, and from any other body in the task that awaits `read`.

    `pause` is called after each read, and what it returns is awaited before the next.
    """

    def __init__(
        self,
        body: AsyncIterable[bytes],
        pause: Callable[[], Awaitable[object] | None] | None = None,
    ) -> None:
        super().__init__()
        self.has_lingered = False
        """The server kept the response open past the grace."""
        self._body, self._pause = body, pause
        self._is_subscribed = self._is_stopped = False
        self._subscribed: asyncio.Future[None] | None = None
        self._due: float | None = None
        self._deadline: asyncio.Timeout | None = None

    def connect(self, observer: abc.ObserverBase[bytes], _: object = None) -> abc.DisposableBase:
        self._is_subscribed = True
        if self._subscribed and not self._subscribed.done():
            self._subscribed.set_result(None)
        return super().connect(observer)

    def dispose(self) -> None:
        """Emit no more. Reading stops at once, unless the close is expected."""
        super().dispose()
        if self._due is None:
            self.stop()

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            if self._deadline and not self._deadline.expired():
                self._deadline.reschedule(0)

    def expect_close(self) -> None:
        """Servers save the chat after their last event, so give them a moment, and no more."""
        if self._due is None and not self._is_stopped:
            self._due = asyncio.get_running_loop().time() + GRACE_SECONDS
            if self._deadline:
                self._deadline.reschedule(self._due)

    async def read(self) -> None:
        """Read the body, close it, and then complete, or fail with a `ChatError`."""
        reads, error = self._body, None
        try:
            try:
                async with asyncio.timeout_at(self._due) as self._deadline:
                    reads = aiter(self._body)
                    await self._emit_all(reads)
            finally:
                deadline, self._deadline = self._deadline, None
                # This object is in a reference cycle, and must not keep a relay's transcript alive.
                self._pause = None
                is_late = bool(deadline and deadline.expired())
                self.has_lingered = is_late and not self._is_stopped
                await close_body(reads)
                if reads is not self._body:
                    await close_body(self._body)
        except Exception as raised:
            error = None if is_late else as_chat_error(raised)
        self.observer.on_error(error) if error else self.observer.on_completed()

    async def _emit_all(self, reads: AsyncIterable[bytes]) -> None:
        if not (self._is_subscribed or self._is_stopped):
            self._subscribed = asyncio.get_running_loop().create_future()
            await self._subscribed
        emit, pause, room = self.observer.on_next, self._pause, _SLICE_BYTES
        run: Callable[..., None] = copy_context().run
        in_context = partial(run, emit)
        is_pushed = isinstance(reads, PushingBody) and not pause and reads.push_to(in_context)
        if is_pushed:
            emit = in_context
        self._yielded_at = time.monotonic()
        if not self._is_stopped:
            async for data in reads:
                room -= len(data) or 1
                if room > 0 and not is_pushed:
                    emit(data)
                else:
                    room = _SLICE_BYTES
                    await self._emit_in_slices(data, emit, is_pushed)
                if self._is_stopped:
                    break
                if pause and (waiting := pause()):
                    await waiting
            else:
                return
        # A subscriber's `chat.stop()` cancels this very task. Yield once, so that the cancellation
        # is raised here, and does not interrupt the closing of the body.
        await asyncio.sleep(0)

    async def _emit_in_slices(
        self, data: bytes, emit: Callable[[bytes], object], is_pushed: bool
    ) -> None:
        """A body that has arrived already never waits, so give other tasks their turn."""
        starts = deque(range(0, len(data), _SLICE_BYTES))

        def emit_some() -> None:
            while starts and not self._is_stopped:
                emit(data[starts[0] : starts.popleft() + _SLICE_BYTES])
                if time.monotonic() - self._yielded_at > _LONGEST_HOLD_SECONDS:
                    break

        while True:
            if is_pushed:
                self._yielded_at = time.monotonic()
                await in_loop_callback(emit_some)
            else:
                emit_some()
                if time.monotonic() - self._yielded_at > _LONGEST_HOLD_SECONDS:
                    await asyncio.sleep(0)
                    self._yielded_at = time.monotonic()
            if not starts or self._is_stopped:
                return


async def read_http_error(response: ChatResponse) -> ChatHttpError:
    """The error for a status other than 2xx, with as much of the body as comes promptly."""
    body, opening = BodyReader(response.body), bytearray()

    def keep(data: bytes) -> None:
        opening.extend(data)
        if len(opening) >= MAX_ERROR_BODY:
            body.stop()

    join(body, Sink(keep))
    body.expect_close()
    await body.read()
    return http_error(response.status_code, response.headers, bytes(opening))
