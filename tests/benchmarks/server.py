"""The benchmarks' server, in a process of its own so that its CPU time is not counted."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager

from aiohttp import web

from . import workloads

CROWD_TOKENS, CROWD_PAUSE = 100, 0.05


@contextmanager
def running():
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


async def _stream(request):
    response = web.StreamResponse(headers=workloads.HEADERS)
    await response.prepare(request)
    for event in workloads.text((await request.json())["scale"]).events:
        await response.write(event)
    return response


async def _socket(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        frame = json.loads(message.data)
        head = f'{{"requestId":"{frame["requestId"]}","type":'
        for n, event in enumerate(workloads.text(frame["body"]["scale"]).events[:-1]):
            await socket.send_str(f'{head}"chunk","sequence":{n},"chunk":{event[6:-2].decode()}}}')
        await socket.send_str(head + '"end"}')
    return socket


async def _crowd(request):
    """Each token says when it was written. The clock is the machine's, so the client shares it."""
    name = (await request.json())["id"]
    response = web.StreamResponse(headers=workloads.HEADERS)
    await response.prepare(request)
    for n in range(CROWD_TOKENS):
        chunk = {"type": "text-delta", "id": "t", "delta": f"{name}.{n} ", "at": time.monotonic()}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await asyncio.sleep(CROWD_PAUSE)
    await response.write(b'data: {"type":"finish"}\n\n')
    return response


async def _main():
    app = web.Application(client_max_size=2**28)
    app.add_routes([web.post("/", _stream), web.get("/", _socket), web.post("/crowd", _crowd)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(_main())
