"""Telling subscribers what the scan has produced: in one order, and each on its own."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from reactivex import abc
from reactivex.disposable import Disposable

T = TypeVar("T")

log = logging.getLogger("rxaisdk")


def guarded(callback: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return callback(*arguments)
    except Exception:
        log.exception("A subscriber or callback raised")
        return None


class Channel(Generic[T]):
    """A subject whose subscribers cannot harm one another: RxPY's stops at one that raises."""

    __slots__ = ("_completed", "_first", "observers")

    def __init__(self, first: Callable[[], Iterable[T]] = tuple) -> None:
        self.observers: tuple[abc.ObserverBase[T], ...] = ()
        self._first = first
        self._completed = False

    def add(self, observer: abc.ObserverBase[T]) -> abc.DisposableBase:
        """Subscribe, and give `observer` the values that a late subscriber is owed."""
        if not self._completed:
            self.observers += (observer,)
        for value in self._first():
            guarded(observer.on_next, value)
        if self._completed:
            guarded(observer.on_completed)
        return Disposable(lambda: self._remove(observer))

    def emit(self, value: T) -> None:
        for observer in self.observers:
            try:
                observer.on_next(value)
            except Exception:
                log.exception("A subscriber raised")

    def complete(self) -> None:
        observers, self.observers, self._completed = self.observers, (), True
        for observer in observers:
            guarded(observer.on_completed)

    def _remove(self, observer: abc.ObserverBase[T]) -> None:
        self.observers = tuple(other for other in self.observers if other is not observer)
