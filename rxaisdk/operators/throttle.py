"""A throttle that suits streams: it is never silent while values flow, and loses no last value."""

import math
from collections.abc import Callable
from typing import TypeVar

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, Disposable

from .clock import call_later, hand_over, now, running_loop
from .stage import Operator, Stage

T = TypeVar("T")


def throttle(seconds: float, scheduler: abc.SchedulerBase | None = None) -> Operator[T, T]:
    """The first value at once, then the latest at each interval, and the last before the end.

    -a-b-c-----d--e-f|
    -a----c----d-----f|

    It runs on the asyncio loop unless it is given a scheduler, and never starts a thread.
    """
    if seconds < 0:
        raise ValueError(f"seconds must not be negative, got {seconds}")

    def apply(source: Observable[T]) -> Observable[T]:
        def subscribe(
            observer: abc.ObserverBase[T], inherited: abc.SchedulerBase | None = None
        ) -> abc.DisposableBase:
            stage = _Throttle(observer, scheduler or inherited, seconds)
            upstream = source.subscribe(stage, scheduler=inherited)
            return CompositeDisposable(upstream, Disposable(stage.cancel_timer))

        return Observable(subscribe)

    return apply


class _Throttle(Stage[T, T]):
    def __init__(
        self, observer: abc.ObserverBase[T], scheduler: abc.SchedulerBase | None, seconds: float
    ) -> None:
        super().__init__(observer, scheduler)
        self._seconds = seconds
        self._loop = None if scheduler else running_loop()
        self._quiet_until = -math.inf
        self._held: tuple[T] | None = None
        self._cancel: Callable[[], None] | None = None

    def on_next(self, value: T) -> None:
        if hand_over(self._loop, lambda: self.on_next(value)):
            return
        self._held = (value,)
        # By the clock as well as the timer: a long burst gives the loop no chance to run timers.
        wait = self._quiet_until - now(self.scheduler)
        if wait <= 0:
            self._release()
        elif self._cancel is None:
            self._cancel = call_later(self.scheduler, wait, self._release)

    def on_error(self, error: Exception | None) -> None:
        if not hand_over(self._loop, lambda: self.on_error(error)):
            self._release()
            super().on_error(error)

    def cancel_timer(self) -> None:
        cancel, self._cancel = self._cancel, None
        if cancel:
            cancel()

    def _release(self) -> None:
        self.cancel_timer()
        held, self._held = self._held, None
        if held:
            began = now(self.scheduler)
            self._quiet_until = began + self._seconds
            self.emit(held[0])
            # After a slow subscriber, still leave a pause, or it would get every value.
            ended = now(self.scheduler)
            self._quiet_until = max(self._quiet_until, ended + min(self._seconds, ended - began))
