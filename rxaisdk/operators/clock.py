"""Time for operators: a scheduler's if one is given, and otherwise the asyncio loop's."""

import asyncio
import time
from collections.abc import Callable

from reactivex import abc


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def now(scheduler: abc.SchedulerBase | None) -> float:
    if scheduler is not None:
        return scheduler.to_seconds(scheduler.now)
    loop = running_loop()
    return loop.time() if loop else time.monotonic()


def call_later(
    scheduler: abc.SchedulerBase | None, seconds: float, action: Callable[[], None]
) -> Callable[[], None] | None:
    """Set a timer and return what cancels it, or None if nothing here can run one."""
    if scheduler is not None:
        return scheduler.schedule_relative(seconds, lambda *_: action()).dispose
    loop = running_loop()
    return loop.call_later(seconds, action).cancel if loop else None


def hand_over(loop: asyncio.AbstractEventLoop | None, action: Callable[[], object]) -> bool:
    """If `loop` runs on another thread, give `action` to it and return True."""
    if loop is None or loop is running_loop() or not loop.is_running():
        return False
    loop.call_soon_threadsafe(action)
    return True
