"""Playback as an observable, at once or at the recorded pace."""

from collections.abc import Callable, Iterator, Sequence

from reactivex import Observable, abc
from reactivex.disposable import Disposable
from reactivex.scheduler import CurrentThreadScheduler

from .._util.loops import running_loop
from ..operators.clock import call_later, now
from ..operators.metrics import first_event
from ..protocol import AiStreamError
from .exchange import Exchange
from .playback import PlaybackStep, play


def check_speed(speed: float | None) -> None:
    if speed is not None and not speed > 0:
        raise ValueError(f"speed must be above 0, got {speed}")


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
        return _Pacer(play(exchanges), observer, clock, pace)

    return Observable(subscribe)


class _Pacer(Disposable):
    """Emits each moment when it is due. Its first step is scheduled, so it can be disposed."""

    def __init__(
        self,
        steps: Iterator[PlaybackStep],
        observer: abc.ObserverBase[PlaybackStep],
        scheduler: abc.SchedulerBase | None,
        speed: float | None,
    ) -> None:
        super().__init__(lambda: self._cancel() if self._cancel else None)
        self._steps, self._observer = steps, observer
        self._scheduler, self._speed = scheduler, speed
        self._began = now(scheduler)
        self._due = next(steps, None)
        self._cancel: Callable[[], None] | None = call_later(scheduler, 0, self._emit)

    def _emit(self) -> None:
        error = None
        while (step := self._due) and not self.is_disposed:
            if step.is_first and step.event and self._speed:
                first_event.set((step.event, (step.time - step.asked_at) / self._speed))
            self._observer.on_next(step)
            error, self._due = step.snapshot.error, next(self._steps, None)
            if self._due and self._speed and self._due.time > step.time:
                wait = self._began + self._due.time / self._speed - now(self._scheduler)
                self._cancel = call_later(self._scheduler, max(wait, 0), self._emit)
                return
        if error and not isinstance(error, AiStreamError):
            self._observer.on_error(error)
        else:
            self._observer.on_completed()
