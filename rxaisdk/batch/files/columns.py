"""Finding the column of prompts, and reading the rows under a table's header."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._util.text import excerpt
from ...protocol import ChatError
from ...protocol.internal import loads

CONVERSATIONS = "turns", "messages", "conversations"
USUAL_NAMES = "prompt", "question", "input", "query", *CONVERSATIONS
HEAD_ROWS = 100
"""How many rows are searched for a header, and looked at to tell a file's kind."""
MAX_FILE_BYTES = 2**30
"""The limit for a file that has to be held whole."""
OTHER_FORMS = "save the prompts as CSV, xlsx, JSON, JSON Lines, or plain text with one to a line"


class Row(NamedTuple):
    place: str
    """Where it is in its file, for an error: "line 3"."""
    prompt: Any
    fields: dict[str, Any]


def matching_names(names: Iterable[str], column: str | None) -> list[str]:
    """Those of `names` that could be the column of prompts."""
    wanted = USUAL_NAMES if column is None else (column.strip().lower(),)
    return [name for name in names if name.strip().lower() in wanted]


@functools.lru_cache(64)
def prompt_column(names: tuple[str, ...], column: str | None) -> str:
    """The one of `names` that has the prompts. Raises ValueError."""
    found = [column] if column in names else matching_names(names, column)
    # In Alpaca's layout, `input` is only the material that `instruction` is about.
    if column is None and [name.lower() for name in found] == ["input"]:
        found += matching_names(names, "instruction")
    if len(found) == 1:
        return found[0]
    advice = "choose one with --column, or `column=`"
    if found:
        raise ValueError(f"each of {_listed(found)} could have the prompts; {advice}")
    wanted = _listed(USUAL_NAMES if column is None else [column], " or ")
    raise ValueError(f"no column is called {wanted}. It has {_listed(names) or 'none'}; {advice}")


def _listed(names: Sequence[str], last: str = " and ") -> str:
    quoted = [f"`{excerpt(name, 30)}`" for name in names[:12] if name]
    if len(names) > 12:
        quoted.append("more")
    return last.join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def width_of(cells: Sequence[str]) -> int:
    """How many of `cells` are filled."""
    return len(cells) - cells.count("")


def header_index(rows: Sequence[list[str]], column: str | None) -> int | None:
    """Which of a table's first `rows` is its header. Those above it are a title and notes."""
    widest = 1
    for index, cells in enumerate(rows):
        # Under a row that is as wide as this one, a cell that says "question" is only a value.
        if matching_names(cells, column) and (widest == 1 or width_of(cells) > widest):
            below = next((row for row in rows[index + 1 :] if any(row)), [])
            is_title = width_of(cells) == 1 < width_of(below) and matching_names(below, column)
            if not is_title:
                return index
        widest = max(widest, width_of(cells))
    return None


def table_rows(
    header: list[str], rows: Iterable[tuple[str, list[str]]], column: str | None
) -> Iterator[Row]:
    """The prompts in `rows`, each of which is a place and its cells."""
    key = prompt_column(tuple(header), column)
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ValueError(f"more than one column is called {_listed(repeated[:1])}")
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    unnamed = [name for name, given in zip(names, header, strict=True) if not given]
    has_lists = key.lower() in CONVERSATIONS
    for place, cells in rows:
        if not any(cells) or cells == header:  # Files that were joined repeat their header.
            continue
        if any(cells[len(names) :]):
            raise ValueError(
                f"{place} has {len(cells)} cells, and the header has {len(names)};"
                " a cell with the delimiter in it needs quotes"
            )
        fields = dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))
        for name in unnamed:
            if not fields[name]:
                del fields[name]
        if not (prompt := fields.pop(key)):
            raise ValueError(f"{place} has nothing under `{key}`; fill it in, or delete the row")
        yield Row(place, _list_in(prompt, place) if has_lists else prompt, fields)


def _list_in(cell: str, place: str) -> Any:
    try:
        return loads(cell) if cell.startswith("[") else cell
    except (ValueError, ChatError):
        raise ValueError(f"{place}: the list {excerpt(cell, 40)!r} is not JSON") from None
