"""Prompts in JSON Lines, or in a JSON array."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from ..._util.jsonl import consecutive_values
from ..._util.text import excerpt
from ...protocol import ChatError
from ...protocol.internal import loads
from .columns import MAX_FILE_BYTES, Row, matching_names, prompt_column


def json_rows(lines: Iterable[str], column: str | None) -> Iterator[Row]:
    values = _values(iter(lines))
    first = list(islice(values, 2))
    items: Iterable[tuple[str, Any]] = chain(first, values)
    if len(first) == 1 and (array := _array_in(first[0][1], column)) is not None:
        items = ((f"item {number}", item) for number, item in enumerate(array, 1))
    for place, item in items:
        if not isinstance(item, dict):
            yield Row(place, item, {})
            continue
        try:
            key = prompt_column(tuple(item), column)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        yield Row(place, item.pop(key), item)


def _array_in(document: Any, column: str | None) -> list[Any] | None:
    """The rows of a file that is one value: an array, or an object around one array of rows."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    arrays = [it for it in document.values() if it and type(it) is list and type(it[0]) is dict]
    return arrays[0] if len(arrays) == 1 and not matching_names(document, column) else None


def _values(lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """The value on each line or, if the first goes on past its line, those of the whole text."""
    is_first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = loads(line)
        except ChatError as error:
            raise ValueError(f"line {number}: {error}") from None
        except ValueError:
            if not is_first:
                raise ValueError(f"line {number}: {excerpt(line, 40)!r} is not JSON") from None
            yield from _spread_values(chain(["\n" * (number - 1), line], lines))
            return
        is_first = False
        yield f"line {number}", value


def _spread_values(lines: Iterable[str]) -> Iterator[tuple[str, Any]]:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_FILE_BYTES:
            raise ValueError("it is past the limit of 1 GiB for one JSON value; use JSON Lines")
    try:
        for number, value in enumerate(consecutive_values(text.getvalue()), 1):
            yield f"item {number}", value
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"{place}: it is not JSON ({error.msg})") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
