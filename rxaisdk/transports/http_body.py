"""An HTTP response's bytes. Each token passes here, so a read does as little as it can."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, Self

import aiohttp

from .._http.endpoint import Endpoint
from .._http.per_loop import LoopResource
from ..chat.response import PushingBody
from ..protocol import ChatError
from .idle import IdleTimer
from .network import failure, silence

Take = Callable[[bytes], object]

_SMALL_READ = 4096

# asyncio allocates 256 KiB for each read, however short. glibc maps and unmaps so large a block
# each time, until the process has once freed a larger one. docs/performance.md has the gain.
bytes(2**20)


class HttpBody(PushingBody):
    """The reads of an aiohttp response, with our own idle timeout and errors."""

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        target: Endpoint,
        idle_timeout: float | None,
        resource: LoopResource[aiohttp.ClientSession] | None,
    ) -> None:
        self._response, self._content = response, response.content
        self._target, self._loop_resource = target, resource
        self._error: ChatError | None = None
        self._idle = IdleTimer(idle_timeout, lambda: self._fail(silence(target, idle_timeout)))
        self._interceptor = _SocketInterceptor(self._content, self._idle)
        if response.connection and (protocol := response.connection.protocol) is not None:
            protocol.read_timeout = None  # aiohttp would set a new timer at each read.
            protocol.start_timeout()
            if protocol.transport:
                self._interceptor.install(protocol.transport)

    def push_to(self, take: Take) -> bool:
        # A small compressed read could inflate to any size, and hold up the loop.
        self._interceptor.take = None if "content-encoding" in self._response.headers else take
        return self._interceptor.take is not None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        self._idle.waiting_since = monotonic()
        try:
            data = await self._interceptor.read()
            try:
                data = data or await self._content.readany()
            except Exception as error:
                data = self._rest(error)
        finally:
            self._idle.waiting_since = None
        if data:
            return data
        await self.aclose()
        raise self._error or StopAsyncIteration

    def _fail(self, error: ChatError) -> None:
        self._content.set_exception(error)
        self._interceptor.wake()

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
        self._interceptor.take = None
        self._interceptor.uninstall()
        self._response.release()  # This closes the connection, unless it was read to its end.
        resource, self._loop_resource = self._loop_resource, None
        if resource:
            await resource.release()


class _Forwarder(asyncio.Protocol):
    """Passes a socket's calls on to aiohttp's own protocol."""

    __slots__ = ("_inner",)

    _inner: Any

    def eof_received(self) -> Any:
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


class _HeadSplitter(_Forwarder):
    """Gives aiohttp the head by itself, since it drops both if the same read has a bad body."""

    __slots__ = ()

    def __init__(self, inner: asyncio.BaseProtocol) -> None:
        self._inner = inner

    def data_received(self, data: bytes) -> None:
        head, blank_line, body = data.partition(b"\r\n\r\n")
        self._inner.data_received(head + blank_line)
        if body:
            self._inner.data_received(body)


class HeadFirstResponse(aiohttp.ClientResponse):
    """Keeps the head and the first events, even if a malformed chunk comes in the same read."""

    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        transport, inner = connection.transport, connection.protocol
        if transport is None or inner is None:
            return await super().start(connection)
        transport.set_protocol(_HeadSplitter(inner))
        try:
            return await super().start(connection)
        finally:
            if not transport.is_closing():
                transport.set_protocol(inner)


class _SocketInterceptor(_Forwarder):
    """Stands between a socket and aiohttp until the body has been parsed, for two reasons.

    It hands small reads to `take`. Waking the reader's task instead would take a future, another
    turn of the loop and six frames, which is a third of all that a token costs.

    It holds back the connection's end until the reader has caught up. Over TLS that can come
    while aiohttp's parser is paused, and aiohttp then drops what it has not parsed.
    """

    __slots__ = ("_content", "_end", "_idle", "_transport", "_woken", "take")

    def __init__(self, content: aiohttp.StreamReader, idle: IdleTimer) -> None:
        self.take: Take | None = None
        self._content, self._idle = content, idle
        self._transport: asyncio.Transport | None = None
        self._woken: asyncio.Future[None] | None = None
        self._end: Callable[[], None] | None = None

    def install(self, transport: asyncio.Transport) -> None:
        if not self._content.is_eof() and (inner := transport.get_protocol()) is not None:
            self._transport = transport
            self._inner = inner
            transport.set_protocol(self)
            self._content.on_eof(self.uninstall)  # aiohttp gives the connection back to its pool.

    def uninstall(self) -> None:
        transport, end, self._transport, self._end = self._transport, self._end, None, None
        if transport and not transport.is_closing():
            transport.set_protocol(self._inner)
        if end:
            # It is put off, because aiohttp's parser may be our caller.
            asyncio.get_running_loop().call_soon(end)
        self.wake()

    async def read(self) -> bytes:
        """The next read that has not gone to `take`. It is empty once this is uninstalled."""
        content = self._content
        while self._transport and not content.exception():
            if data := content.read_nowait():
                return data
            if end := self._end:
                self._end = None
                self.uninstall()
                end()
            elif self._transport:
                self._woken = asyncio.get_running_loop().create_future()
                try:
                    await self._woken
                finally:
                    self._woken = None
        return b""

    def wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)
        content, take, woken = self._content, self.take, self._woken
        if not (take and woken) or woken.done() or len(data) > _SMALL_READ or content.exception():
            return self.wake()
        try:
            if read := content.read_nowait():
                take(read)
        except BaseException as error:
            if not woken.done():
                woken.set_exception(error)
        self._idle.waiting_since = monotonic()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._transport is None:
            return super().connection_lost(exc)
        self._end = partial(self._inner.connection_lost, exc)
        self.wake()
