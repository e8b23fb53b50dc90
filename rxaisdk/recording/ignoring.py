"""Leaving out of messages what varies from run to run, for golden tests and strict replay."""

from collections.abc import Iterable
from typing import Any

from ..protocol import UIMessage


def ignored_names(ignore: Iterable[str]) -> frozenset[str]:
    return frozenset([ignore] if isinstance(ignore, str) else ignore)


def json_without(messages: Iterable[UIMessage], ignored: frozenset[str]) -> list[dict[str, Any]]:
    """The JSON of `messages`, less the parts of an `ignored` type and the keys at such a path."""
    wire = [message.to_json() for message in messages]
    if ignored:
        for each in wire:
            each["parts"] = [part for part in each["parts"] if part["type"] not in ignored]
        _delete_keys(wire, "", tuple(f".{name}" for name in ignored))
    return wire


def _delete_keys(item: Any, path: str, endings: tuple[str, ...]) -> None:
    if isinstance(item, list):
        for child in item:
            _delete_keys(child, path, endings)
    elif isinstance(item, dict):
        for key in list(item):
            if (below := f"{path}.{key}").endswith(endings):
                del item[key]
            else:
                _delete_keys(item[key], below, endings)
