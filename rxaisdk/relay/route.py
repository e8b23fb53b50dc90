"""The aiohttp application behind `serve`."""

import asyncio
from collections.abc import Awaitable, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from .._util.callbacks import log
from .._util.text import excerpt
from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.response import close_body
from ..protocol import ChatProtocolError
from ..protocol.internal import as_chat_error
from .failures import error_response
from .origins import OriginPolicy

PATH = "/api/chat"
_WRITES_IN_A_ROW = 64

# These describe another connection, or would act on the browser in another server's name.
_NOT_PASSED = {
    *("connection", "keep-alive", "transfer-encoding", "trailer", "upgrade", "date", "server"),
    *("content-length", "content-encoding", "set-cookie", "location", "alt-svc", "vary"),
}


def application(
    transport: ChatTransport, policy: OriginPolicy, max_request_bytes: int
) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if rejection := policy.rejection(request.headers):
            sender = request.headers.get("origin") or request.headers.get("host", "")
            log.warning("A request (%s) is refused: %s", excerpt(sender), rejection)
            return web.Response(status=403, text=f"The request is refused: {rejection}.")
        if request.method == "OPTIONS":
            return web.Response(status=204, headers=_preflight(request.headers))
        return await handler(request)

    async def allow(request: web.Request, response: web.StreamResponse) -> None:
        headers = response.headers
        if "origin" in request.headers and not policy.rejection(request.headers):
            headers["access-control-expose-headers"] = ", ".join(headers)
            headers["access-control-allow-origin"] = request.headers["origin"]
            headers["access-control-allow-credentials"] = "true"
        headers["vary"] = "origin"
        # An upstream's error page must not run as a page of this origin.
        headers["content-security-policy"] = "sandbox"

    async def send(request: web.Request) -> web.StreamResponse:
        if (size := request.content_length or 0) > max_request_bytes:
            raise web.HTTPRequestEntityTooLarge(max_request_bytes, size)
        try:
            posted = ChatRequest.from_json(await request.read())
        except ChatProtocolError as error:
            return web.Response(status=400, text=str(error))
        except web.RequestPayloadError:
            return web.Response(status=400, text="the body cannot be decoded")
        return await _answer(request, transport.send(posted), transport.server_name)

    async def resume(request: web.Request) -> web.StreamResponse:
        asked = ChatRequest(request.match_info["id"], query=request.query)
        return await _answer(request, transport.reconnect(asked), transport.server_name)

    app = web.Application(client_max_size=max_request_bytes, middlewares=[guard])
    app.on_response_prepare.append(allow)
    app.router.add_post(PATH, send)
    app.router.add_get(PATH + "/{id:[^/]+}/stream", resume, allow_head=False)
    return app


def _preflight(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        "access-control-allow-methods": "GET, POST",
        "access-control-allow-headers": headers.get("access-control-request-headers", ""),
        "access-control-allow-private-network": "true",
    }


async def _answer(
    request: web.Request, pending: Awaitable[ChatResponse | None], server_name: str | None
) -> web.StreamResponse:
    try:
        response = await pending
    except Exception as error:
        response = error_response(error, server_name)
    if response is None:
        return web.Response(status=204)
    headers = {
        name: content
        for name, content in response.headers.items()
        if name not in _NOT_PASSED and not name.startswith("access-control-")
    }
    out = web.StreamResponse(status=response.status_code, headers=headers)
    try:
        await out.prepare(request)
        count = 0
        async for data in response.body:
            await out.write(data)
            # A body that is all there never waits, nor does a write to a quick reader.
            if not (count := count + 1) % _WRITES_IN_A_ROW:
                await asyncio.sleep(0)
    except Exception as error:
        if request.transport and not request.transport.is_closing():
            log.warning("A served response broke: %s", as_chat_error(error))
            request.transport.close()  # With no last chunk, so that the client sees the break.
    finally:
        await close_body(response.body)
    return out
