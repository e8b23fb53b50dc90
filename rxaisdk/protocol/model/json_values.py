"""JSON as Python values: read-only inside a chat, and plain in the copies that it hands out."""

import json
import math
from collections.abc import Mapping
from typing import Any, NoReturn

from .user_types import unstructure


def _refuse(self: object, *_: Any, **__: Any) -> NoReturn:
    raise TypeError("this JSON is shared between snapshots; change a copy.deepcopy() of it")


class _Frozen:
    __slots__ = ()
    __setitem__ = __delitem__ = clear = pop = _refuse

    def __deepcopy__(self, memo: object) -> Any:
        return copy_json(self)


class FrozenDict(_Frozen, dict[str, Any]):
    """A read-only dict. It subclasses dict so that `json`, pandas and `isinstance` accept it."""

    __slots__ = ()
    __ior__ = popitem = setdefault = update = _refuse
    __copy__ = dict.copy

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class FrozenList(_Frozen, list[Any]):
    __slots__ = ()
    __iadd__ = __imul__ = append = extend = insert = remove = reverse = sort = _refuse
    __copy__ = list.copy

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)


_SCALARS = frozenset([str, int, bool, type(None)])
_FINAL = _SCALARS | {FrozenDict, FrozenList}
_replace = dict.__setitem__


def freeze(item: Any) -> Any:
    """`item` as read-only JSON, which shares no container that could still change."""
    kind = type(item)
    if kind in _FINAL:
        return item
    if kind is dict:
        frozen = FrozenDict(item)
        for key, child in item.items():
            if type(key) is not str:
                return freeze(copy_json(item))
            if type(child) not in _FINAL:
                _replace(frozen, key, freeze(child))
        return frozen
    if kind is list:
        return FrozenList(map(freeze, item))
    return _number(item) if kind is float else freeze(copy_json(item))


def copy_json(item: Any) -> Any:
    """`item` as plain JSON that shares no container with it."""
    kind = type(item)
    if kind in _SCALARS:
        return item
    if kind is dict or kind is FrozenDict:
        return {
            key if type(key) is str else _key(key): child
            if type(child) is str
            else copy_json(child)
            for key, child in item.items()
        }
    if kind is list or kind is FrozenList or kind is tuple:
        return [copy_json(child) for child in item]
    return _number(item) if isinstance(item, float) else copy_json(_simplify(item))


def _number(item: float) -> float | None:
    return float(item) if math.isfinite(item) else None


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


# The output is ASCII, since a lone surrogate can travel only as an escape.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_simplify).encode


def dumps(item: Any) -> str:
    """Compact JSON text. NaN and Infinity become null, as they do in JavaScript."""
    try:
        return _encode(item)
    except (ValueError, TypeError):  # The encoder refuses NaN, and keys such as a date.
        return _encode(copy_json(item))


def deep_merge(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """Merge objects at every level. Arrays and scalars are replaced."""
    merged = dict(freeze(base))
    merge_into(merged, freeze(update))
    return merged


def thawed(item: dict[str, Any]) -> dict[str, Any]:
    """`item` as a dict to change. What is inside it stays read-only."""
    return dict(item) if type(item) is FrozenDict else item


def merge_into(base: dict[str, Any], update: dict[str, Any]) -> tuple[bool, int]:
    """`deep_merge` in place. Gives whether `base` has changed, and how many keys were added."""
    has_changed, added = False, 0
    for key, item in update.items():
        if isinstance(item, dict) and isinstance(base.get(key), dict):
            base[key] = thawed(base[key])
            has_changed_there, added_there = merge_into(base[key], item)
            has_changed, added = has_changed or has_changed_there, added + added_there
        elif key not in base or not same_json(base[key], item):
            has_changed, added, base[key] = True, added + (key not in base), item
    return has_changed, added


def same_json(first: Any, second: Any) -> bool:
    """Equality that does not take `true` for `1`."""
    return bool(first == second) and repr(first) == repr(second)
