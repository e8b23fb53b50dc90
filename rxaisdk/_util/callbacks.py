"""Calling the user's functions, which may be async and may raise."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("rxaisdk")

# Plain code raises CancelledError when it reads a cancelled future. That does not mean that our
# own task is being cancelled, so it is logged like any other exception.
LOGGED_ERRORS = (Exception, asyncio.CancelledError)


def call_and_log(callback: Callable[..., T], *arguments: Any) -> T | None:
    """Call `callback`. If it raises, log that and return None."""
    try:
        return callback(*arguments)
    except LOGGED_ERRORS:
        log.exception("A subscriber or callback raised")
        return None


async def maybe_await(result: T | Awaitable[T]) -> T:
    """The value of a call to a function that may be sync or async."""
    return await result if inspect.isawaitable(result) else result
