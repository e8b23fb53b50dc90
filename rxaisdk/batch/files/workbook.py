"""Prompts in an xlsx workbook. Each cell becomes text, as it does in a CSV file."""

import datetime
import functools
import io
import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from ..._util.text import excerpt
from .columns import (
    HEAD_ROWS,
    MAX_FILE_BYTES,
    OTHER_FORMS,
    Row,
    header_index,
    prompt_column,
    table_rows,
    width_of,
)


def workbook_rows(content: bytes, column: str | None) -> Iterator[Row]:
    """The rows of the one sheet that has a column of prompts."""
    sheets = _read_sheets(content)
    headers = {
        name: index
        for name, rows in sheets.items()
        if (index := header_index(rows[:HEAD_ROWS], column)) is not None
    }
    if len(headers) > 1:
        names = excerpt(", ".join(headers), 200)
        raise ValueError(f"several sheets have prompts ({names}); save the one to run by itself")
    for name, index in headers.items():
        rows = sheets[name]
        # A sheet stores no empty cells, so a row may be longer than its header.
        width = max(map(len, rows))
        header, *below = (cells + [""] * (width - len(cells)) for cells in rows[index:])
        places = (f"row {number}" for number in itertools.count(index + 2))
        yield from table_rows(header, zip(places, below, strict=False), column)
    if not headers and (filled := [row for rows in sheets.values() for row in rows if any(row)]):
        prompt_column(tuple(max(filled[:5], key=width_of)), column)
        raise ValueError("the table's header must be its first full row")


def _read_sheets(content: bytes) -> dict[str, list[list[str]]]:
    """The cells of each sheet that is not hidden."""
    try:
        import openpyxl
    except ModuleNotFoundError as error:
        raise ImportError("an xlsx file needs openpyxl: install the `xlsx` extra") from error

    @functools.cache
    def book(*, data_only: bool) -> Any:
        return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise ValueError(f"it is a zip file, but not an xlsx workbook; {OTHER_FORMS}")
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError("unpacked, it is past the limit of 1 GiB")
        with warnings.catch_warnings(action="ignore"):  # It warns of the styles that it drops.
            return {
                sheet.title: _texts(sheet, lambda name: book(data_only=True)[name])
                for sheet in book(data_only=False).worksheets
                if sheet.sheet_state == "visible"
            }
    except ValueError:
        raise
    except Exception as error:  # A damaged file raises whatever the zip and XML readers do.
        raise ValueError(f"the workbook is damaged ({excerpt(repr(error))})") from None


def _texts(sheet: Any, computed: Callable[[str], Any]) -> list[list[str]]:
    """`computed` gives a sheet with the values of its formulas, which takes a second reading."""
    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
    rows = [[_text(value) for value in row] for row in sheet.iter_rows(values_only=True)]
    if any(text.startswith("=") for row in rows for text in row):
        values = computed(sheet.title)
        values.reset_dimensions()
        for row, cells in zip(rows, values.iter_rows(), strict=True):
            for index, cell in enumerate(cells):
                if row[index] and cell.value is None and cell.data_type == "n":
                    raise ValueError(
                        f"the formula in {cell.coordinate} has no stored value;"
                        " open the file in a spreadsheet program, and save it"
                    )
                row[index] = _text(cell.value)
    return rows


def _text(value: Any) -> str:
    match value:
        case str():
            return value.replace("_x000D_", "").replace("\r\n", "\n").strip()
        case None:
            return ""
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"  # A spreadsheet shows 15 digits.
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
        case int() | datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
    return "="  # It is an array formula.
