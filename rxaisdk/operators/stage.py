"""The frame that stateful operators are written in.

`Inlet`, `join` and `scan` stand in for RxPY's `Subject`, `subscribe` and `ops.scan`. Those put a
lock, a list or a guard around each value, which makes a text event cost 40% more. In a run of our
own stages the last guard does the job for all. tests/test_rx_contract.py holds ours to theirs.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_args

from reactivex import Observable, Observer, abc
from reactivex.disposable import Disposable

from ..protocol import ChatSnapshot, UIStreamEvent

A = TypeVar("A")
B = TypeVar("B")

Operator = Callable[[Observable[A]], Observable[B]]

EVENT_TYPES = frozenset(get_args(UIStreamEvent))


def wrong_kind(value: object, wanted: str) -> TypeError:
    """The error of an operator that is given `value`, and takes `wanted`."""
    hint = ""
    if isinstance(value, ChatSnapshot):
        hint = ": pipe `chat.events` or `turn.events`, not `snapshots` or `chat.turn()`"
    return TypeError(f"this operator takes {wanted}, and got a {type(value).__name__}{hint}")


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

    def require_event(self, value: object) -> bool:
        """Whether `value` is an event. If not, the stream fails."""
        if type(value) not in EVENT_TYPES:
            self.on_error(wrong_kind(value, "events"))
        return type(value) in EVENT_TYPES


class _Staged(Observable[B]):
    """What a stage emits. The next stage joins it directly."""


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
    """A source that is fed by hand, through `observer`, for one subscriber."""

    observer: abc.ObserverBase[A]

    def _subscribe_core(
        self, observer: abc.ObserverBase[A], scheduler: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        self.observer = observer
        return Disposable(lambda: setattr(self, "observer", Observer[Any]()))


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
    """For a reducer that does not raise."""
    return operator(lambda observer, _: _Scan(observer, reducer, seed))
