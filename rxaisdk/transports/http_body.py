"""An HTTP response's bytes. Each token passes here, so a read does as little as it can."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from time import monotonic
from typing import Any, Self

import aiohttp

from .._routing.endpoint import Endpoint
from .._routing.loops import Share
from ..protocol import ChatError
from .idle import IdleTimer
from .network import failure, silence

Take = Callable[[bytes], bool]

_SMALL_READ = 4096


class HttpBody:
    def __init__(
        self,
        response: aiohttp.ClientResponse,
        target: Endpoint,
        idle_timeout: float | None,
        share: Share[aiohttp.ClientSession] | None,
    ) -> None:
        self._response, self._content = response, response.content
        self._target, self._share = target, share
        self._error: ChatError | None = None
        self._idle = IdleTimer(idle_timeout, lambda: self._fail(silence(target, idle_timeout)))
        self._take: Take | None = None
        self._tap: _Tap | None = None
        if response.connection and (protocol := response.connection.protocol) is not None:
            protocol.read_timeout = None  # aiohttp would set a new timer at each read.
            protocol.start_timeout()

    def divert(self, take: Take) -> None:
        """While the reader waits, offer each small read to `take`. See `chat.reading`."""
        if "content-encoding" not in self._response.headers:  # A small read could inflate.
            self._take = take

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        idle, content = self._idle, self._content
        idle.waiting_since = monotonic()
        try:
            data = await self._next_untaken(self._take) if self._take else b""
            try:
                data = data or await content.readany()
            except Exception as error:
                data = self._rest(error)
        finally:
            idle.waiting_since = None
        if data:
            return data
        await self.aclose()
        raise self._error or StopAsyncIteration

    async def _next_untaken(self, take: Take) -> bytes:
        """A read that `take` has not had, or nothing if it is for `readany` to say what is next."""
        content, connection = self._content, self._response.connection
        transport = connection and connection.transport
        if content.is_eof() or content.exception() or not transport or transport.is_closing():
            return b""
        if data := content.read_nowait():
            return data
        tap = self._tap = _Tap(transport, content, take, self._idle)
        try:
            return await tap.woken
        finally:
            tap.wake()

    def _fail(self, error: ChatError) -> None:
        self._content.set_exception(error)
        if self._tap:
            self._tap.wake()

    def _rest(self, error: Exception) -> bytes:
        """What had arrived before `error`, which aiohttp raises ahead of its buffer."""
        if self._error is None:
            self._error = error if isinstance(error, ChatError) else failure(self._target, error)
        self._content.set_exception(None)  # type: ignore[arg-type]
        data = self._content.read_nowait()
        self._content.set_exception(error)
        return data

    async def aclose(self) -> None:
        self._idle.cancel()
        if self._tap:
            self._tap.wake()
        self._take = self._tap = None
        self._response.release()  # This closes the connection, unless it was read to its end.
        share, self._share = self._share, None
        if share:
            await share.release()


class _Tap(asyncio.Protocol):
    """Stands between a socket and aiohttp while a reader waits, and hands on what aiohttp parses.

    Waking the reader's task instead would take a future, another turn of the loop and six frames,
    which is a third of all that a token costs.
    """

    __slots__ = ("_content", "_idle", "_inner", "_run", "_take", "_transport", "woken")

    def __init__(
        self,
        transport: asyncio.Transport,
        content: aiohttp.StreamReader,
        take: Take,
        idle: IdleTimer,
    ) -> None:
        self.woken: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._content, self._take, self._idle = content, take, idle
        self._run = copy_context().run  # The socket's is that of whoever first opened it.
        self._inner: Any = transport.get_protocol()
        self._transport: asyncio.Transport | None = transport
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)
        content = self._content
        if len(data) > _SMALL_READ or content.is_eof() or content.exception() or self.woken.done():
            return self.wake()
        read = content.read_nowait()
        try:
            if read and not self._run(self._take, read):
                return self.wake(read)
        except BaseException as error:
            if not self.woken.done():
                self.woken.set_exception(error)
            return self.wake()
        self._idle.waiting_since = monotonic()

    def wake(self, read: bytes = b"") -> None:
        """Step aside, at once: aiohttp may have given the connection back to its pool."""
        transport, self._transport = self._transport, None
        if transport and not transport.is_closing():
            transport.set_protocol(self._inner)
        if not self.woken.done():
            self.woken.set_result(read)

    def eof_received(self) -> Any:
        self.wake()
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self.wake()
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
