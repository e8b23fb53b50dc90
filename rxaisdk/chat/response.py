"""A response, whose body may still be arriving."""

from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Mapping,
)
from contextlib import AsyncExitStack
from typing import Any, Self

import attrs

from ..protocol import AbortEvent, FinishEvent
from ..protocol.internal import DONE, STREAM_HEADERS, Item, encode_item, require_chunks
from .request import lowercase

Chunks = Iterable[Item] | AsyncIterable[Item]


@attrs.frozen
class ChatResponse:
    """A response whose body may still be arriving. If `body` has `aclose`, the chat calls it."""

    status_code: int
    headers: dict[str, str] = attrs.field(converter=lowercase, repr=False)
    body: AsyncIterable[bytes] = attrs.field(repr=False)

    @classmethod
    def from_chunks(cls, chunks: Chunks, *, headers: Mapping[str, str] | None = None) -> Self:
        """A stream of `chunks`, for a route that has its own framing in place of SSE.

        Args:
            chunks: Dicts or events, from a sync or async iterable. If it ends before `finish`,
                the stream is judged as an SSE body that closes there. A sync one
                runs on the event loop, so it must not block. It is closed with the response.
            headers: To add to those of the protocol.
        """
        require_chunks(chunks)
        source: Any = [chunks] if isinstance(chunks, (bytes, bytearray)) else chunks
        resources = AsyncExitStack()
        resources.push_async_callback(close_body, source)
        if isinstance(source, Generator):
            resources.callback(source.close)
        return cls(
            200, {**STREAM_HEADERS, **(headers or {})}, ClosingBody(_encoded(source), resources)
        )


async def _encoded(chunks: Chunks) -> AsyncGenerator[bytes, None]:
    last: Item | None = None
    if isinstance(chunks, AsyncIterable):
        async for last in chunks:
            yield encode_item(last)
    else:
        for last in chunks:
            yield encode_item(last)
    if isinstance(last, (FinishEvent, AbortEvent)) or (
        isinstance(last, Mapping) and last.get("type") in ("finish", "abort")
    ):
        yield DONE


class PushingBody(ABC):
    """A body that can pass reads on straight from its socket, which spares waking a task."""

    @abstractmethod
    def push_to(self, take: Callable[[bytes], object]) -> bool:
        """While its reader waits, pass small reads to `take` in place of yielding them.

        Returns False if this body cannot.
        """


class ClosingBody:
    """A body that releases `resources` when it ends or is closed, even if it was never read."""

    def __init__(self, body: AsyncIterable[bytes], resources: AsyncExitStack) -> None:
        self._resources, self._reads = resources, aiter(body)
        resources.push_async_callback(close_body, body)
        if self._reads is not body:
            resources.push_async_callback(close_body, self._reads)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._reads)
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        await self._resources.aclose()


async def close_body(body: object) -> None:
    if aclose := getattr(body, "aclose", None):
        await aclose()


def with_body(response: ChatResponse, body: AsyncIterable[bytes]) -> ChatResponse:
    """`response` with another body, which closes the old one."""
    resources = AsyncExitStack()
    resources.push_async_callback(close_body, response.body)
    return attrs.evolve(response, body=ClosingBody(body, resources))
