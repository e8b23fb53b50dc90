"""A subject whose subscribers cannot harm one another. RxPY's stops at one that raises."""

from bisect import insort
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, Generic, TypeVar

from reactivex import abc
from reactivex.internal import noop

from ..operators.stage import Sink

T = TypeVar("T")

ReportError = Callable[[BaseException], None]


class Subscription(abc.DisposableBase, Generic[T]):
    """One observer's place in an `IsolatedSubject`. Any thread can dispose it."""

    def __init__(self, observer: abc.ObserverBase[T], order: int = 0) -> None:
        self.observer: abc.ObserverBase[T] | None = observer
        self.on_next: Callable[[T], object] = observer.on_next
        self.order = order
        self.siblings: list[Subscription[T]] = []

    def dispose(self) -> None:
        self.observer, self.on_next = None, noop
        with suppress(ValueError):
            self.siblings.remove(self)


class IsolatedSubject(Generic[T]):
    """Emits to each subscription by its `order`. What one raises goes to `report_error`.

    `replay` gives the values that a new subscription gets first.
    """

    __slots__ = ("_end", "_replay", "_report_error", "subscriptions")

    def __init__(
        self, report_error: ReportError, replay: Callable[[], Iterable[T]] = tuple
    ) -> None:
        # It only ever changes in single list operations, so no lock is needed between threads.
        self.subscriptions: list[Subscription[T]] = []
        self._report_error, self._replay = report_error, replay
        self._end: tuple[Any] | None = None

    def add(self, subscription: Subscription[T]) -> Subscription[T]:
        subscription.siblings = self.subscriptions
        insort(self.subscriptions, subscription, key=attrgetter("order"))
        if subscription.observer is None:  # Another thread has disposed it already.
            subscription.dispose()
        for value in self._replay():
            self._call(subscription.on_next, value)
        if self._end:
            self.close(*self._end)
        return subscription

    def listen(self, on_next: Callable[[T], object]) -> Subscription[T]:
        return self.add(Subscription(Sink(on_next)))

    def emit(self, value: T) -> None:
        for subscription in self.subscriptions.copy():
            try:
                subscription.on_next(value)
            except BaseException as error:
                self._report_error(error)

    def close(self, error: BaseException | None = None) -> None:
        self._end = self._end or (error,)
        for subscription in self.subscriptions.copy():
            if observer := subscription.observer:
                subscription.dispose()
                self._call(observer.on_error, error) if error else self._call(observer.on_completed)

    def _call(self, callback: Callable[..., object], *arguments: Any) -> None:
        try:
            callback(*arguments)
        except BaseException as error:
            self._report_error(error)
