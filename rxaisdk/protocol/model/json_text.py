"""Reading JSON text: whole, and while it is still arriving."""

import bisect
import json
import re
from collections.abc import Iterator
from typing import Any

import jiter

from .errors import ChatLimitError, TooDeepError
from .limits import DEFAULT_LIMITS
from .tolerance import tolerate


def _non_finite(literal: str) -> None:
    tolerate(f"`{literal}` is not JSON", "Send null, or serialize with allow_nan=False.")


_decoder = json.JSONDecoder(parse_constant=_non_finite)


def loads(text: str, max_depth: int = DEFAULT_LIMITS.max_depth) -> Any:
    """Parse JSON, with NaN and Infinity as null. Raises ValueError or ChatLimitError."""
    try:
        parsed = jiter.from_json(text.encode(), allow_inf_nan=False)
    except ValueError:
        parsed = _loads_leniently(text, max_depth)
    if (
        len(text) > max_depth
        and text.count("[") + text.count("{") > max_depth
        and any(depth > max_depth for depth, _ in enumerate(levels(parsed), 1))
    ):
        raise _too_deep(max_depth)
    return parsed


def _loads_leniently(text: str, max_depth: int) -> Any:
    """The standard library is slower, but takes the lone surrogates of JavaScript servers."""
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise _too_deep(max_depth) from None


def _too_deep(max_depth: int) -> ChatLimitError:
    return TooDeepError(f"the JSON is nested too deeply (Limits.max_depth is {max_depth})")


def levels(parsed: Any) -> Iterator[list[Any]]:
    """The objects and arrays in `parsed`, one level of nesting at a time."""
    level = [parsed] if isinstance(parsed, (dict, list)) else []
    while level:
        yield level
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, (dict, list))
        ]


def _so_far(data: bytes) -> Any:
    return jiter.from_json(data, allow_inf_nan=False, partial_mode="trailing-strings")


def _is_refused(data: bytes) -> bool:
    try:
        _so_far(data)
    except ValueError as error:
        return not str(error).startswith("EOF")
    return False


_UNFINISHED_NUMBER = re.compile(r"(\d)(\.|[eE][-+]?)\Z")


def _is_in_string(text: str) -> bool:
    return text.replace("\\\\", "").replace('\\"', "").count('"') % 2 == 1


def loads_partial(text: str) -> Any:
    """The value that unfinished JSON spells so far, or None. Never raises."""
    if (unfinished := _UNFINISHED_NUMBER.search(text, len(text) - 3)) and not _is_in_string(text):
        text = text[: unfinished.end(1)]  # The parser would drop the whole member.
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
