"""The frame that stateful operators are written in."""

from collections.abc import Callable
from typing import Generic, TypeVar

from reactivex import Observable, abc

A = TypeVar("A")
B = TypeVar("B")

Operator = Callable[[Observable[A]], Observable[B]]


class Stage(Generic[A, B]):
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

    def end(self, error: Exception | None = None) -> None:
        error = self.on_end(error)
        if error is None:
            self.observer.on_completed()
        else:
            self.observer.on_error(error)


def operator(
    make: Callable[[abc.ObserverBase[B], abc.SchedulerBase | None], Stage[A, B]],
) -> Operator[A, B]:
    def apply(source: Observable[A]) -> Observable[B]:
        def subscribe(
            observer: abc.ObserverBase[B], scheduler: abc.SchedulerBase | None = None
        ) -> abc.DisposableBase:
            stage = make(observer, scheduler)
            return source.subscribe(stage.on_next, stage.end, stage.end, scheduler=scheduler)

        return Observable(subscribe)

    return apply


def scan(reducer: Callable[[B, A], B], seed: B) -> Operator[A, B]:
    """`ops.scan` in one stage rather than three, for a reducer that does not raise."""

    def apply(source: Observable[A]) -> Observable[B]:
        def subscribe(
            observer: abc.ObserverBase[B], scheduler: abc.SchedulerBase | None = None
        ) -> abc.DisposableBase:
            state = seed

            def on_next(value: A) -> None:
                nonlocal state
                state = reducer(state, value)
                observer.on_next(state)

            return source.subscribe(
                on_next, observer.on_error, observer.on_completed, scheduler=scheduler
            )

        return Observable(subscribe)

    return apply
