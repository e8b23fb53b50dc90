"""How long one response keeps the event loop from everything else."""

import asyncio
import gzip
import time

from rxaisdk import ChatController
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import RawServer, response
from ..support.streams import FINISH, HEADERS, delta, sse

TOKEN = sse(delta("a"))
BODIES = {
    "A million tokens, gzipped": (gzip.compress(TOKEN * 10**6 + sse(FINISH)), "gzip"),
    "100 MB of comments, gzipped": (gzip.compress(b": ping\n" * 14_000_000 + sse(FINISH)), "gzip"),
    "100,000 tokens at once": (TOKEN * 10**5 + sse(FINISH), "identity"),
}


async def longest_hold(body, encoding):
    answer = response(body, headers=HEADERS | {"content-encoding": encoding})
    async with RawServer.answering(answer) as server:
        chat = ChatController(HttpChatTransport(server.url))
        turn, longest = asyncio.create_task(chat.send_text("Go")), 0
        while not turn.done():
            before = time.thread_time()
            await asyncio.sleep(0)
            longest = max(longest, time.thread_time() - before)
        turn.result().raise_for_error()
    return longest


def report():
    print("| Response | On the wire | Longest hold |\n|---|--:|--:|")
    for name, (body, encoding) in BODIES.items():
        seconds = asyncio.run(longest_hold(body, encoding))
        print(f"| {name} | {len(body) / 1000:,.0f} KB | {seconds * 1000:.0f} ms |", flush=True)
