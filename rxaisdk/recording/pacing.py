"""Playback as an observable, at once or at the recorded pace."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from reactivex import Observable, abc
from reactivex.disposable import Disposable
from reactivex.scheduler import CurrentThreadScheduler

from .._util.loops import running_loop
from ..operators.clock import call_later, now
from ..protocol import AiStreamError, ResponseInfo
from .exchange import Exchange
from .playback import PlaybackStep, play


def check_speed(speed: float | None) -> None:
    if speed is not None and not speed > 0:
        raise ValueError(f"speed must be above 0, got {speed}")


class Schedule:
    """When each recorded time is due, at `speed` times the recorded pace, with `start` due now."""

    def __init__(
        self, speed: float | None, start: float = 0.0, scheduler: abc.SchedulerBase | None = None
    ) -> None:
        self._speed, self._start = speed or math.inf, start
        self.clock = partial(now, scheduler)
        self._began = self.clock()

    def due(self, recorded: float) -> float:
        return self._began + (recorded - self._start) / self._speed

    def seconds_until(self, recorded: float) -> float:
        return max(self.due(recorded) - self.clock(), 0)


def paced_steps(
    exchanges: Sequence[Exchange], speed: float | None, scheduler: abc.SchedulerBase | None = None
) -> Observable[PlaybackStep]:
    check_speed(speed)
    pace = speed or (1.0 if scheduler else None)

    def subscribe(
        observer: abc.ObserverBase[PlaybackStep], inherited: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        clock = scheduler or inherited
        if clock is None and not (pace and running_loop()):
            clock = CurrentThreadScheduler.singleton()
        return _Pacer(exchanges, observer, clock, pace)

    return Observable(subscribe)


class _Pacer(Disposable):
    """Emits each step when it is due. Even the first is scheduled, so that it can be disposed."""

    def __init__(
        self,
        exchanges: Sequence[Exchange],
        observer: abc.ObserverBase[PlaybackStep],
        scheduler: abc.SchedulerBase | None,
        speed: float | None,
    ) -> None:
        super().__init__(lambda: self._cancel() if self._cancel else None)
        self._observer, self._scheduler, self._is_paced = observer, scheduler, bool(speed)
        schedule = self._schedule = Schedule(
            speed, exchanges[0].time if exchanges else 0.0, scheduler
        )

        def timed(is_resume: bool, asked_at: float) -> ResponseInfo:
            return ResponseInfo(
                is_resume=is_resume, asked_at=schedule.due(asked_at), clock=schedule.clock
            )

        self._steps = play(exchanges, timed) if speed else play(exchanges)
        self._next = next(self._steps, None)
        self._cancel: Callable[[], None] | None = call_later(scheduler, 0, self._emit)

    def _emit(self) -> None:
        error = None
        while (step := self._next) and not self.is_disposed:
            self._observer.on_next(step)
            error, self._next = step.snapshot.error, next(self._steps, None)
            if self._next and self._is_paced and self._next.time > step.time:
                wait = self._schedule.seconds_until(self._next.time)
                self._cancel = call_later(self._scheduler, wait, self._emit)
                return
        if error and not isinstance(error, AiStreamError):
            self._observer.on_error(error)
        else:
            self._observer.on_completed()
