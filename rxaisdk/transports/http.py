"""The transport that `useChat` routes expect: POST the transcript, read server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

import aiohttp
from yarl import URL

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.http_form import (
    BodyBuilder,
    HeaderSource,
    encode_body,
    resume_path,
    unless_no_content,
    user_headers,
    with_defaults,
)
from ..chat.transport import ClosingBody
from ..protocol.wire.http_head import EVENT_STREAM, is_success
from .network import NETWORK_ERRORS, Endpoint, Shared, new_session
from .redact import redacted, secrets_in

_MAX_REDIRECTS = 10


class HttpChatTransport(ChatTransport):
    """POSTs to `url`, and resumes with `GET {url}/{chat id}/stream`.

    `headers` is a mapping, or a sync or async function that is called for each request. `body`
    replaces the default body: it takes the `ChatRequest` and returns JSON. A `session` is
    borrowed: it is never closed, and its cookies and proxy settings apply.

    Inside `async with`, connections are reused. Outside, each is closed after its response.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: HeaderSource = None,
        body: BodyBuilder | None = None,
        session: aiohttp.ClientSession | None = None,
        connect_timeout: float | None = 30,
        idle_timeout: float | None = 600,
    ) -> None:
        if body is not None and not callable(body):
            raise TypeError("body must be a function; to add fields, pass extra_body to a send")
        self._endpoint = Endpoint(url, ("http", "https"))
        self._headers = headers
        self._body = body
        self._borrowed = session
        self._own = Shared(new_session, aiohttp.ClientSession.close, lambda: self._users > 0)
        # Given with each request, since a borrowed session's default kills a stream at 300 s.
        self._timeout = aiohttp.ClientTimeout(connect=connect_timeout, sock_read=idle_timeout)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._endpoint}>"

    async def send(self, request: ChatRequest) -> ChatResponse:
        return await self._exchange(
            self._endpoint.url, request, await encode_body(self._body, request)
        )

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        url = self._endpoint.url
        path = resume_path(url.raw_path, request.conversation_id)
        response = await self._exchange(url.with_path(path, encoded=True, keep_query=True), request)
        return await unless_no_content(response)

    async def aclose(self) -> None:
        await self._own.close_if_unused()

    async def _exchange(
        self, url: URL, request: ChatRequest, body: bytes | None = None
    ) -> ChatResponse:
        given = self._endpoint.headers | await user_headers(self._headers, request.extra_headers)
        headers = with_defaults(given, has_body=body is not None)
        async with AsyncExitStack() as resources:
            session = self._borrowed or await resources.enter_async_context(self._own.use())
            response = await self._follow(session, url, headers, body)
            resources.callback(response.release)  # This closes it, unless it was read to its end.
            chunks = self._read(response)
            if not (is_success(response.status) and self._is_answer(response.content_type)):
                resources.push_async_callback(chunks.aclose)
                chunks = redacted(chunks, secrets_in(given, self._endpoint.secrets))
            closing = ClosingBody(chunks, resources.pop_all())
        return ChatResponse(response.status, response.headers, closing)

    async def _follow(
        self, session: aiohttp.ClientSession, url: URL, headers: dict[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        """aiohttp's own redirects would turn a POST into a GET, or carry keys to another origin."""
        redirects = 0
        while True:
            # Let the loop notice pooled connections that the server has closed meanwhile.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            try:
                # aiohttp starts to count silence only once the body is written.
                async with asyncio.timeout(self._head_timeout()):
                    response = await session.request(
                        "GET" if body is None else "POST",
                        url,
                        headers=headers,
                        data=body and aiohttp.BytesPayload(body),
                        proxy=None if self._borrowed else self._endpoint.proxy(),
                        timeout=self._timeout,
                        allow_redirects=False,
                        raise_for_status=False,
                    )
            except NETWORK_ERRORS as error:
                failure = self._endpoint.failure(error, self._timeout.sock_read)
                break
            target = _safe_target(url, response)
            if target is None or redirects == _MAX_REDIRECTS:
                return response
            response.release()
            url, redirects = target, redirects + 1
        raise failure

    def _is_answer(self, media_type: str) -> bool:
        """Whether a body of this type is a reply. Any other ends up quoted in an error."""
        return media_type == EVENT_STREAM

    def _head_timeout(self) -> float | None:
        connect, idle = self._timeout.connect, self._timeout.sock_read
        return None if connect is None or idle is None else connect + idle

    async def _read(self, response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
        try:
            while data := await response.content.readany():
                yield data
            return
        except NETWORK_ERRORS as error:
            failure = self._endpoint.failure(error, self._timeout.sock_read)
        raise failure


def _safe_target(url: URL, response: aiohttp.ClientResponse) -> URL | None:
    if response.status not in (307, 308) or "location" not in response.headers:
        return None
    try:
        target = url.join(URL(response.headers["location"]))
    except ValueError:
        return None
    same_origin = (target.scheme, target.host, target.port) == (url.scheme, url.host, url.port)
    return target.with_user(None) if same_origin else None
