"""The base of our stateful operators, and the way that they are joined.

`Inlet`, `join` and `scan` stand in for RxPY's `Subject`, `subscribe` and `ops.scan`. Those put a
lock, a list or a guard around each value, which makes a text event cost 40% more. In a run of our
own stages, the guard at the end does the job for all. A test holds ours to RxPY's behaviour.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from reactivex import Observable, abc
from reactivex.internal import noop

from ..protocol.internal import EVENT_TYPES, wrong_kind

A = TypeVar("A")
B = TypeVar("B")

Operator = Callable[[Observable[A]], Observable[B]]
Subscribe = Callable[[abc.ObserverBase[A], abc.SchedulerBase | None], abc.DisposableBase]


class Sink(abc.ObserverBase[A]):
    """An observer with no guard around `on_next`. `on_end` takes the error, or None."""

    def __init__(
        self, on_next: Callable[[A], object], on_end: Callable[[Any], object] = noop
    ) -> None:
        vars(self).update(on_next=on_next, on_error=on_end)

    def on_next(self, value: A) -> None: ...

    def on_error(self, error: Exception | None) -> None: ...

    def on_completed(self) -> None:
        self.on_error(None)


_NOBODY: Sink[Any] = Sink(noop)


class Stage(abc.ObserverBase[A], abc.DisposableBase, Generic[A, B]):
    """One subscription's state. It calls `emit` in a plain loop: `flat_map` is 50 times slower."""

    upstream: abc.DisposableBase | None = None

    def __init__(
        self, observer: abc.ObserverBase[B], scheduler: abc.SchedulerBase | None = None
    ) -> None:
        self.observer = observer
        self.emit = observer.on_next
        self.scheduler = scheduler

    def on_next(self, value: A) -> None:
        raise NotImplementedError

    def on_end(self, error: Exception | None) -> Exception | None:
        """Emit what is held back. Return the error to pass on, or None to complete."""
        return error

    def on_error(self, error: Exception | None) -> None:
        self.finish(self.on_end(error))

    def on_completed(self) -> None:
        self.on_error(None)

    def finish(self, error: Exception | None = None) -> None:
        """End the output, with `error` or by completing, and unsubscribe from the source."""
        observer = self.observer
        self.dispose()
        observer.on_completed() if error is None else observer.on_error(error)

    def dispose(self) -> None:
        """Emit nothing more, not even the rest of the value that is being handled."""
        self.observer, self.emit = _NOBODY, noop
        upstream, self.upstream = self.upstream, None
        if upstream:
            upstream.dispose()

    @property
    def is_disposed(self) -> bool:
        return self.observer is _NOBODY

    def require_event(self, value: object) -> bool:
        """Whether `value` is an event. If not, the stream fails."""
        if type(value) not in EVENT_TYPES:
            self.on_error(wrong_kind(value, "events"))
        return type(value) in EVENT_TYPES


class Joinable(Observable[A]):
    """An observable that keeps Rx's rules by itself, so that `join` needs no guard around it."""

    def __init__(self, attach: Subscribe[A]) -> None:
        super().__init__(attach)
        self.attach = attach


def join(
    source: Observable[A], observer: abc.ObserverBase[A], scheduler: abc.SchedulerBase | None = None
) -> abc.DisposableBase:
    """Subscribe, with no guard if `source` needs none."""
    if isinstance(source, Joinable):
        return source.attach(observer, scheduler)
    return source.subscribe(observer, scheduler=scheduler)


def operator(
    make: Callable[[abc.ObserverBase[B], abc.SchedulerBase | None], Stage[A, B]],
) -> Operator[A, B]:
    """An operator that makes a stage for each subscription."""

    def apply(source: Observable[A]) -> Observable[B]:
        def attach(
            observer: abc.ObserverBase[B], scheduler: abc.SchedulerBase | None
        ) -> abc.DisposableBase:
            stage = make(observer, scheduler)
            stage.upstream = join(source, stage, scheduler)
            if stage.is_disposed:  # It has ended while it was subscribing.
                stage.dispose()
            return stage

        return Joinable(attach)

    return apply


class Inlet(Joinable[A], abc.DisposableBase):
    """A source that is fed by hand, through `observer`, for one subscriber."""

    def __init__(self) -> None:
        super().__init__(self.connect)
        self.observer: abc.ObserverBase[A] = _NOBODY

    def connect(self, observer: abc.ObserverBase[A], _: object = None) -> abc.DisposableBase:
        self.observer = observer
        return self

    def dispose(self) -> None:
        self.observer = _NOBODY


class _Scan(Stage[A, B]):
    def __init__(
        self, observer: abc.ObserverBase[B], reducer: Callable[[B, A], B], seed: B
    ) -> None:
        super().__init__(observer)
        self._reducer, self._state = reducer, seed

    def on_next(self, value: A) -> None:
        reducer, emit = self._reducer, self.emit
        state = self._state = reducer(self._state, value)
        emit(state)


def scan(reducer: Callable[[B, A], B], seed: B) -> Operator[A, B]:
    """As `ops.scan`, for a reducer that does not raise."""
    return operator(lambda observer, _: _Scan(observer, reducer, seed))
