"""What curl saves: a body alone or, with `-i`, one or more heads and bodies."""

import re

from ..exchange import Exchange, kept_headers
from .source import Source

_STATUS_LINE = re.compile(rb"^HTTP/[\d.]+ (\d{3})[^\n]*\n?", re.MULTILINE)
_END_OF_HEAD = re.compile(rb"\n\n")
_EXCHANGE_COST = 500  # About how many bytes of memory an exchange takes, besides its body.


def has_head(opening: bytes) -> bool:
    return bool(_STATUS_LINE.match(opening.lstrip()))


def read(source: Source) -> list[Exchange]:
    if not has_head(source.head):
        return [Exchange(reads=[(0.0, block) for block in source.kept_blocks()])]
    content = _with_line_feeds(source)
    exchanges: list[Exchange] = []
    status = _STATUS_LINE.search(content)
    while status:
        source.budget.keep(_EXCHANGE_COST)
        following = _STATUS_LINE.search(content, status.end())
        end = following.start() if following else len(content)
        blank = _END_OF_HEAD.search(content, status.end() - 1, end)
        head = content[status.end() : blank.start() if blank else end].decode("latin-1")
        body = bytes(memoryview(content)[blank.end() : end]) if blank else b""
        # `100 Continue`, a proxy's greeting and redirects come first, and have no body.
        if (body and not body.isspace()) or not following:
            fields = (field.partition(":") for field in head.split("\n"))
            headers = kept_headers((name, text.strip()) for name, _, text in fields)
            code = int(status[1])
            exchanges.append(Exchange(status_code=code, headers=headers, reads=[(0.0, body)]))
        status = following
    return exchanges


def _with_line_feeds(source: Source) -> bytearray:
    content, held = bytearray(), b""
    for block in source.kept_blocks():
        block = held + block if content else (held + block).lstrip()
        whole = block.removesuffix(b"\r").removesuffix(b"\r")
        held = block[len(whole) :]
        # An editor that converts line endings can double the CR in curl's head.
        content += whole.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    content += b"\n" * len(held)
    return content
