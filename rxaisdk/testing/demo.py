"""The demo server: real HTTP on loopback, in front of the scripted agent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..relay import serve
from .agent import Chunk, Script, respond


@asynccontextmanager
async def demo_server(*, speed: float = 1.0, port: int = 0) -> AsyncIterator[str]:
    """Serve a scripted agent on loopback, and yield the URL of its chat route.

    Whatever the message, it reasons, searches with progress, and asks to book a train.
    `speed` divides its pauses: `math.inf` removes them. `port` is by default any that is free.
    """
    async with serve(_Agent(speed), port=port) as url:
        yield url


class _Agent(ChatTransport):
    """Not a `ScriptedTransport`, which keeps every request for as long as it lives."""

    def __init__(self, speed: float) -> None:
        self._speed = speed

    async def send(self, request: ChatRequest) -> ChatResponse:
        return ChatResponse.from_chunks(self._play(respond(list(request.messages))))

    async def _play(self, script: Script) -> AsyncIterator[Chunk]:
        for step in script:
            if isinstance(step, float):
                await asyncio.sleep(step / self._speed)
            else:
                yield step
