"""From a chunk's JSON to its event."""

from collections.abc import Callable
from typing import Any, get_args

from ..._util.text import excerpt
from ..model.codec import invalid, reader
from ..model.errors import ChatProtocolError
from ..model.events import AppendPartEvent, DataEvent, DoneEvent, UIStreamEvent, UnknownStreamEvent
from ..model.json_values import freeze
from ..model.parts import UIPart, read_part
from ..model.tolerance import tolerate
from ..model.value import fast_evolve
from .other_formats import describe_foreign_chunk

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
_READERS: dict[str, Callable[[Any], UIStreamEvent]] = {
    cls.type: reader(cls)
    for cls in get_args(UIStreamEvent)
    if isinstance(vars(cls).get("type"), str) and cls is not DoneEvent
}
_read_data = reader(DataEvent)


def _read_whole_part(kind: str, chunk: dict[str, Any]) -> UIPart:
    foreign = {key: chunk.pop(key) for key in _ONLY_ON_PARTS.get(kind, ()) if key in chunk}
    part = read_part(kind, chunk)
    return fast_evolve(part, extra=freeze({**part.extra, **foreign})) if foreign else part


def read_event(chunk: Any) -> UIStreamEvent:
    """Read an event from parsed JSON, which it takes over. Raises `ChatProtocolError`."""
    kind = chunk.pop("type", None) if type(chunk) is dict else None
    if type(kind) is not str:
        raise ChatProtocolError(
            describe_foreign_chunk(chunk), fix='Send objects such as {"type": "text-delta", ...}.'
        )
    try:
        if read := _READERS.get(kind):
            return read(chunk)
        if kind.startswith("data-"):
            event = _read_data(chunk)
            event.__dict__["name"] = kind[5:]
            return event
        if kind in _WHOLE_PARTS:
            return AppendPartEvent(_read_whole_part(kind, chunk))
    except ValueError as error:
        raise invalid(f"{excerpt(kind, 40)} chunk", error) from None
    tolerate(
        f'"{excerpt(kind, 40)}" is not a chunk type',
        'Send data of your own as {"type": "data-<name>", "data": ...}.',
    )
    return UnknownStreamEvent(kind, extra=chunk)
