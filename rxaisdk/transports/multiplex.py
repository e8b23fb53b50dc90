"""One WebSocket, and the streams that share it."""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import aiohttp

from ..chat.http_form import HeaderSource, user_headers
from ..protocol import (
    AiStreamError,
    ChatConnectionError,
    ChatError,
    ChatLimitError,
    ChatProtocolError,
    DoneEvent,
)
from ..protocol.model.json_text import loads
from ..protocol.model.json_values import dumps
from ..protocol.model.text import excerpt
from ..protocol.wire.http_head import MAX_ERROR_BODY, http_error
from ..protocol.wire.sse import encode_event, frame
from .network import NETWORK_ERRORS, Endpoint, new_session
from .redact import redact, secrets_in

_MAX_DEPTH = 500  # Only to protect the parser: each chat applies its own limit to its chunks.
_CLOSE_SECONDS = 2.0


class SocketOptions(NamedTuple):
    endpoint: Endpoint
    headers: HeaderSource
    protocols: Sequence[str]
    connect_timeout: float | None
    idle_timeout: float | None
    max_frame_bytes: int


class Stream:
    """The frames of one request, as SSE bytes: so they take the same pipeline as any response."""

    def __init__(self, options: SocketOptions) -> None:
        self.is_over = False
        """The server has ended it, so it needs no abort."""
        self._options = options
        self._pending: list[bytes] = []
        self._error: ChatError | None = None
        self._sequence = -1
        self._started = False
        self._news = asyncio.Event()

    def on_frame(self, message: dict[str, Any]) -> None:
        if self.is_over or self._error:
            return
        match message:
            case {"type": "chunk", "sequence": int(sequence), "chunk": chunk}:
                if sequence > self._sequence + 1:
                    missing = self._sequence + 1
                    return self.fail(
                        ChatProtocolError(f"the chunk with sequence {missing} is missing")
                    )
                if sequence > self._sequence:
                    self._pending.append(frame(dumps(chunk)))
                    self._sequence, self._started = sequence, True
            case {"type": "start"}:
                self._started = True
            case {"type": "end"}:
                self._pending.append(encode_event(DoneEvent()))
                self.is_over = self._started = True
            case {"type": "no-active"}:
                self.is_over = True
            case {"type": "error"}:
                self.is_over = True
                self.fail(AiStreamError(str(message.get("errorText") or "the server failed")))
            case {"type": "chunk"}:
                self.fail(
                    ChatProtocolError("a chunk frame needs a `chunk` and an integer `sequence`")
                )
        self._news.set()

    def fail(self, error: ChatError) -> None:
        self._error = self._error or error
        self._news.set()

    async def is_active(self) -> bool:
        """For a resume: whether the server has a stream for it."""
        while not (self._started or self.is_over or self._error):
            await self._wait()
        if self._error and not self._started:
            raise self._error
        return self._started

    async def read(self) -> bytes:
        """All that has arrived, or b"" at the end."""
        while not (self._pending or self.is_over or self._error):
            await self._wait()
        if self._error and not self._pending:
            raise self._error
        data, self._pending = b"".join(self._pending), []
        return data

    async def _wait(self) -> None:
        self._news.clear()
        seconds = self._options.idle_timeout
        try:
            async with asyncio.timeout(seconds):
                await self._news.wait()
        except TimeoutError as error:
            self.fail(self._options.endpoint.failure(error, seconds))


class Multiplexer:
    """Opens the connection for the first request, and again after it is lost."""

    def __init__(self, options: SocketOptions) -> None:
        self._options = options
        self._session = new_session(
            middlewares=[self._refuse_all_but_upgrade],
            timeout=aiohttp.ClientTimeout(
                connect=options.connect_timeout, sock_read=options.connect_timeout
            ),
        )
        self._connecting = asyncio.Lock()
        self._socket: aiohttp.ClientWebSocketResponse[Any] | None = None
        self._readers: set[asyncio.Task[None]] = set()
        self._streams: dict[str, Stream] = {}
        self._secrets: list[bytes] = []

    @asynccontextmanager
    async def request(self, message: dict[str, Any]) -> AsyncIterator[Stream]:
        async with self._connecting:
            socket = self._socket or await self._connect()
        streams, request_id = self._streams, message["requestId"]
        stream = streams[request_id] = Stream(self._options)
        try:
            try:
                await socket.send_str(dumps(message))
            except NETWORK_ERRORS as error:
                stream.fail(self._options.endpoint.failure(error, None))
            yield stream
        finally:
            del streams[request_id]
            if not stream.is_over and not socket.closed:
                with suppress(*NETWORK_ERRORS):
                    async with asyncio.timeout(_CLOSE_SECONDS):
                        await socket.send_str(dumps({"type": "abort", "requestId": request_id}))

    async def close(self) -> None:
        try:
            if self._socket:
                await self._socket.close()
        finally:
            for reader in self._readers:
                reader.cancel()
            await self._session.close()
        await asyncio.gather(*self._readers, return_exceptions=True)

    async def _connect(self) -> aiohttp.ClientWebSocketResponse[Any]:
        options, endpoint = self._options, self._options.endpoint
        headers = endpoint.headers | await user_headers(options.headers, {})
        self._secrets = secrets_in(headers, endpoint.secrets)
        try:
            socket = await self._session.ws_connect(
                endpoint.url,
                headers=headers,
                protocols=options.protocols,
                proxy=endpoint.proxy(),
                max_msg_size=options.max_frame_bytes,
                timeout=aiohttp.ClientWSTimeout(ws_close=_CLOSE_SECONDS),
            )
        except NETWORK_ERRORS as error:
            failure = endpoint.failure(error, options.connect_timeout)
        else:
            self._socket, self._streams = socket, {}
            reader = asyncio.create_task(self._read(socket, self._streams))
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)
            return socket
        raise failure

    async def _refuse_all_but_upgrade(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """`ws_connect` would follow a redirect anywhere, and lose the body of an error."""
        response = await handler(request)
        if response.status == 101:
            return response
        body = b""
        try:
            with suppress(*NETWORK_ERRORS):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    body = await response.content.read(MAX_ERROR_BODY)
        finally:
            response.close()
        if response.status < 300:
            raise ChatProtocolError(f"{self._options.endpoint} does not accept WebSockets")
        headers = {name.lower(): content for name, content in response.headers.items()}
        raise http_error(response.status, headers, redact(body, self._secrets))

    async def _read(
        self, socket: aiohttp.ClientWebSocketResponse[Any], streams: dict[str, Stream]
    ) -> None:
        error: ChatError | None = None
        try:
            async for message in socket:
                if message.type is aiohttp.WSMsgType.ERROR:
                    if getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
                        limit = self._options.max_frame_bytes
                        error = ChatLimitError(f"a frame is over {limit:,} bytes (max_frame_bytes)")
                    break
                parsed = _parse_frame(message.data)
                if stream := streams.get(parsed["requestId"]):
                    stream.on_frame(parsed)
        except ChatError as bad_frame:
            error = bad_frame
        finally:
            self._socket = None
            error = error or ChatConnectionError(
                f"the connection to {self._options.endpoint} was lost (code {socket.close_code})"
            )
            for stream in streams.values():
                if not stream.is_over:
                    stream.fail(copy.copy(error))  # Each chat adds its own event number.
        await socket.close()


def _parse_frame(data: str | bytes) -> dict[str, Any]:
    text = data if isinstance(data, str) else data.decode(errors="replace")
    with suppress(ValueError):
        parsed = loads(text, _MAX_DEPTH)
        if isinstance(parsed, dict) and isinstance(parsed.get("requestId"), str):
            return parsed
    raise ChatProtocolError(f"a frame is not a JSON object with a `requestId`: {excerpt(text)}")
