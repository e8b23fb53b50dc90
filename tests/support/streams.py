"""Streams to send, and ways to watch what comes of them."""

import asyncio
import json
from pathlib import Path

import reactivex as rx

from rxaisdk import ChatController, ChatResponse, ChatTransport, ToolUIPart
from rxaisdk import operators as ai
from rxaisdk.testing import ScriptedTransport

DATA = Path(__file__).parents[1] / "data"
HEADERS = {"content-type": "text/event-stream", "x-vercel-ai-ui-message-stream": "v1"}
REAL_SERVERS = [
    json.loads(line) for line in (DATA / "real-servers.jsonl").read_bytes().splitlines()
]
EVERY_CHUNK = (DATA / "reference" / "every-chunk.sse").read_bytes()

START, FINISH, STEP = {"type": "start"}, {"type": "finish"}, {"type": "start-step"}
DONE = b"data: [DONE]\n\n"
USER = {"id": "u", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}


def start(message_id):
    return {"type": "start", "messageId": message_id}


def delta(piece, id="t", kind="text"):
    return {"type": f"{kind}-delta", "id": id, "delta": piece}


def text(*pieces, id="t", kind="text"):
    deltas = [delta(piece, id, kind) for piece in pieces]
    return [{"type": f"{kind}-start", "id": id}, *deltas, {"type": f"{kind}-end", "id": id}]


def reply(*pieces):
    return [START, STEP, *text(*pieces), FINISH]


def call(id="c", name="tool", input=None, **fields):
    chunk = {"type": "tool-input-available", "toolCallId": id, "toolName": name}
    return chunk | {"input": {} if input is None else input} | fields


def streamed_input(*pieces, id="c", name="tool"):
    deltas = [{"type": "tool-input-delta", "toolCallId": id, "inputTextDelta": p} for p in pieces]
    return [{"type": "tool-input-start", "toolCallId": id, "toolName": name}, *deltas]


def ask(id="c", **fields):
    return {"type": "tool-approval-request", "toolCallId": id, "approvalId": f"ok-{id}"} | fields


def output(id="c", value="done", **fields):
    return {"type": "tool-output-available", "toolCallId": id, "output": value} | fields


def data(name, value, **fields):
    return {"type": f"data-{name}", "data": value} | fields


ASKING = [START, STEP, call(), ask(), FINISH]
ANSWERED = [START, output(), STEP, *text("Done"), FINISH]


def sse(*chunks):
    return b"".join(
        chunk if isinstance(chunk, bytes) else f"data: {json.dumps(chunk)}\n\n".encode()
        for chunk in chunks
    )


def collect(observable):
    """A list that fills with the values. An error is its last item."""
    values = []
    observable.subscribe(values.append, values.append)
    return values


def parse(*reads, **options):
    return collect(
        rx.from_iterable(reads).pipe(ai.sse_lines(**options), ai.parse_events(**options))
    )


def events(*chunks):
    return parse(sse(*chunks))


def scripted(*turns, resumes=(), **options):
    transport = ScriptedTransport(turns, resumes=resumes)
    return ChatController(transport, **options), transport


def calls(messages):
    return [part for message in messages for part in message.parts if isinstance(part, ToolUIPart)]


def texts(snapshot):
    return [message.text for message in snapshot.messages]


async def until(observable, condition=lambda value: True):
    return await observable.first(condition)


async def settle():
    """Let every task run until it waits. No time passes."""
    for _ in range(30):
        await asyncio.sleep(0)


class Wire(ChatTransport):
    """A transport whose responses the test writes by hand, while the chat is reading."""

    def __init__(self):
        self.requests, self.resumes, self.open = [], [], []
        self.has_stream = True

    async def send(self, request):
        self.requests.append(request)
        return ChatResponse(200, HEADERS, self._body())

    async def reconnect(self, request):
        self.resumes.append(request)
        return ChatResponse(200, HEADERS, self._body()) if self.has_stream else None

    async def _body(self):
        queue = asyncio.Queue()
        self.open.append(queue)
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self.open.remove(queue)

    async def write(self, *chunks, end=False):
        await settle()
        (queue,) = self.open
        for chunk in chunks:
            queue.put_nowait(chunk if isinstance(chunk, Exception) else sse(chunk))
        if end:
            queue.put_nowait(None)
        await settle()


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """When nothing is ready, it jumps to the next timer."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        select = self._selector.select

        def jump(timeout):
            self._now += timeout or 0
            return select(None if timeout is None else 0)

        self._selector.select = jump

    def time(self):
        return self._now

    def is_idle(self):
        """Whether nothing but the calling task is left to run, now or later."""
        return not (self._ready or self._scheduled)


def run_in_virtual_time(coroutine):
    """The coroutine's result, and the seconds that it took."""
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(coroutine), runner.get_loop().time()
