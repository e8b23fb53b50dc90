"""Time for operators: a scheduler's if one is given, and otherwise the asyncio loop's."""

import time
from collections.abc import Callable

from reactivex import abc

from .._util.loops import running_loop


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
