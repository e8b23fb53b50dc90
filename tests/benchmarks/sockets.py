"""Many chats over sockets, a token to a read, each with a subscriber that reads the text."""

import asyncio
import json
import resource
import statistics
import subprocess
import sys
import time
from collections import namedtuple

import aiohttp
import jiter

from rxaisdk import ChatController
from rxaisdk.transports import HttpChatTransport

from .. import node

TOKENS, OTHER_EVENTS, PAUSE_MS, RUNS = 100, 5, 50, 3
WARM_UP = {"chats": 50, "tokens": TOKENS, "pause": 1}


def expected(id, tokens):
    return "".join([f"{id}.{n} " for n in range(tokens)])


async def chats(url, count, body):
    async def converse(transport, id):
        chat, seen = ChatController(transport, id=id), None

        def read(snapshot):
            nonlocal seen
            if (messages := snapshot.messages) and (parts := messages[-1].parts):
                seen = parts[-1].text

        chat.snapshots.subscribe(read)
        (await chat.send_text("Go")).raise_for_error()
        assert seen == expected(id, body["tokens"])

    async with HttpChatTransport(url, body=body) as transport:
        await asyncio.gather(*(converse(transport, str(n)) for n in range(count)))


async def floor(url, count, body):
    async def read(session, id):
        async with session.post(url, json={"id": id, **body}) as response:
            while await response.content.readany():
                pass

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(read(session, str(n)) for n in range(count)))


class _MinimalClient(asyncio.Protocol):
    """The least that a client on aiohttp can do: pushed reads, an event, a snapshot, a subscriber.

    It checks nothing, and knows only text.
    """

    Event = namedtuple("Event", "type delta")
    Snapshot = namedtuple("Snapshot", "text")

    def __init__(self, response, subscriber):
        self._content, self._subscriber = response.content, subscriber
        self._snapshot, self._rest = self.Snapshot(""), b""
        self._inner = response.connection and response.connection.protocol

    def data_received(self, data):
        self._inner.data_received(data)
        self.take()

    def take(self):
        *chunks, self._rest = (self._rest + self._content.read_nowait()).split(b"\n\n")
        for data in chunks:
            if data != b"data: [DONE]":
                chunk = jiter.from_json(data[6:])
                event = self.Event(chunk["type"], chunk.get("delta"))
                if event.type == "text-delta":
                    self._snapshot = self.Snapshot(self._snapshot.text + event.delta)
                    self._subscriber(self._snapshot)

    def connection_lost(self, exc):
        self._inner.connection_lost(exc)


async def limit(url, count, body):
    async def converse(session, id):
        seen = None

        def read(snapshot):
            nonlocal seen
            seen = snapshot.text

        async with session.post(url, json={"id": id, **body}) as response:
            client = _MinimalClient(response, read)
            client.take()
            if connection := response.connection:
                transport, inner = connection.transport, connection.protocol
                transport.set_protocol(client)
                await response.content.wait_eof()
                transport.set_protocol(inner)
        assert seen == expected(id, body["tokens"])

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(converse(session, str(n)) for n in range(count)))


def _in_this_process(client, url, rounds):
    """The CPU seconds of each round."""
    if client == "uvloop":
        from uvloop import run
    else:
        from asyncio import run
    seconds = []
    for body in rounds:
        before = time.process_time()
        run({"floor": floor, "limit": limit}.get(client, chats)(url, body.pop("chats"), body))
        seconds.append(time.process_time() - before)
    return seconds


def micros(client, url, count, pause=PAUSE_MS, runs=RUNS):
    rounds = [WARM_UP, *[{"chats": count, "tokens": TOKENS, "pause": pause}] * runs]
    if client == "peer":
        seconds = node.run("crowd.mjs", {"url": url, "rounds": rounds})
    else:
        command = [sys.executable, "-m", __spec__.name, client, url, json.dumps(rounds)]
        seconds = json.loads(subprocess.check_output(command))
    return statistics.median(seconds[1:]) * 1e6 / (count * (TOKENS + OTHER_EVENTS))


def allow_sockets():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))


def report():
    allow_sockets()
    print("| Chats | Peer | rxaisdk | Ratio | On uvloop | Ratio | The limit | The floor |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    with node.serve("paced.mjs") as url:
        for count in 50, 300, 1000:
            clients = "peer", "asyncio", "uvloop", "limit", "floor"
            peer, ours, fast, least, bare = (micros(client, url, count) for client in clients)
            ratios = f"{ours:.0f} | {peer / ours:.1f}× | {fast:.0f} | {peer / fast:.1f}×"  # noqa: RUF001
            print(f"| {count:,} | {peer:.0f} | {ratios} | {least:.0f} | {bare:.0f} |", flush=True)
        crowd = micros("asyncio", url, 5000, pause=250, runs=1)
        print(f"\n5,000 chats at 4 tokens a second, every text checked: {crowd:.0f} µs an event.")


if __name__ == "__main__":
    print(json.dumps(_in_this_process(*sys.argv[1:3], json.loads(sys.argv[3]))))
