"""A FastAPI or Starlette backend in this process, with no socket and no buffering."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, Self
from urllib.parse import quote, unquote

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
from ..chat.transport import ClosingBody, as_chat_error
from ..protocol import ChatConnectionError, ChatError
from ..protocol.wire.http_head import http_error

App = Callable[[Any, Any, Any], Awaitable[None]]
Message = dict[str, Any]

_WIND_DOWN_SECONDS = 1.0


class AsgiTransport(ChatTransport):
    """Calls `app` as a server would for a request to `path`.

    Inside `async with`, the app's lifespan runs. An exception in the app ends the turn with an
    error whose `__cause__` is that exception.
    """

    def __init__(
        self,
        app: App,
        path: str = "/api/chat",
        *,
        headers: HeaderSource = None,
        body: BodyBuilder | None = None,
    ) -> None:
        self._app = app
        path, _, self._query = path.partition("?")
        self._path = quote(path, safe="/%")
        self._headers = headers
        self._body = body
        self._state: dict[str, Any] = {}
        self._lifespan: _Call | None = None

    async def send(self, request: ChatRequest) -> ChatResponse:
        return await self._exchange(self._path, request, await encode_body(self._body, request))

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        response = await self._exchange(resume_path(self._path, request.conversation_id), request)
        return await unless_no_content(response)

    async def __aenter__(self) -> Self:
        if self._lifespan is None:
            call = self._lifespan = _Call(self._app, {"type": "lifespan", "state": self._state})
            reply = await call.ask({"type": "lifespan.startup"})
            if reply and reply["type"] == "lifespan.startup.failed":
                self._lifespan = None
                await call.close()
                raise ChatError(f"the app failed to start: {reply.get('message', '')[-300:]}")
        return await super().__aenter__()

    async def aclose(self) -> None:
        call, self._lifespan = self._lifespan, None
        if call:
            await call.ask({"type": "lifespan.shutdown"})
            await call.close()

    async def _exchange(
        self, path: str, request: ChatRequest, body: bytes | None = None
    ) -> ChatResponse:
        given = await user_headers(self._headers, request.extra_headers)
        headers = {"host": "testserver", **with_defaults(given, has_body=body is not None)}
        if body is not None:
            headers["content-length"] = str(len(body))
        scope = {
            "type": "http",
            "http_version": "1.1",
            "method": "GET" if body is None else "POST",
            "scheme": "http",
            "root_path": "",
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": self._query.encode(),
            "headers": [(name.encode(), content.encode()) for name, content in headers.items()],
            "client": ("127.0.0.1", 0),
            "server": ("testserver", 80),
            "state": dict(self._state),
        }
        async with AsyncExitStack() as resources:
            call = _Call(self._app, scope)
            resources.push_async_callback(call.close)
            start = await call.ask({"type": "http.request", "body": body or b""})
            if start is None:
                raise call.failure("the app returned without a response")
            if start["status"] == 500:
                await call.raise_if_crashed()
            head = {k.decode("latin-1"): v.decode("latin-1") for k, v in start.get("headers", [])}
            return ChatResponse(
                start["status"], head, ClosingBody(call.body(), resources.pop_all())
            )


class _Call:
    """One call of the app, in a task of its own."""

    def __init__(self, app: App, scope: Message) -> None:
        self._to_app: asyncio.Queue[Message] = asyncio.Queue()
        self._from_app: asyncio.Queue[Message | None] = asyncio.Queue()
        self._error: Exception | None = None
        self._task = asyncio.create_task(self._run(app, {"asgi": {"version": "3.0"}, **scope}))

    async def _run(self, app: App, scope: Message) -> None:
        async def send(message: Message) -> None:
            self._from_app.put_nowait(message)
            await asyncio.sleep(0)  # An app that never waits would otherwise finish unseen.

        try:
            await app(scope, self._to_app.get, send)
        except Exception as error:
            self._error = error
        finally:
            self._from_app.put_nowait(None)

    async def ask(self, message: Message) -> Message | None:
        """The app's next message, or None if it has returned."""
        if self._task.done():
            return None
        self._to_app.put_nowait(message)
        return await self._from_app.get()

    async def body(self) -> AsyncGenerator[bytes, None]:
        while message := await self._from_app.get():
            yield message.get("body", b"")
            if not message.get("more_body"):
                return
        raise self.failure("the app returned in the middle of its response")

    async def raise_if_crashed(self) -> None:
        """Starlette answers a bare 500 and then raises. The exception says more."""
        await asyncio.wait([self._task], timeout=_WIND_DOWN_SECONDS)
        if self._error:
            detail = str(as_chat_error(self._error, "the app"))
            raise http_error(500, {}, detail.encode()) from self._error

    def failure(self, otherwise: str) -> ChatError:
        cause = self._error
        error = ChatConnectionError(str(as_chat_error(cause, "the app")) if cause else otherwise)
        error.__cause__ = cause
        return error

    async def close(self) -> None:
        """Disconnect, and give the app a moment for its clean-up and background tasks."""
        self._to_app.put_nowait({"type": "http.disconnect"})
        try:
            await asyncio.wait([self._task], timeout=_WIND_DOWN_SECONDS)
        finally:
            self._task.cancel()
        await asyncio.wait([self._task])
