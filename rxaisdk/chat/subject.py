"""Telling subscribers what the scan has produced: in one order, and each on its own."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from reactivex import abc
from reactivex.disposable import Disposable

T = TypeVar("T")


class IsolatedSubject(Generic[T]):
    """A subject whose subscribers cannot harm one another: RxPY's stops at one that raises."""

    __slots__ = ("_end", "_first", "_observers", "_report_error", "listeners")

    def __init__(
        self,
        report_error: Callable[[BaseException], None],
        first: Callable[[], Iterable[T]] = tuple,
    ) -> None:
        """`report_error` takes what a subscriber raises. `first` gives what a late one is owed."""
        self.listeners: tuple[Callable[[T], object], ...] = ()
        self._observers: dict[Callable[[T], object], abc.ObserverBase[T]] = {}
        self._report_error, self._first = report_error, first
        self._end: tuple[Any] | None = None

    def listen(self, listener: Callable[[T], object]) -> None:
        if not self._end:
            self.listeners += (listener,)
        for value in self._first():
            self._call(listener, value)

    def forget(self, listener: Callable[[T], object]) -> None:
        self.listeners = tuple([other for other in self.listeners if other != listener])
        self._observers.pop(listener, None)

    def add(self, observer: abc.ObserverBase[T]) -> abc.DisposableBase:
        listener = observer.on_next
        self._observers[listener] = observer
        self.listen(listener)
        if self._end:
            self.close(*self._end)
        return Disposable(lambda: self.forget(listener))

    def emit(self, value: T) -> None:
        for listener in self.listeners:
            try:
                listener(value)
            except BaseException as error:
                self._report_error(error)

    def close(self, error: BaseException | None = None) -> None:
        observers, self._observers = self._observers, {}
        self.listeners, self._end = (), self._end or (error,)
        for observer in observers.values():
            self._call(observer.on_error, error) if error else self._call(observer.on_completed)

    def _call(self, callback: Callable[..., object], *arguments: Any) -> None:
        try:
            callback(*arguments)
        except BaseException as error:
            self._report_error(error)
