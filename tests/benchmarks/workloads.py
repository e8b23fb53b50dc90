"""The streams that the benchmarks feed, and a transport that serves them from memory."""

import json
import random
from typing import NamedTuple

from rxaisdk import ChatResponse, ChatTransport

HEADERS = {"content-type": "text/event-stream", "x-vercel-ai-ui-message-stream": "v1"}
WORDS = ["the", "stream", "of", "a", "model", "arrives", "in", "tokens,", "naïve", "and", "fast."]


class Workload(NamedTuple):
    name: str
    events: list
    history: list


def tokens(count):
    choose = random.Random(count).choice
    return [" " + choose(WORDS) + "\n\n" * (n % 90 == 89) for n in range(count)]


def _turn(name, chunks, history=()):
    chunks = [{"type": "start", "messageId": "reply"}, *chunks, {"type": "finish"}]
    lines = [json.dumps(chunk, separators=(",", ":"), ensure_ascii=False) for chunk in chunks]
    return Workload(
        name, [f"data: {line}\n\n".encode() for line in [*lines, "[DONE]"]], list(history)
    )


def _text(id, count):
    deltas = [{"type": "text-delta", "id": id, "delta": token} for token in tokens(count)]
    return [{"type": "text-start", "id": id}, *deltas, {"type": "text-end", "id": id}]


def _call(id, arguments):
    call, spelled = {"toolCallId": id}, json.dumps(arguments)
    pieces = [spelled[start : start + 9] for start in range(0, len(spelled), 9)]
    return [
        {"type": "tool-input-start", **call, "toolName": "write"},
        *({"type": "tool-input-delta", **call, "inputTextDelta": piece} for piece in pieces),
        {"type": "tool-input-available", **call, "toolName": "write", "input": arguments},
    ]


def history(count):
    said = [{"type": "text", "text": "".join(tokens(60))}]
    roles = ["user", "assistant"]
    return [{"id": f"m{n}", "role": roles[n % 2], "parts": said} for n in range(count)]


def text(scale=1):
    return _turn("Text", _text("t", int(8000 * scale)))


def text_after_history(scale=1):
    return _turn("Text after history", _text("t", 8000), history(100 * scale))


def agent(scale=1):
    chunks = []
    for step in range(int(40 * scale)):
        rows = [{"id": n, "title": f"Result {n}"} for n in range(5)]
        chunks += [
            {"type": "start-step"},
            *_text(f"t{step}", 40),
            *_call(f"c{step}", {"query": "".join(tokens(16)), "limit": step}),
            {"type": "tool-output-available", "toolCallId": f"c{step}", "output": rows},
            {"type": "finish-step"},
        ]
    return _turn("Agent", chunks)


def data(scale=1):
    choose = random.Random(0).randrange
    chunks = [
        {"type": "data-job", "id": f"j{choose(60)}", "data": {"done": n, "label": "Working"}}
        | ({"transient": True} if n % 3 == 0 else {})
        for n in range(8000 * scale)
    ]
    return _turn("Data", chunks)


def tool_input(scale=1):
    content = "".join(tokens(8000 * scale))[: 30_000 * scale]
    return _turn("Tool input", _call("c", {"path": "notes.md", "content": content}))


def json_text(scale=1):
    spelled = json.dumps([{"id": n, "title": f"Result {n}"} for n in range(100 * scale)])
    pieces = [spelled[start : start + 4] for start in range(0, len(spelled), 4)]
    return _turn("JSON text", [{"type": "text-delta", "id": "t", "delta": p} for p in pieces])


ALL = [text, text_after_history, agent, data, tool_input]


class MemoryTransport(ChatTransport):
    """Serializes each request, as the peer does, and answers with `reads`."""

    def __init__(self, reads, serializes=True):
        self.reads, self._serializes = reads, serializes

    async def send(self, request):
        if self._serializes:
            json.dumps(request.to_json())
        return ChatResponse(200, HEADERS, self._body())

    async def _body(self):
        for read in self.reads:
            yield read
