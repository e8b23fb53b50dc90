"""The frame that stateful operators are written in."""

from collections.abc import Callable
from typing import Generic, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable

A = TypeVar("A")
B = TypeVar("B")

Operator = Callable[[Observable[A]], Observable[B]]


class Stage(abc.ObserverBase[A], Generic[A, B]):
    """One subscription's state. It calls `emit` in a plain loop: `flat_map` is 50 times slower."""

    def __init__(self, observer: abc.ObserverBase[B], scheduler: abc.SchedulerBase | None) -> None:
        self.observer = observer
        self.emit = observer.on_next
        self.scheduler = scheduler

    def on_next(self, value: A) -> None:
        raise NotImplementedError

    def on_end(self, error: Exception | None) -> Exception | None:
        """Emit what is held back. Return the error to pass on, or None to complete."""
        return error

    def on_error(self, error: Exception | None) -> None:
        error = self.on_end(error)
        if error is None:
            self.observer.on_completed()
        else:
            self.observer.on_error(error)

    def on_completed(self) -> None:
        self.on_error(None)


class _Staged(Observable[B]):
    """What a stage emits. The next stage joins it directly.

    `subscribe` puts a guard on each observer, to mute it after the end or a disposal. That is
    a call for each value, and in a run of stages the last one's guard does the job for all.
    """


def join(
    source: Observable[A], observer: abc.ObserverBase[A], scheduler: abc.SchedulerBase | None = None
) -> abc.DisposableBase:
    if isinstance(source, _Staged):
        return source._subscribe_core(observer, scheduler)
    return source.subscribe(observer, scheduler=scheduler)


def operator(
    make: Callable[[abc.ObserverBase[B], abc.SchedulerBase | None], Stage[A, B]],
) -> Operator[A, B]:
    def apply(source: Observable[A]) -> Observable[B]:
        return _Staged(
            lambda observer, scheduler: join(source, make(observer, scheduler), scheduler)
        )

    return apply


class Inlet(_Staged[A]):
    """A source that is fed by hand, for one subscriber: a Subject without the lock and the list."""

    observer: abc.ObserverBase[A]

    def _subscribe_core(
        self, observer: abc.ObserverBase[A], scheduler: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        self.observer = observer
        return Disposable()


class _Scan(Stage[A, B]):
    def __init__(
        self, observer: abc.ObserverBase[B], reducer: Callable[[B, A], B], seed: B
    ) -> None:
        super().__init__(observer, None)
        self._reducer, self._state = reducer, seed

    def on_next(self, value: A) -> None:
        reducer, emit = self._reducer, self.emit
        state = self._state = reducer(self._state, value)
        emit(state)


def scan(reducer: Callable[[B, A], B], seed: B) -> Operator[A, B]:
    """`ops.scan` as one stage rather than three, for a reducer that does not raise."""
    return operator(lambda observer, _: _Scan(observer, reducer, seed))
