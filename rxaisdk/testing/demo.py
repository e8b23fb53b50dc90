"""The demo server: real HTTP on loopback, in front of the scripted agent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ..protocol import ChatError, DoneEvent
from ..protocol.model.json_values import dumps
from ..protocol.model.messages import as_messages
from ..protocol.wire.http_head import STREAM_HEADERS
from ..protocol.wire.sse import encode_event, frame
from .agent import respond


@asynccontextmanager
async def demo_server(*, speed: float = 1.0, port: int = 0) -> AsyncIterator[str]:
    """Serve a scripted agent on loopback, and yield the URL of its chat route.

    Whatever the message, it reasons, searches with progress, and asks to book a train.
    `speed` divides its pauses: `math.inf` removes them.
    """
    from aiohttp import web  # Here, so that the other helpers do not pay for it.

    async def chat(request: web.Request) -> web.StreamResponse:
        try:
            messages = as_messages((await request.json())["messages"])
        except (ValueError, KeyError, TypeError, ChatError) as error:
            raise web.HTTPBadRequest(text=f"expected JSON with `messages`: {error}") from None
        response = web.StreamResponse(headers=STREAM_HEADERS)
        with suppress(ConnectionError):  # The client has stopped the turn.
            await response.prepare(request)
            for step in respond(list(messages)):
                if isinstance(step, float):
                    await asyncio.sleep(step / speed)
                else:
                    await response.write(frame(dumps(step)))
            await response.write(encode_event(DoneEvent()))
        return response

    async def resume(request: web.Request) -> web.Response:
        return web.Response(status=204)

    app = web.Application(client_max_size=64 * 2**20)
    app.add_routes([web.post("/api/chat", chat), web.get("/api/chat/{id}/stream", resume)])
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/api/chat"
    finally:
        await runner.cleanup()
