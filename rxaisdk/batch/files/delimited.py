"""CSV and TSV, whatever their delimiter, and however the file is named."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from .columns import Row, header_index, prompt_column, table_rows, width_of

_DELIMITERS = ",;\t|"
# A table of one column does not show its delimiter, and so a comma in it may have no quotes.
_NO_DELIMITER = "\0"
_LONGEST_CELL = 2**30
# Sentences and code have commas too: before a space, in a number, and between brackets.
_PROSE = re.compile(r"[,;|] |\d,\d{3}\b|[(\[{][^()\[\]{}]*[,;|]")
_QUOTED = re.compile(r'"[^"]*"')


def delimited_rows(
    head: list[str], lines: Iterable[str], column: str | None, *, is_table: bool
) -> Iterator[Row] | None:
    """The rows of `lines`, which start with `head`, or None if they are no table.

    `is_table` says that they must be one. A table without a column of prompts raises ValueError.
    """
    tables = {mark: _first_rows(head, mark) for mark in _DELIMITERS}
    headers = [
        (index, mark)
        for mark, rows in tables.items()
        if (index := header_index(rows, column)) is not None
        if is_table or not any(map(any, rows[:index])) or _is_even(rows[index:])
    ]
    if headers:
        index, mark = max(headers, key=lambda found: len(tables[found[1]][found[0]]))
        header = tables[mark][index]
        if len(header) == 1 and not is_table and any(map(any, tables[mark][:index])):
            raise ValueError(f"`{header[0]}` may be a header or a prompt; name a table .csv")
        cells = _cells(lines, mark if len(header) > 1 else _NO_DELIMITER)
        return table_rows(header, islice(cells, index + 1, None), column)
    names = [_unknown_header(rows, mark, head, is_table) for mark, rows in tables.items()]
    if header := max(names, key=width_of):
        prompt_column(tuple(header), column)
        raise ValueError("the table's header must be its first full row")
    return None


def _unknown_header(rows: list[list[str]], mark: str, head: list[str], is_table: bool) -> list[str]:
    """The first full row, if `rows` are a table."""
    filled = [row for row in rows if any(row)]
    if is_table:
        return max(filled[:5], key=width_of, default=[])
    start = next((index for index, row in enumerate(filled) if width_of(row) > 1), len(filled))
    table = filled[start:]
    if len(table) < max(2, start) or not _is_even(table):
        return []
    line = next(line for line in head if mark in line)
    return table[0] if mark == "\t" or not _PROSE.search(_QUOTED.sub("x", line[:1000])) else []


def _is_even(rows: list[list[str]]) -> bool:
    """Whether there are rows under the first, and all have as many cells as it."""
    sizes = [len(row) for row in rows if any(row)]
    return len(sizes) > 1 and len(set(sizes)) == 1


def _first_rows(head: list[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(ValueError):  # The delimiter may be the wrong one, or `head` may end in a cell.
        rows.extend(cells for _, cells in _cells(head, delimiter))
    return rows


def _cells(lines: Iterable[str], delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"line {reader.line_num + 1}"
        # The limit is the whole process's, and by default too low for a document in a cell.
        usual_limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            cells = next(reader, None)
        except csv.Error:
            raise ValueError(
                f"{place}: a cell starts with a quote, but does not end with one;"
                ' put quotes around the whole cell, and write each quote in it as ""'
            ) from None
        finally:
            csv.field_size_limit(usual_limit)
        if cells is None:
            return
        yield place, [cell.strip() for cell in cells]
