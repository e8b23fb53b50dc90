"""Many chats on one WebSocket, in the frames of the reference's `WebSocketChatTransport`."""

import os
from collections.abc import Mapping, Sequence
from ssl import SSLContext
from typing import Any

from ..._http.cookies import Cookies, CookieSource
from ..._http.endpoint import Endpoint
from ..._http.options import (
    BodySource,
    HeaderSource,
    RequestBody,
    Resolvable,
    as_fields,
    user_headers,
)
from ..._http.per_loop import PerLoopTransport
from ...chat import ChatRequest, ChatResponse
from ...chat.request import default_body, joined_fields
from ...protocol.internal import DEFAULT_LIMITS, STREAM_HEADERS
from ..network import tls_option
from .frames import FrameStream
from .handshake import SocketOptions
from .multiplex import Multiplexer


class WebSocketChatTransport(PerLoopTransport[Multiplexer]):
    """Sends each request as a frame on a shared connection, which opens when first needed.

    Inside `async with`, the connection stays open. Outside, it closes when no response is left.
    Each mapping except `cookies` may be a sync or async function that returns one.

    Args:
        url: The socket's address. Its percent-escapes are sent unchanged.
        headers: Sent inside each frame, as in the reference.
        body: A mapping to merge into each frame's `body`, or a function from the `ChatRequest` to
            the mapping that replaces it. If that has `messages`, they replace the frame's.
        handshake_headers: The HTTP headers of the request that opens the connection.
        params: The query parameters of that request.
        cookies: Starts a cookie jar for that request, which also keeps what the server sets.
        protocols: One subprotocol, or several.
        ssl: For your own CA or a client certificate.
        connect_timeout: Seconds to open the connection, or None.
        idle_timeout: Seconds to wait for a request's next frame, or None.
        heartbeat: Seconds of silence before a ping, or None; at most half of `idle_timeout`. If
            no pong comes within half of that interval, the connection counts as lost.
        max_frame_bytes: The largest frame to accept.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: HeaderSource = None,
        body: BodySource = None,
        handshake_headers: HeaderSource = None,
        params: Resolvable[Mapping[str, str]] | None = None,
        cookies: CookieSource = None,
        protocols: str | Sequence[str] = (),
        ssl: SSLContext | None = None,
        connect_timeout: float | None = 30,
        idle_timeout: float | None = 600,
        heartbeat: float | None = 30,
        max_frame_bytes: int = DEFAULT_LIMITS.max_event_bytes,
    ) -> None:
        super().__init__()
        self._headers = headers
        self._body = RequestBody(body)
        if heartbeat and idle_timeout:  # A dead socket must be noticed before a request times out.
            heartbeat = min(heartbeat, idle_timeout / 2)
        self._options = SocketOptions(
            Endpoint(url, ("ws", "wss", "http", "https")),
            handshake_headers,
            params,
            None if cookies is None else Cookies(cookies),
            [protocols] if isinstance(protocols, str) else protocols,
            tls_option(ssl),
            connect_timeout,
            idle_timeout,
            heartbeat or None,
            max_frame_bytes,
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._options.endpoint}>"

    @property
    def server_name(self) -> str | None:
        return self._options.endpoint.url.raw_host

    async def send(self, request: ChatRequest) -> ChatResponse:
        keys = ("messages", "trigger", "messageId")
        fields = {key: item for key, item in default_body(request).items() if key in keys}
        stream = await self._request({"type": "send", **fields}, request)
        return ChatResponse(200, STREAM_HEADERS, stream)

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        # With no `lastSequence` the server replays it all, and the chat skips what it has.
        stream, is_active = await self._request({"type": "resume"}, request), False
        try:
            is_active = await stream.is_active()
        finally:
            if not is_active:
                await stream.aclose()
        return ChatResponse(200, STREAM_HEADERS, stream) if is_active else None

    def _open(self) -> Multiplexer:
        return Multiplexer(self._options)

    async def _request(self, frame: dict[str, Any], request: ChatRequest) -> FrameStream:
        body = dict(as_fields(await self._body.build(request, joined_fields)))
        messages = body.pop("messages", None) if self._body.is_replaced else None
        if messages is not None and "messages" in frame:
            frame["messages"] = messages
        frame |= {
            "requestId": os.urandom(12).hex(),
            "id": request.conversation_id,
            "headers": await user_headers(self._headers, request.extra_headers),
            "body": body,
        }
        resource = self._loop_resource()
        multiplexer = resource.acquire()
        try:
            return (await multiplexer.connection()).request(frame, resource.release)
        except BaseException:
            await resource.release()
            raise
