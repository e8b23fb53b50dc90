"""A chat with a route of AI SDK 4, beside a chat with a route that streams the same reply today."""

import asyncio
import json
import subprocess
import sys
import time
from functools import cache

from aiohttp import web

from rxaisdk import ChatController, load_messages
from rxaisdk.transports import DataStreamChatTransport, HttpChatTransport

from . import workloads

CALL = {"toolCallId": "c", "toolName": "write"}
CASES = [
    ("text", 20, {"turns": 100}),
    ("text", 100_000, {}),
    ("text", 200, {"chats": 50, "pause": 0.005}),
    ("text", 20, {"history": 2000, "turns": 5}),
    ("input", 30_000, {}),
    ("output", 50_000, {}),
    ("calls", 3000, {}),
    ("data", 20_000, {}),
    ("annotations", 20, {"turns": 50}),
    ("annotations", 20, {"chats": 50, "pause": 0.005}),
    ("annotations", 70, {"chats": 30, "pause": 0.005}),
    ("annotations", 200, {"chats": 20, "pause": 0.005}),
    ("annotations", 20_000, {}),
]


def pairs(kind, count):
    """Each line of AI SDK 4, with the chunk that says the same."""
    rows = [{"n": n, "text": token} for n, token in enumerate(workloads.tokens(count))]

    def call(id, input, output):
        named, id = CALL | {"toolCallId": id}, {"toolCallId": id}
        yield (
            "9",
            named | {"args": input},
            {"type": "tool-input-available", **named, "input": input},
        )
        yield (
            "a",
            id | {"result": output},
            {"type": "tool-output-available", **id, "output": output},
        )

    yield "f", {"messageId": "m"}, {"type": "start-step"}
    if kind == "input":
        yield "b", CALL, {"type": "tool-input-start", **CALL}
    for row in rows:
        text, id = row["text"], {"toolCallId": "c"}
        if kind == "text":
            yield "0", text, {"type": "text-delta", "id": "t", "delta": text}
        elif kind == "input":
            yield (
                "c",
                id | {"argsTextDelta": text},
                {"type": "tool-input-delta", **id, "inputTextDelta": text},
            )
        elif kind == "calls":
            yield from call(str(row["n"]), row, row)
        elif kind == "data":
            yield "2", [row], {"type": "data-item", "data": row, "transient": True}
        elif kind == "annotations":
            yield "8", [row], {"type": "data-item", "data": row}
    if kind in ("input", "output"):
        yield from call("c", {}, rows if kind == "output" else None)
    yield "d", {"finishReason": "stop"}, {"type": "finish"}


@cache
def lines(protocol, kind, count):
    return [
        (
            f"{code}:{json.dumps(old)}\n" if protocol == "v4" else f"data: {json.dumps(new)}\n\n"
        ).encode()
        for code, old, new in pairs(kind, count)
    ]


async def _serve():
    async def stream(request):
        await request.read()
        protocol, kind, count, pause = request.match_info["case"].split(",")
        response, body = web.StreamResponse(), lines(protocol, kind, int(count))
        await response.prepare(request)
        for piece in body if float(pause) else [b"".join(body)]:
            await asyncio.sleep(float(pause))
            await response.write(piece)
        return response

    app = web.Application(client_max_size=2**28)
    app.router.add_post("/{case}", stream)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


async def seconds(origin, protocol, kind, count, turns=1, chats=1, pause=0, history=0):
    make = DataStreamChatTransport if protocol == "v4" else HttpChatTransport
    url, messages = (
        f"{origin}/{protocol},{kind},{count},{pause}",
        load_messages(workloads.history(history)),
    )

    async def converse():
        for _ in range(turns):
            snapshot = await ChatController(transport, messages=messages).send_text("Go")
            assert snapshot.raise_for_error().reply

    async with make(url, headers={"authorization": "Bearer 0123456789"}) as transport:
        before = time.process_time()
        await asyncio.gather(*(converse() for _ in range(chats)))
        return time.process_time() - before


def report():
    print("| Reply | Today's route, CPU ms | AI SDK 4, CPU ms | Ratio |\n|---|--:|--:|--:|")
    command = [sys.executable, "-m", __spec__.name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        origin = f"http://127.0.0.1:{int(server.stdout.readline())}"
        for kind, count, options in CASES:
            runs = [
                [
                    asyncio.run(seconds(origin, each, kind, count, **options))
                    for each in ("ui", "v4")
                ]
                for _ in range(3)
            ]
            plain, old = (min(times) * 1000 for times in zip(*runs, strict=True))
            name = f"{kind} of {count:,}" + "".join(f", {k} {v}" for k, v in options.items())
            print(f"| {name} | {plain:.0f} | {old:.0f} | {old / plain:.2f} |", flush=True)


if __name__ == "__main__":
    asyncio.run(_serve())
