"""A throttle that suits streams: it is never silent while values flow, and loses no last value."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from reactivex import abc

from .._util.loops import hand_over, running_loop
from .clock import call_later, now
from .stage import Operator, Stage, operator

T = TypeVar("T")


def throttle(
    seconds: float, scheduler: abc.SchedulerBase | None = None, *, strict: bool = False
) -> Operator[T, T]:
    """The first value at once, then the latest at each interval, and the last before the end.

        -a-b-c-----d-ef|
        -a----c----d---f|

    Args:
        seconds: The interval.
        scheduler: Its clock and timers. Without one it runs on the asyncio loop.
        strict: Delay the last value and the end until the interval is over, for a rate limit.
    """
    if seconds < 0:
        raise ValueError(f"seconds must not be negative, got {seconds}")
    return operator(
        lambda observer, inherited: _Throttle(observer, scheduler or inherited, seconds, strict)
    )


class _Throttle(Stage[T, T]):
    """Holds the latest value until its interval is over, by the clock or by a timer."""

    def __init__(
        self,
        observer: abc.ObserverBase[T],
        scheduler: abc.SchedulerBase | None,
        seconds: float,
        is_strict: bool,
    ) -> None:
        super().__init__(observer, scheduler)
        self._seconds, self._is_strict = seconds, is_strict
        self._loop = None if scheduler else running_loop()
        self._lock = threading.RLock()  # A scheduler's timer may fire on a thread of its own.
        self._quiet_until = -math.inf
        self._held: tuple[T] | None = None
        self._end: tuple[Exception | None] | None = None
        self._cancel: Callable[[], None] | None = None

    def on_next(self, value: T) -> None:
        if not (self._loop and hand_over(self._loop, lambda: self.on_next(value))):
            with self._lock:
                self._held = (value,)
                self._release_when_due()

    def on_error(self, error: Exception | None) -> None:
        if hand_over(self._loop, lambda: self.on_error(error)):
            return
        with self._lock:
            self._end = (error,)
            if self._is_strict and self._held:
                self._release_when_due()
                if self._held and not self._cancel:  # Nothing here can run a timer.
                    time.sleep(max(self._quiet_until - now(self.scheduler), 0))
                    self._release()
            else:
                self._release()

    def dispose(self) -> None:
        super().dispose()
        self._cancel_timer()

    def _cancel_timer(self) -> None:
        cancel, self._cancel = self._cancel, None
        if cancel:
            cancel()

    def _release_when_due(self) -> None:
        # Check the clock too, since a long burst gives the loop no chance to run the timer.
        due = self._quiet_until
        wait = due - now(self.scheduler)
        if wait <= 0:
            self._release()
        elif self._cancel is None:
            self._cancel = call_later(self.scheduler, wait, lambda: self._on_timer(due))

    def _on_timer(self, due: float) -> None:
        with self._lock:
            if due == self._quiet_until:  # Otherwise the timer was cancelled while it waited.
                self._release()

    def _release(self) -> None:
        self._cancel_timer()
        held, self._held = self._held, None
        if held:
            began = now(self.scheduler)
            self._quiet_until = began + self._seconds
            self.emit(held[0])
            # Leave a pause after a slow subscriber too. Without one it would get every value.
            ended = now(self.scheduler)
            pause_until = ended + min(self._seconds, ended - began)
            if pause_until > self._quiet_until and not self._cancel:
                self._quiet_until = pause_until
        if self._end and not self._held:
            (error,), self._end = self._end, None
            super().on_error(error)
