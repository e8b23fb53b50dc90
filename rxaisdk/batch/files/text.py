"""Telling what a text file holds, so that only a list of prompts is read line by line."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import IO

from ..._util.jsonl import numbered_lines
from ...protocol import ChatError
from ...protocol.internal import loads
from .columns import HEAD_ROWS, OTHER_FORMS, Row, matching_names
from .delimited import delimited_rows
from .json_rows import json_rows

_LONGEST_LINE = 64 * 2**20
_JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
_TABLE_SUFFIXES = ".csv", ".tsv"
_OTHER_SUFFIXES = {".yaml": "YAML", ".yml": "YAML", ".toml": "TOML", ".xml": "XML", ".py": "Python"}
_OTHER_STARTS = {
    "RTF": re.compile(r"\{\\rtf"),
    "XML": re.compile(r"<\?xml"),
    "HTML": re.compile(r"<(!doctype html|html|table)\b", re.IGNORECASE),
    "YAML": re.compile(r"%YAML|---\s*$"),
}
_LIKE_JSON = re.compile(r'[{\[]\s*($|["{\]]|\[\s*($|["{]))')
_JSON_KEY = re.compile(r'"(\w+)"\s*:')
_MARKDOWN_RULE = re.compile(r"\|? *:?-{3,}:? *\|[-:| ]*$")
_YAML_ITEM = re.compile(r"-(\s|$)")
_YAML_KEY = re.compile(r"""(- +)?["']?([\w$.-]+)["']?:(\s|$)""")
_YAML_OPENING = re.compile(r"(:|[:-] +[|>][-+]?)\s*$")
_OPENS_CELL = re.compile(r'(^|[,;\t])"')
_CLOSES_CELL = re.compile(r'"($|[,;\t])')


def text_rows(file: IO[str], suffix: str, column: str | None) -> Iterator[Row]:
    rest = _lines(file)
    head = list(islice(rest, HEAD_ROWS))
    lines, filled = chain(head, rest), [line.rstrip() for line in head if line.strip()]
    if kind := _OTHER_SUFFIXES.get(suffix) or _other_kind(filled, suffix):
        raise ValueError(f"it is {kind}; {OTHER_FORMS}")
    if suffix in _JSON_SUFFIXES or (filled and _is_json(filled[0].lstrip(), suffix, column)):
        return json_rows(lines, column)
    is_table = suffix in _TABLE_SUFFIXES or column is not None
    return delimited_rows(head, lines, column, is_table=is_table) or _plain_rows(lines)


def _lines(file: IO[str]) -> Iterator[str]:
    for number, line in numbered_lines(file, _LONGEST_LINE):
        if "\0" in line:
            raise ValueError(f"line {number}: a NUL byte; save it as UTF-8 text")
        if len(line) >= _LONGEST_LINE:
            raise ValueError(f"line {number}: it is past the limit of 64 MiB")
        # Any line can start with a byte order mark, if files were concatenated.
        yield line.lstrip("\ufeff")


def _other_kind(lines: list[str], suffix: str) -> str | None:
    """What `lines` are, if it is something that cannot be read."""
    for kind, start in _OTHER_STARTS.items():
        if lines and start.match(lines[0].lstrip()):
            return kind
    if suffix in _TABLE_SUFFIXES + _JSON_SUFFIXES:
        return None
    if any(map(_MARKDOWN_RULE.match, lines[:5])):
        return "a Markdown table"
    return "YAML" if _is_yaml([line for line in lines if line.lstrip()[0] != "#"]) else None


def _is_yaml(lines: list[str]) -> bool:
    """Prompts may look like "Translate: hello" too, so it takes more than a colon to tell."""
    lines = lines[1:] if lines[:1] == ["---"] else lines
    if len(lines) < 2 or not (_YAML_KEY.match(lines[0]) or _YAML_ITEM.match(lines[0])):
        return False
    keys = [key[2] for line in lines if (key := _YAML_KEY.match(line))]
    return (
        all(_YAML_ITEM.match(line) or line[0] == " " for line in lines)
        or (len(keys) == len(lines) and len(set(keys)) > 1 and bool(matching_names(keys, None)))
        or any(_YAML_OPENING.search(a[-80:]) and b[0] in " -" for a, b in pairwise(lines))
    )


def _is_json(first: str, suffix: str, column: str | None) -> bool:
    if not _LIKE_JSON.match(first):
        return False
    if suffix in _TABLE_SUFFIXES or (suffix == ".txt" and first[0] == "{"):
        # In a .txt file, an object on one line that has no prompt in it is itself a prompt.
        return first[-1] in "{[," or bool(
            matching_names(_JSON_KEY.findall(first), column) or column
        )
    return True


def _plain_rows(lines: Iterable[str]) -> Iterator[Row]:
    opened = None
    for number, line in enumerate(map(str.strip, lines), 1):
        if line in ("[", "{") or _is_json_row(line):
            raise ValueError(f"line {number}: it is JSON, but the first line is not; use one form")
        if line.count('"') % 2:
            if opened and _CLOSES_CELL.search(line):
                raise ValueError(
                    f"lines {opened} to {number} are one quoted cell of a table;"
                    " give the table a header, such as `prompt`"
                )
            opened = number if _OPENS_CELL.search(line) else None
        if line:
            yield Row(f"line {number}", line, {})


def _is_json_row(line: str) -> bool:
    if line.startswith("{"):
        with suppress(ValueError, ChatError):
            return bool(matching_names(loads(line), None))
    return False
