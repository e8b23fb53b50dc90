"""Reading JSON text: whole, and while it is still arriving."""

import bisect
import json
from collections.abc import Iterator
from typing import Any

import jiter

from .errors import ChatLimitError
from .limits import DEFAULT_LIMITS
from .tolerance import tolerate


def _non_finite(literal: str) -> None:
    tolerate(f"`{literal}` is not JSON", "Send null, or serialize with allow_nan=False.")


# The standard library, because faster parsers reject the lone surrogates of JavaScript servers.
_decoder = json.JSONDecoder(parse_constant=_non_finite)
_scan = _decoder.scan_once  # type: ignore[attr-defined]


def loads(text: str, max_depth: int = DEFAULT_LIMITS.max_depth) -> Any:
    """Parse JSON, with NaN and Infinity as null. Raises ValueError or ChatLimitError."""
    text = text.strip(" \t\r\n")
    try:
        parsed, end = _scan(text, 0)
    except StopIteration as stop:
        raise json.JSONDecodeError("Expecting value", text, stop.value) from None
    except RecursionError:
        raise _too_deep(max_depth) from None
    if end != len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    if (
        end > max_depth
        and text.count("[") + text.count("{") > max_depth
        and any(depth > max_depth for depth, _ in enumerate(levels(parsed), 1))
    ):
        raise _too_deep(max_depth)
    return parsed


def _too_deep(max_depth: int) -> ChatLimitError:
    return ChatLimitError(f"the JSON is nested too deeply (Limits.max_depth is {max_depth})")


def levels(parsed: Any) -> Iterator[list[Any]]:
    """The objects and arrays in `parsed`, one level of nesting at a time."""
    level = [parsed] if type(parsed) in (dict, list) else []
    while level:
        yield level
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]


def _so_far(data: bytes) -> Any:
    return jiter.from_json(data, allow_inf_nan=False, partial_mode="trailing-strings")


def _is_refused(data: bytes) -> bool:
    try:
        _so_far(data)
    except ValueError as error:
        return not str(error).startswith("EOF")
    return False


def loads_partial(text: str) -> Any:
    """The value that unfinished JSON spells so far, or None. Never raises."""
    data = text.encode("utf-8", "surrogatepass")
    try:
        return _so_far(data)
    except ValueError:
        pass
    try:
        return loads(text)
    except (ValueError, ChatLimitError):
        pass
    # The text has gone wrong somewhere. What came before that point still stands.
    refused = bisect.bisect(range(len(data) + 1), False, key=lambda end: _is_refused(data[:end]))
    try:
        return _so_far(data[: refused - 1])
    except ValueError:
        return None


def deep_merge(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """Merge objects at every level. Arrays and scalars are replaced."""
    merged = base | update
    for key, item in update.items():
        if isinstance(item, dict) and isinstance(base.get(key), dict):
            merged[key] = deep_merge(base[key], item)
    return merged


def same_json(first: Any, second: Any) -> bool:
    """Equality that does not take `true` for `1`."""
    return bool(first == second) and repr(first) == repr(second)
