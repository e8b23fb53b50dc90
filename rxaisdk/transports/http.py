"""The transport that `useChat` routes expect: POST the transcript, read server-sent events."""

import asyncio
from io import BytesIO
from ssl import SSLContext
from typing import TypedDict

import aiohttp

from .._http.cookies import CookieSource
from .._http.endpoint import Endpoint
from .._http.options import BodySource, HeaderSource
from .._http.route import RawResponse, ResumeUrl, RouteTransport
from .._util.loops import notice_closed_sockets
from ..chat import ChatResponse
from .http_body import HeadFirstResponse, HttpBody
from .network import (
    MAX_HEADER_BYTES,
    NETWORK_ERRORS,
    abort,
    failure,
    new_session,
    silence,
    tls_option,
)

_LARGE_REQUEST = 64 * 1024


class HttpOptions(TypedDict, total=False):
    """The options of `HttpChatTransport`, for the transports that wrap one."""

    headers: HeaderSource
    body: BodySource
    cookies: CookieSource
    resume_url: ResumeUrl | None
    ssl: SSLContext | None
    session: aiohttp.ClientSession | None
    connect_timeout: float | None
    idle_timeout: float | None


class HttpChatTransport(RouteTransport[aiohttp.ClientSession]):
    """POSTs to `url`, and resumes with `GET {url}/{chat id}/stream`.

    Inside `async with`, connections are reused. Outside, each is closed after its response.
    Each function among the options may be sync or async.

    Args:
        url: The route. Its percent-escapes are sent unchanged.
        headers: A mapping, or a function that returns one for each request.
        body: A mapping to merge into the default body, or a function from the `ChatRequest` to
            the JSON that replaces it.
        cookies: A mapping, or pairs of names and values. They start a cookie jar, which also keeps
            the cookies that the server sets. With None, no cookie is kept.
        resume_url: A function from the `ChatRequest` to the URL of its stream, to
            `(url, headers)`, or to None if there is nothing to resume. Another origin gets
            only the headers that the function returns.
        ssl: For your own CA or a client certificate.
        session: Your own session, which is never closed. Its cookie, TLS and proxy settings apply.
        connect_timeout: Seconds to make a connection, or None.
        idle_timeout: Seconds to wait for the server's next byte, or None.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: HeaderSource = None,
        body: BodySource = None,
        cookies: CookieSource = None,
        resume_url: ResumeUrl | None = None,
        ssl: SSLContext | None = None,
        session: aiohttp.ClientSession | None = None,
        connect_timeout: float | None = 30,
        idle_timeout: float | None = 600,
    ) -> None:
        super().__init__(url, headers, body, cookies, resume_url)
        self._ssl = tls_option(ssl)
        self._borrowed = session
        # It goes with each request, since a borrowed session's default ends a stream after 300 s.
        self._timeout = aiohttp.ClientTimeout(connect=connect_timeout, sock_read=idle_timeout)

    def _open(self) -> aiohttp.ClientSession:
        return new_session(response_class=HeadFirstResponse)

    async def _request(
        self, target: Endpoint, headers: dict[str, str], body: bytes | None
    ) -> RawResponse:
        session, resource = self._borrowed, None
        # A session adds its own credentials to every request, wherever that goes.
        if session is None or (
            not self._is_own_origin(target) and (session.headers or session.auth)
        ):
            resource = self._loop_resource()
            session = resource.acquire()
        try:
            response = await self._head(session, target, headers, body)
        except BaseException:
            if resource:
                await resource.release()
            raise
        reads = HttpBody(response, target, self._timeout.sock_read, resource)
        sent = {} if resource else response.request_info.headers
        return RawResponse(
            ChatResponse(response.status, response.headers, reads),
            response.headers.getall("set-cookie", ()),
            {name.lower(): content for name, content in sent.items()},
        )

    async def _head(
        self,
        session: aiohttp.ClientSession,
        target: Endpoint,
        headers: dict[str, str],
        body: bytes | None,
    ) -> aiohttp.ClientResponse:
        await notice_closed_sockets()
        idle_timeout = self._timeout.sock_read
        upload = _Upload(body, idle_timeout) if body and len(body) > _LARGE_REQUEST else None
        try:
            return await session.request(
                "GET" if body is None else "POST",
                target.url,
                headers=headers,
                data=upload or (body and aiohttp.BytesPayload(body)),
                proxy=None if session is self._borrowed else target.proxy(),
                ssl=self._ssl,
                timeout=self._timeout,
                max_line_size=MAX_HEADER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
                allow_redirects=False,
                raise_for_status=False,
            )
        except BaseException as error:
            if upload:
                abort(upload.transport)
            if not isinstance(error, NETWORK_ERRORS):
                raise
            is_silent = isinstance(error, aiohttp.SocketTimeoutError) or (upload and upload.stalled)
            problem = silence(target, idle_timeout) if is_silent else failure(target, error)
        raise problem


class _Upload(aiohttp.BytesIOPayload):
    """A large request. aiohttp would wait for ever on a server that has stopped reading it."""

    def __init__(self, body: bytes, idle_timeout: float | None) -> None:
        super().__init__(BytesIO(body))
        self.stalled = False
        self._bytes = memoryview(body)
        self._idle_timeout = idle_timeout or None
        self.transport: asyncio.Transport | None = None

    async def write_with_length(self, writer: aiohttp.abc.AbstractStreamWriter, _: object) -> None:
        assert isinstance(writer, aiohttp.http.StreamWriter)
        self.transport, step = writer.transport, 4 * _LARGE_REQUEST
        try:
            for start in range(0, len(self._bytes), step):
                async with asyncio.timeout(self._idle_timeout):
                    await writer.write(self._bytes[start : start + step], drain=False)
                    await writer.drain()
        except BaseException as error:
            self.stalled = isinstance(error, TimeoutError)
            abort(self.transport)
            raise
