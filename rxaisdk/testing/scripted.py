"""A transport that answers from a script."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import Any

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.transport import close_body
from ..protocol import ChatError, DoneEvent, UIStreamEvent
from ..protocol.internal import DONE, STREAM_HEADERS, encode_item

Item = UIStreamEvent | Mapping[str, Any] | bytes | Exception
Turn = Iterable[Item] | AsyncIterable[Item] | bytes | ChatResponse | None
Script = Iterable[Turn] | Callable[[ChatRequest], Turn | Awaitable[Turn]]


class ScriptedTransport(ChatTransport):
    """Answers each request with the next of `turns`, or with what `turns(request)` gives.

    A turn is a sync or async iterable of events, chunks as dicts, or raw bytes. An exception in
    it breaks the connection there. [DONE] is added, unless the turn ends with it or with bytes.
    `resumes` scripts `reconnect` in the same way; None there means nothing to resume.
    """

    def __init__(self, turns: Script, *, resumes: Script = lambda request: None) -> None:
        self.requests: list[ChatRequest] = []
        """The requests that were sent, in order."""
        self.resume_requests: list[ChatRequest] = []
        self._turns = turns if callable(turns) else list(turns)
        self._resumes = resumes if callable(resumes) else list(resumes)

    async def send(self, request: ChatRequest) -> ChatResponse:
        response = await _answer(self._turns, request, self.requests)
        if response is None:
            raise ChatError(f"the script has no turn for request {len(self.requests)}")
        return response

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        return await _answer(self._resumes, request, self.resume_requests)


async def _answer(script: Any, request: ChatRequest, log: list[ChatRequest]) -> ChatResponse | None:
    log.append(request)
    if callable(script):
        turn = script(request)
        turn = await turn if inspect.isawaitable(turn) else turn
    else:
        turn = script[len(log) - 1] if len(log) <= len(script) else None
    if turn is None or isinstance(turn, ChatResponse):
        return turn
    if isinstance(turn, Mapping):
        raise ChatError("a turn must be a list of events: ScriptedTransport([[event, ...]])")
    return ChatResponse(200, STREAM_HEADERS, _body([turn] if isinstance(turn, bytes) else turn))


async def _each(items: Iterable[Item]) -> AsyncGenerator[Item, None]:
    for item in items:
        await asyncio.sleep(0)  # As a network would, let other tasks run between events.
        yield item


async def _body(turn: Iterable[Item] | AsyncIterable[Item]) -> AsyncGenerator[bytes, None]:
    items = turn if isinstance(turn, AsyncIterable) else _each(turn)
    item = None
    try:
        async for item in items:
            if isinstance(item, Exception):
                raise item
            yield encode_item(item)
    finally:
        await close_body(items)
    if not isinstance(item, (DoneEvent, bytes)):
        yield DONE
