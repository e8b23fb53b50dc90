"""Event loops, and the threads that they run on."""

import asyncio
from collections.abc import Callable


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def hand_over(loop: asyncio.AbstractEventLoop | None, action: Callable[[], object]) -> bool:
    """If `loop` runs on another thread, give `action` to it and return True."""
    if loop is None or loop is running_loop() or not loop.is_running():
        return False
    loop.call_soon_threadsafe(action)
    return True
