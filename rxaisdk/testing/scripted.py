"""A transport whose responses come from a script."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import Any

from .._util.callbacks import maybe_await
from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.response import close_body
from ..protocol import ChatError
from ..protocol.internal import DONE, Item, lacks_done

ScriptItem = Item | Exception
ScriptedTurn = Iterable[ScriptItem] | AsyncIterable[ScriptItem] | bytes | ChatResponse | None
Script = Iterable[ScriptedTurn] | Callable[[ChatRequest], ScriptedTurn | Awaitable[ScriptedTurn]]


class ScriptedTransport(ChatTransport):
    """Responds to each request with the next entry of `turns`, or with `turns(request)`.

    Each entry is one response: a `ChatResponse`, or a sync or async iterable of events, chunks as
    dicts, or raw bytes. An exception in the iterable breaks the connection there. [DONE] is added,
    unless the iterable ends with it or with bytes. `resumes` scripts `reconnect` in the same way,
    and None there means that there is nothing to resume.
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
            raise ChatError(f"the script has no response for request {len(self.requests)}")
        return response

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        return await _answer(self._resumes, request, self.resume_requests)


async def _answer(script: Any, request: ChatRequest, log: list[ChatRequest]) -> ChatResponse | None:
    log.append(request)
    if callable(script):
        turn = await maybe_await(script(request))
    else:
        turn = script[len(log) - 1] if len(log) <= len(script) else None
    if turn is None or isinstance(turn, ChatResponse):
        return turn
    if isinstance(turn, Mapping):
        raise ChatError("a response must be a list of events: ScriptedTransport([[event, ...]])")
    return ChatResponse.from_chunks(_play([turn] if isinstance(turn, bytes) else turn))


async def _each(items: Iterable[ScriptItem]) -> AsyncGenerator[ScriptItem, None]:
    for item in items:
        await asyncio.sleep(0)  # As a network would, let other tasks run between events.
        yield item


async def _play(
    turn: Iterable[ScriptItem] | AsyncIterable[ScriptItem],
) -> AsyncGenerator[Item, None]:
    items = turn if isinstance(turn, AsyncIterable) else _each(turn)
    last: Item | None = None
    try:
        async for item in items:
            if isinstance(item, Exception):
                raise item
            yield (last := item)
        if last is None or lacks_done(last):
            yield DONE
    finally:
        await close_body(items)
