"""Loopback servers. `RawServer` writes raw bytes, to misbehave in ways that a real one will not."""

import asyncio
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

import trustme
from aiohttp import web

from .streams import HEADERS, reply, sse


class Request(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


def head(status=200, headers=HEADERS, *, is_chunked=True):
    framing = {"transfer-encoding": "chunked"} if is_chunked else {"connection": "close"}
    fields = "".join(f"{name}: {text}\r\n" for name, text in (headers | framing).items())
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{fields}\r\n".encode()


def chunked(data, *, end=True):
    return (b"%x\r\n%s\r\n" % (len(data), data) if data else b"") + b"0\r\n\r\n" * end


def response(body=None, status=200, headers=HEADERS):
    return head(status, headers) + chunked(sse(*reply("Fine")) if body is None else body)


KEEP_OPEN = True


class RawServer:
    """Calls `handle(request, writer)`, and then closes unless that returns KEEP_OPEN."""

    def __init__(self, handle):
        self.requests, self.connections = [], 0
        self.got_request = asyncio.Event()
        self._handle, self._tasks = handle, set()

    @classmethod
    def answering(cls, *answers, keep_open=False):
        """It gives `answers` in turn, and after them a good reply."""
        left = iter(answers)

        async def handle(request, writer):
            writer.write(next(left, response()))
            return keep_open

        return cls(handle)

    async def __aenter__(self):
        # A connection that overflows the backlog waits a second to try again.
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=256)
        self.origin = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = f"{self.origin}/chat"
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()
        await self.all_closed()

    async def all_closed(self):
        """Wait until the client has closed each connection: one that leaks fails the test."""
        await asyncio.wait_for(asyncio.gather(*self._tasks), 10)

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self.connections += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {
                    name.lower(): text for name, text in (line.split(": ", 1) for line in lines)
                }
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.requests.append(Request(*first.split()[:2], headers, body))
                self.got_request.set()
                if not await self._handle(self.requests[-1], writer):
                    break
        writer.close()
        with suppress(ConnectionError):
            await writer.wait_closed()


@asynccontextmanager
async def serving(routes, context=None):
    """The origin of an aiohttp server with these routes."""
    app = web.Application(client_max_size=2**26)
    app.add_routes(routes)
    runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    try:
        yield f"http{'s' * bool(context)}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        for connection in runner.server.connections:
            if connection.transport:  # A TLS close would outlast the test if it reads no more.
                connection.transport.abort()
        await runner.cleanup()


def tls():
    """A new certificate authority, and contexts for a server and a client that trust it."""
    authority, client = trustme.CA(), ssl.create_default_context()
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(server)
    authority.configure_trust(client)
    return authority, server, client


def deaf_listener():
    """A socket at which the system accepts connections, and nothing reads or answers."""
    return socket.create_server(("127.0.0.1", 0), backlog=64)


def socket_route(answer, **options):
    """A WebSocket route that awaits `answer(socket, frame, request)` for each frame."""

    async def handle(request):
        socket = web.WebSocketResponse(max_msg_size=0, **options)
        socket.set_cookie("visit", "1")
        await socket.prepare(request)
        async for message in socket:
            await answer(socket, message.json(), request)
        return socket

    return web.get("/socket", handle)


async def send_reply(socket, frame, request=None, chunks=None):
    for sequence, chunk in enumerate(chunks or reply("Fine")):
        await socket.send_json(
            {"type": "chunk", "requestId": frame["requestId"], "sequence": sequence, "chunk": chunk}
        )
    await socket.send_json({"type": "end", "requestId": frame["requestId"]})
