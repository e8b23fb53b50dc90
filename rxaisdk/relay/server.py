"""Any transport as a chat route on loopback."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from ..chat import ChatTransport
from .origins import OriginPolicy


@asynccontextmanager
async def serve(
    transport: ChatTransport,
    *,
    port: int = 0,
    origins: Iterable[str] = (),
    max_request_bytes: int = 64 * 2**20,
) -> AsyncIterator[str]:
    """Serve `transport` on 127.0.0.1, resumes included, and yield the URL of its chat route.

    Args:
        transport: It handles each request. Its status and its bytes are sent unchanged.
        port: By default, any that is free.
        origins: Origins to allow besides those on loopback, such as "https://app.example.com".
        max_request_bytes: A larger body is refused with 413.
    """
    from aiohttp import web  # Here, so that a relay in another framework does not pay for it.

    from ..transports.network import MAX_HEADER_BYTES
    from .route import PATH, application

    app = application(transport, OriginPolicy(origins), max_request_bytes)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
        # A browser sends the cookies of every app on localhost, whatever its port.
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    async with transport:
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{PATH}"
        finally:
            await runner.cleanup()
