"""An async context manager, for `with`."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import TypeVar

from .loop import is_shared
from .waiting import LoopCall, Wakeup, refuse_on_loop

T = TypeVar("T")


@contextmanager
def in_background(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Enter the async `manager` on the loop that blocking chats share, and yield its value.

    Args:
        manager: Such as `demo_server()`, or a transport that many chats are to share. Its exit
            is never passed an exception, even if the `with` block raises one.
    """
    refuse_on_loop()
    values: list[T] = []
    entered, leaving = Wakeup(), asyncio.Event()

    async def hold() -> None:  # One task enters and leaves, as task groups require.
        try:
            async with manager as value:
                values.append(value)
                entered.set_ready()
                await leaving.wait()
        finally:
            entered.set_ready()

    holding = LoopCall(hold)
    holding.start()
    try:
        entered.wait()
        if values:
            yield values[0]
    finally:
        if is_shared(holding.loop):
            holding.loop.call_soon_threadsafe(leaving.set)
            holding.wait()
            holding.result()
