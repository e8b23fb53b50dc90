"""Many chats on one WebSocket, in the frames of the reference's `WebSocketChatTransport`."""

import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.http_form import HeaderSource, Resolvable, resolve, user_headers
from ..chat.transport import ClosingBody, default_body
from ..protocol.model.limits import DEFAULT_LIMITS
from ..protocol.wire.http_head import STREAM_HEADERS
from .multiplex import Multiplexer, SocketOptions, Stream
from .network import Endpoint, Shared


class WebSocketChatTransport(ChatTransport):
    """Sends each request as a frame on a shared connection, which opens when first needed.

    As in the reference, `headers` and `body` travel inside each frame. `handshake_headers` go
    on the request that opens the connection. Each is a mapping, or a sync or async function.

    Inside `async with`, the connection stays open. Outside, it closes when no response is left.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: HeaderSource = None,
        body: Resolvable[Mapping[str, Any]] | None = None,
        handshake_headers: HeaderSource = None,
        protocols: Sequence[str] = (),
        connect_timeout: float | None = 30,
        idle_timeout: float | None = 600,
        max_frame_bytes: int = DEFAULT_LIMITS.max_event_bytes,
    ) -> None:
        self._endpoint = Endpoint(url, ("ws", "wss", "http", "https"))
        self._headers = headers
        self._body = body
        options = SocketOptions(
            self._endpoint,
            handshake_headers,
            protocols,
            connect_timeout,
            idle_timeout,
            max_frame_bytes,
        )
        self._shared = Shared(
            lambda: Multiplexer(options), Multiplexer.close, lambda: self._users > 0
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._endpoint}>"

    async def send(self, request: ChatRequest) -> ChatResponse:
        keys = ("messages", "trigger", "messageId")
        fields = {key: item for key, item in default_body(request).items() if key in keys}
        async with AsyncExitStack() as resources:
            stream = await self._open({"type": "send", **fields}, request, resources)
            return _response(stream, resources)

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        # With no `lastSequence` the server replays it all, and the chat skips what it has.
        async with AsyncExitStack() as resources:
            stream = await self._open({"type": "resume"}, request, resources)
            return _response(stream, resources) if await stream.is_active() else None

    async def aclose(self) -> None:
        await self._shared.close_if_unused()

    async def _open(
        self, frame: dict[str, Any], request: ChatRequest, resources: AsyncExitStack
    ) -> Stream:
        frame |= {
            "requestId": os.urandom(12).hex(),
            "id": request.conversation_id,
            "headers": await user_headers(self._headers, request.extra_headers),
            "body": {**(await resolve(self._body, "body") or {}), **request.extra_body},
        }
        multiplexer = await resources.enter_async_context(self._shared.use())
        return await resources.enter_async_context(multiplexer.request(frame))


def _response(stream: Stream, resources: AsyncExitStack) -> ChatResponse:
    async def chunks() -> AsyncGenerator[bytes, None]:
        while data := await stream.read():
            yield data

    return ChatResponse(200, STREAM_HEADERS, ClosingBody(chunks(), resources.pop_all()))
