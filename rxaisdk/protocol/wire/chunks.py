"""From a chunk's JSON to its event."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from ..._util.text import excerpt
from ..model.codec import reader
from ..model.events import AppendPartEvent, DataEvent, DoneEvent, UIStreamEvent, UnknownStreamEvent
from ..model.json_values import freeze
from ..model.parts import read_part
from ..model.tolerance import tolerate
from ..model.value import fast_evolve

_WHOLE_PARTS = {
    "source-url",
    "source-document",
    "file",
    "reasoning-file",
    "custom",
    "steering-message",
}
_ONLY_ON_PARTS = {
    "file": ["providerReference"],
    "reasoning-file": ["providerReference", "filename"],
}
_NAMED_EVENTS: dict[str, Any] = {
    cls.type: cls
    for cls in get_args(UIStreamEvent)
    if isinstance(vars(cls).get("type"), str) and cls is not DoneEvent
}
_read_data_fields = reader(DataEvent)

EventReader = Callable[[dict[str, Any]], UIStreamEvent]


def is_chunk_type(kind: str) -> bool:
    return kind in _NAMED_EVENTS or kind in _WHOLE_PARTS or kind.startswith("data-")


def _read_data(name: str, chunk: dict[str, Any]) -> DataEvent:
    event = _read_data_fields(chunk)
    event.__dict__["name"] = name
    return event


def _read_whole_part(kind: str, chunk: dict[str, Any]) -> AppendPartEvent:
    foreign = {key: chunk.pop(key) for key in _ONLY_ON_PARTS.get(kind, ()) if key in chunk}
    part = read_part(kind, chunk)
    return AppendPartEvent(
        fast_evolve(part, extra=freeze({**part.extra, **foreign})) if foreign else part
    )


def _read_unknown(kind: str, chunk: dict[str, Any]) -> UnknownStreamEvent:
    tolerate(
        f'"{excerpt(kind, 40)}" is not a chunk type',
        'Send data of your own as {"type": "data-<name>", "data": ...}.',
    )
    return UnknownStreamEvent(kind, extra=chunk)


class _EventReaders(dict[str, EventReader]):
    def __missing__(self, kind: str) -> EventReader:
        if kind.startswith("data-"):
            return partial(_read_data, kind[5:])
        return partial(_read_whole_part if kind in _WHOLE_PARTS else _read_unknown, kind)


EVENT_READERS = _EventReaders({kind: reader(cls) for kind, cls in _NAMED_EVENTS.items()})
"""For any `type`, the function that reads a chunk's other keys. It raises `FieldError`."""
