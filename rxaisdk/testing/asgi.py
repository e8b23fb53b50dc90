"""A FastAPI or Starlette backend in this process, with no socket and no buffering."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Self
from urllib.parse import unquote

from .._http.endpoint import Endpoint
from .._http.options import BodySource, HeaderSource
from .._http.route import RawResponse, ResumeUrl, RouteTransport
from ..chat import ChatResponse
from ..protocol import ChatConnectionError, ChatError
from ..protocol.internal import as_chat_error, http_error
from .asgi_server import App, AppCall, AppServer, Message


class AsgiTransport(RouteTransport[AppServer]):
    """Calls `app` as uvicorn would for a request to `path`.

    Inside `async with`, the app's lifespan runs, and leaving waits for its background tasks.
    An exception in the app is logged, and becomes the `__cause__` of the turn's error. An exception
    after the response, or a failed shutdown, is raised on leaving `async with`.

    Args:
        app: The ASGI app.
        path: The route, with its query if it has one.
        headers, body, cookies, resume_url: As for `HttpChatTransport`.
        shutdown_timeout: Seconds to wait for the app's unfinished work before it is cancelled.
    """

    def __init__(
        self,
        app: App,
        path: str = "/api/chat",
        *,
        headers: HeaderSource = None,
        body: BodySource = None,
        cookies: Mapping[str, str] | None = None,
        resume_url: ResumeUrl | None = None,
        shutdown_timeout: float | None = 30,
    ) -> None:
        url = f"http://testserver/{path.removeprefix('/')}"
        super().__init__(url, headers, body, cookies, resume_url)
        self._app = app
        self._shutdown_timeout = shutdown_timeout

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        resource = self._loop_resource()
        try:
            try:
                await resource.acquire().start()
            finally:
                await resource.release()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    def _open(self) -> AppServer:
        return AppServer(self._app, self._shutdown_timeout)

    async def _request(
        self, target: Endpoint, headers: dict[str, str], body: bytes | None
    ) -> RawResponse:
        async with AsyncExitStack() as resources:
            resource = self._loop_resource()
            server = resource.acquire()
            resources.push_async_callback(resource.release)
            call = await server.call(_scope(target, headers, body))
            resources.callback(call.disconnect)
            start = await call.ask({"type": "http.request", "body": body or b""})
            if start is None:
                raise _failure(call, "the app returned without a response")
            # Starlette answers a bare 500 and then raises. The exception says more.
            if start["status"] == 500 and (crash := await call.crash()):
                raise http_error(500, {}, str(as_chat_error(crash, "the app")).encode()) from crash
            pairs = start.get("headers", [])
            head = [(name.decode("latin-1"), text.decode("latin-1")) for name, text in pairs]
            reads = _AppBody(call, resources.pop_all())
        set_cookies = [text for name, text in head if name.lower() == "set-cookie"]
        return RawResponse(ChatResponse(start["status"], dict(head), reads), set_cookies, {})


def _scope(target: Endpoint, headers: dict[str, str], body: bytes | None) -> Message:
    url = target.url
    headers = {"host": url.host_port_subcomponent or "", **headers}
    if body is not None:
        headers["content-length"] = str(len(body))
    return {
        "type": "http",
        "http_version": "1.1",
        "method": "GET" if body is None else "POST",
        "scheme": url.scheme,
        "root_path": "",
        "path": unquote(url.raw_path),
        "raw_path": url.raw_path.encode(),
        "query_string": url.raw_query_string.encode(),
        "headers": [(name.encode(), content.encode()) for name, content in headers.items()],
        "client": ("127.0.0.1", 0),
        "server": (url.host, url.port),
    }


class _AppBody:
    """What the app sends. Closing may wait for its background tasks, and never cancels them."""

    def __init__(self, call: AppCall, resources: AsyncExitStack) -> None:
        self._call = call
        self._resources = resources
        self._has_more = True
        self._closing: asyncio.Task[None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        error = None
        if self._has_more and not self._closing:
            if message := await self._call.next():
                self._has_more = message.get("more_body", False)
                return bytes(message.get("body", b""))
            error = _failure(self._call, "the app returned in the middle of its response")
        await self.aclose()
        raise error or StopAsyncIteration

    async def aclose(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._resources.aclose())
        await asyncio.shield(self._closing)


def _failure(call: AppCall, otherwise: str) -> ChatError:
    cause = call.take_error()
    error = ChatConnectionError(str(as_chat_error(cause, "the app")) if cause else otherwise)
    error.__cause__ = cause
    return error
