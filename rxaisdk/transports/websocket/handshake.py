"""Opening a WebSocket."""

import asyncio
from collections.abc import Mapping, Sequence
from ssl import SSLContext
from typing import Any, NamedTuple
from urllib.parse import unquote_plus, urlencode

import aiohttp
from yarl import URL

from ..._http.cookies import Cookies
from ..._http.endpoint import Endpoint
from ..._http.masking import MaskedBody, Secrets
from ..._http.options import HeaderSource, Resolvable, resolve, user_headers
from ...chat import ChatResponse
from ...chat.body import read_http_error
from ...protocol import ChatConnectionError, ChatProtocolError
from ...protocol.internal import UnreachableError
from ..network import MAX_HEADER_BYTES, NETWORK_ERRORS, connect_timed_out, failure, new_session

CLOSE_SECONDS = 2.0


class SocketOptions(NamedTuple):
    endpoint: Endpoint
    headers: HeaderSource
    params: Resolvable[Mapping[str, str]] | None
    cookies: Cookies | None
    protocols: Sequence[str]
    ssl: SSLContext | bool
    connect_timeout: float | None
    idle_timeout: float | None
    heartbeat: float | None
    max_frame_bytes: int


class OpenedSocket(NamedTuple):
    socket: aiohttp.ClientWebSocketResponse[Any]
    response: aiohttp.ClientResponse
    transport: asyncio.Transport
    secrets: Secrets


class Handshake:
    """Opens sockets, one at a time."""

    _secrets: Secrets
    _upgraded: tuple[aiohttp.ClientResponse, asyncio.Transport]

    def __init__(self, options: SocketOptions) -> None:
        self._options = options
        self._session = new_session(
            middlewares=[self._refuse_all_but_upgrade],
            timeout=aiohttp.ClientTimeout(),
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )

    async def open(self) -> OpenedSocket:
        options, endpoint = self._options, self._options.endpoint
        headers = endpoint.headers | await user_headers(options.headers, {})
        if options.cookies:
            headers = options.cookies.added_to(headers, endpoint.url.raw_path)
        params = await resolve(options.params, "params") or {}
        hidden = [*endpoint.secrets, *map(str, params.values()), *options.protocols]
        self._secrets = Secrets(headers, hidden)
        try:
            async with asyncio.timeout(options.connect_timeout or None):
                socket = await self._session.ws_connect(
                    _with_params(endpoint.url, params),
                    headers=headers,
                    protocols=options.protocols,
                    proxy=endpoint.proxy(),
                    ssl=options.ssl,
                    heartbeat=options.heartbeat,
                    autoclose=False,
                    max_msg_size=options.max_frame_bytes,
                    timeout=aiohttp.ClientWSTimeout(ws_close=CLOSE_SECONDS),
                )
            return OpenedSocket(socket, *self._upgraded, self._secrets)
        except TimeoutError:
            problem = connect_timed_out(endpoint)
        except NETWORK_ERRORS as error:
            problem = failure(endpoint, error)
        # However far the handshake came, the server has seen no request.
        raise UnreachableError(str(problem)) if type(problem) is ChatConnectionError else problem

    async def close(self) -> None:
        await self._session.close()

    async def _refuse_all_but_upgrade(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """`ws_connect` would follow a redirect anywhere, and lose the body of an error."""
        response = await handler(request)
        if cookies := self._options.cookies:
            cookies.keep(request.url.raw_path, response.headers.getall("set-cookie", ()))
        if response.status == 101:
            if not (response.connection and response.connection.transport):
                response.close()
                raise aiohttp.ServerDisconnectedError
            self._upgraded = response, response.connection.transport
            return response
        secrets, reads = self._secrets, response.content.iter_any()
        try:
            if response.status < 300:
                raise ChatProtocolError(f"{self._options.endpoint} does not accept WebSockets")
            body = MaskedBody(reads, secrets) if secrets.texts else reads
            headers = {name: secrets.mask_text(text) for name, text in response.headers.items()}
            raise await read_http_error(ChatResponse(response.status, headers, body))
        finally:
            response.close()


def _with_params(url: URL, params: Mapping[str, str]) -> URL:
    """`url` with `params` set, and the rest of its query as it was."""
    if not params:
        return url
    pairs = url.raw_query_string.split("&")
    kept = [pair for pair in pairs if pair and unquote_plus(pair.partition("=")[0]) not in params]
    return URL(f"{url.with_query(None)}?{'&'.join([*kept, urlencode(params)])}", encoded=True)
