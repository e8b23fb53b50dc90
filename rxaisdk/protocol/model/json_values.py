"""JSON as Python values."""

import json
import math
from collections.abc import Mapping
from typing import Any

from .user_types import unstructure


def copy_json(item: Any) -> Any:
    """`item` as plain JSON that shares no container with it."""
    kind = type(item)
    if kind is str or kind is int or kind is bool or item is None:
        return item
    if kind is dict:
        return {
            key if type(key) is str else _key(key): child
            if type(child) is str
            else copy_json(child)
            for key, child in item.items()
        }
    if kind is list or kind is tuple:
        return [copy_json(child) for child in item]
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else None
    return copy_json(_simplify(item))


def _key(key: Any) -> str:
    plain = copy_json(key)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _simplify(item: Any) -> Any:
    if hasattr(item, "_wire"):
        return item._wire()
    if isinstance(item, str):
        return str.__str__(item)
    if isinstance(item, Mapping):
        return dict(item)
    return list(item) if isinstance(item, (list, tuple)) else unstructure(item)


# ASCII output, since a lone surrogate can travel only as an escape.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_simplify).encode


def dumps(item: Any) -> str:
    """Compact JSON text. NaN and Infinity become null, as they do in JavaScript."""
    try:
        return _encode(item)
    except ValueError:
        return _encode(copy_json(item))
