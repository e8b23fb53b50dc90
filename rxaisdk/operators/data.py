"""Operators on data events. They let other events pass by, so `chat.events` serves as well."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from reactivex import Observable

from ..protocol import DataEvent, UIStreamEvent
from ..protocol.internal import EVENT_TYPES, wrong_kind
from .stage import Operator

T = TypeVar("T")

LatestData = Mapping[tuple[str, str | None], Any]


def _data_events(source: Observable[UIStreamEvent]) -> Observable[DataEvent]:
    return cast(Observable[DataEvent], source.filter(_is_data))


def _is_data(event: UIStreamEvent) -> bool:
    if type(event) not in EVENT_TYPES:
        raise wrong_kind(event, "events")
    return type(event) is DataEvent


def data_of(name: str, cls: type[T]) -> Operator[UIStreamEvent, T]:
    """The data of each `data-<name>` event, as `cls`. A mismatch is a `ChatValueError`.

    --progress(1)--title("Hi")--progress(2)--|
    --Progress(1)---------------Progress(2)--|
    """

    def apply(source: Observable[UIStreamEvent]) -> Observable[T]:
        named = _data_events(source).filter(lambda event: event.name == name)
        return named.map(lambda event: event.data_as(cls))

    return apply


def latest_data() -> Operator[UIStreamEvent, LatestData]:
    """A new dict for each data event, from `(name, id)` to the latest data seen for it.

    --a(1)------b(2)-------------a(3)-------------|
    --{a: 1}----{a: 1, b: 2}-----{a: 3, b: 2}-----|
    """

    def update(latest: LatestData, event: DataEvent) -> LatestData:
        return {**latest, (event.name, event.id): event.data}

    nothing: LatestData = {}
    return lambda source: _data_events(source).scan(update, nothing)
