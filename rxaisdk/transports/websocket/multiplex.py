"""One WebSocket, and the streams that share it."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from ..._http.masking import Secrets
from ..._util.loops import notice_closed_sockets
from ..._util.text import excerpt
from ...protocol import ChatConnectionError, ChatError, ChatLimitError, ChatProtocolError
from ...protocol.internal import dumps
from ..idle import IdleTimer
from ..network import NETWORK_ERRORS, abort, reason, silence
from .frames import FrameStream, parse_frame
from .handshake import CLOSE_SECONDS, Handshake, OpenedSocket, SocketOptions

# In a burst `receive` never waits, so we yield to the loop after about 250 frames or 256 KB.
_WORK_PER_TURN, _WORK_PER_FRAME = 256_000, 1000
# Closes that say the client is at fault, so that trying again cannot help. By custom, 4001 and
# 4003 refuse credentials, and 44xx mirrors HTTP.
_REFUSALS = {1002, 1003, 1007, 1008, 1009, 3000, 3003, 4001, 4003, *range(4400, 4500)}
_REFUSALS -= {4408, 4425, 4429}


class Multiplexer:
    """Opens the connection for the first request, and again after it is lost."""

    def __init__(self, options: SocketOptions) -> None:
        self._options = options
        self._handshake = Handshake(options)
        self._connecting: asyncio.Task[Connection | ChatError] | None = None
        self._connection: Connection | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    async def connection(self) -> "Connection":
        await notice_closed_sockets()
        if self._connection and self._connection.takes_requests:
            return self._connection
        if self._connecting is None or self._connecting.done():
            self._connecting = self._spawn(self._connect())
        # All callers share one attempt, so stopping one of them must not cancel it.
        outcome = await asyncio.shield(self._connecting)
        if isinstance(outcome, ChatError):
            raise _own_copy(outcome)
        return outcome

    async def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        try:
            if self._connection:
                await self._connection.close()
        finally:
            for task in self._tasks:
                task.cancel()
            await self._handshake.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _connect(self) -> "Connection | ChatError":
        try:
            socket = await self._handshake.open()
        except ChatError as error:
            return error
        self._connection = Connection(socket, self._options, self._spawn)
        return self._connection

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


class Connection:
    """An open socket: it sends requests, and hands each frame to its stream."""

    def __init__(
        self,
        socket: OpenedSocket,
        options: SocketOptions,
        spawn: Callable[[Coroutine[Any, Any, Any]], object],
    ) -> None:
        self._error: ChatError | None = None
        self._is_suspect = False  # It may be dead: it serves its streams, and takes no new one.
        self._socket, self._response, self._transport, self._secrets = socket
        self._options = options
        self._spawn = spawn
        self._streams: dict[str, FrameStream] = {}
        spawn(self._read())

    @property
    def takes_requests(self) -> bool:
        return not (self._error or self._is_suspect or self._transport.is_closing())

    def request(
        self, message: dict[str, Any], on_close: Callable[[], Awaitable[None]]
    ) -> FrameStream:
        request_id, text = message["requestId"], dumps(message)

        def on_silence() -> None:
            stream.fail(silence(self._options.endpoint, self._options.idle_timeout))
            self._is_suspect = True

        async def close() -> None:
            del self._streams[request_id]
            if not (stream.is_over or self._error):
                self._spawn(self._send(dumps({"type": "abort", "requestId": request_id})))
            if self._is_suspect and not self._streams:
                self._spawn(self.close())
            await on_close()

        secrets = Secrets(message["headers"], self._secrets.texts)
        stream = FrameStream(secrets, IdleTimer(self._options.idle_timeout, on_silence), close)
        self._streams[request_id] = stream
        if self._error:
            stream.fail(_own_copy(self._error))
        else:  # Send in a task, so that a full socket holds up neither a stop nor a timeout.
            self._spawn(self._send(text))
        return stream

    async def close(self) -> None:
        try:
            await asyncio.sleep(0)  # An abort frame may be about to go out.
            if not self._transport.is_closing() and self._transport.get_write_buffer_size():
                abort(self._transport)
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_SECONDS):
                    await self._socket.close()
        finally:
            self._drop()

    def _drop(self) -> None:
        abort(self._transport)
        self._response.close()

    async def _send(self, text: str) -> None:
        with suppress(*NETWORK_ERRORS):  # The reader learns why, and tells every stream.
            await self._socket.send_str(text)

    async def _read(self) -> None:
        try:
            error = self._ending(await self._deliver())
        except ChatError as bad_frame:
            error = bad_frame
        except NETWORK_ERRORS as lost:
            error = self._loss(f": {reason(lost)}")
        except BaseException:
            self._fail(self._loss(""))
            self._drop()
            raise
        self._fail(error)
        await self.close()

    async def _deliver(self) -> aiohttp.WSMessage:
        """Hand out frames, and return the message that ends them."""
        receive, streams, mask = self._socket.receive, self._streams, self._mask
        work = 0
        while (message := await receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            parsed = parse_frame(message.data, mask)
            if stream := streams.get(parsed["requestId"]):
                stream.on_frame(parsed)
            work += _WORK_PER_FRAME + len(message.data)
            if work > _WORK_PER_TURN:
                work = 0
                await asyncio.sleep(0)
        return message

    def _ending(self, message: aiohttp.WSMessage) -> ChatError:
        if message.type is WSMsgType.CLOSE:
            why = f": {excerpt(self._mask(message.extra), 125)}" if message.extra else ""
            if message.data in _REFUSALS:
                return ChatProtocolError(
                    f"{self._options.endpoint} refused the connection (code {message.data}){why}"
                )
            return self._loss(f" (code {message.data}){why}")
        if getattr(message.data, "code", None) == WSCloseCode.MESSAGE_TOO_BIG:
            limit = self._options.max_frame_bytes
            return ChatLimitError(f"a frame is over {limit:,} bytes (max_frame_bytes)")
        if isinstance(self._socket.exception(), TimeoutError):
            return self._loss(": it does not answer pings (heartbeat)")
        return self._loss(f" (code {WSCloseCode.ABNORMAL_CLOSURE})")

    def _loss(self, detail: str) -> ChatError:
        return ChatConnectionError(f"the connection to {self._options.endpoint} was lost{detail}")

    def _mask(self, text: str) -> str:
        known = [secret for stream in self._streams.values() for secret in stream.secrets.texts]
        return Secrets({}, known).mask_text(self._secrets.mask_text(text))

    def _fail(self, error: ChatError) -> None:
        self._error = self._error or error
        for stream in self._streams.values():
            if not stream.is_over:
                stream.fail(_own_copy(self._error))


def _own_copy(error: ChatError) -> ChatError:
    """A copy for one chat, since each chat adds its own event number to the error."""
    own = copy.copy(error)
    own.__cause__ = error.__cause__
    return own
