"""Markdown that is still growing. Text that can no longer change is settled, and parsed once.

A text is cut between blocks at any depth, or inside a long paragraph or code block. What follows
a cut is parsed behind a *lead*: the few lines, such as a table's head, that reopen the blocks
around it. A cut is made only if that gives the same tokens as the uncut text does.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token


def new_parser() -> MarkdownIt:
    """Raw HTML is off, so whatever a model writes stays text."""
    made = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    # A table asks the "blockquote" rules whether a line ends it. Before markdown-it-py 4.3 they
    # raise IndexError on an empty last line in a quote, so this rule answers for empty lines first.
    made.block.ruler.before(
        "table", "empty_line", lambda state, line, *_: state.isEmpty(line), {"alt": ["blockquote"]}
    )
    return made


parser = new_parser()
_blocks = new_parser().disable("inline")

CODE = ("fence", "code_block")
_WINDOW = 1024  # A frame may parse this many characters again.
_LOOKAHEAD = 256  # A cut inside a paragraph or a code block needs this many characters after it.
_TRIES = 6
_LEAD_LINES = {"list_item_open": 1, "fence": 1, "table_open": 2}
_NEVER_FIRST = ("inline", "tbody_open", "th_open", "td_open")
_WORD, _LETTER = re.compile(r"(?<!\S)[^\W_]"), re.compile(r"[^\W_]")


def block_tokens(source: str, env: dict[str, Any] | None = None) -> list[Token]:
    """The tokens of `source`, with their inline content left as text."""
    return _blocks.parse(source, env)


def settled_length(text: str) -> int:
    """The length of the whole blocks at the start of `text` that more text cannot change."""
    text = text.replace("\r", " ")
    end = text.rfind("\n") + 1  # A line that has only begun may yet turn into anything.
    whole_lines = text[: end + _LOOKAHEAD if len(text) > end + _LOOKAHEAD else end]
    starts = [token.map[0] for token in block_tokens(whole_lines) if token.map and not token.level]
    if len(starts) < 2:
        return 0
    return sum(len(line) + 1 for line in whole_lines.split("\n", starts[-1])[:-1])


class Cut(NamedTuple):
    """A position in a text from which it can be parsed."""

    offset: int = 0
    lead: str = ""
    skip: int = 0
    """How many tokens the lead produces."""
    inside: str | None = None
    """The type of the token that the cut divides, if it does."""
    seen: int = 0
    """The cut holds for any text that shares this many characters."""

    def source(self, text: str, end: int | None = None) -> str:
        return self.lead + text[self.offset : end]

    def fits(self, tokens: list[Token]) -> bool:
        """False once a divided paragraph has turned out to be a heading or a table's head."""
        return self.inside != "inline" or tokens[self.skip - 1].type == "paragraph_open"


class Piece(NamedTuple):
    """What lies between two cuts."""

    tokens: list[Token]
    """If `end` is inside a token, that one is the last, with its content up to there."""
    end: Cut


def pieces(text: str, cut: Cut, *, in_paragraphs: bool = True) -> Iterator[Piece]:
    """Cut `text` from `cut` on, until little is left. Its lines must end in LF."""
    size = _WINDOW
    while size // 2 < len(text) - cut.offset > _WINDOW:
        window = _Window(text, cut, min(cut.offset + size, len(text)))
        if not cut.fits(window.tokens):
            return
        if piece := window.cut_between() or window.cut_inside(in_paragraphs):
            yield piece
            cut, size = piece.end, _WINDOW
        else:
            size *= 2


class _Window:
    """The text from `cut` up to `end`, parsed, in which the next cut is looked for."""

    def __init__(self, text: str, cut: Cut, end: int) -> None:
        self._cut, self._seen = cut, max(end, cut.seen)
        self._source = cut.source(text, end)
        self._lines = self._source.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self.tokens = block_tokens(self._source)

    def cut_between(self) -> Piece | None:
        tokens, first = self.tokens, self._cut.skip
        candidates = (
            (index, token.map[0])
            for index in range(len(tokens) - 1, first, -1)
            if (token := tokens[index]).map
            and token.type not in _NEVER_FIRST
            and tokens[index - 1].nesting < 1
            # What a line starts can depend on the next, so both must be whole.
            and token.map[0] + 2 < len(self._lines)
        )
        for index, line in islice(candidates, _TRIES):
            lead = self._lead(index, line)
            if cut := self._checked_cut(self._starts[line], lead, tokens[index:]):
                return Piece(tokens[first:index], cut)
        return None

    def cut_inside(self, in_paragraphs: bool) -> Piece | None:
        tokens, first = self.tokens, self._cut.skip
        for index, token in enumerate(tokens[first:], first):
            is_prose = in_paragraphs and tokens[index - 1].type == "paragraph_open"
            if len(text := token.content) > 1.5 * _WINDOW and (is_prose or token.type in CODE):
                for start in range(len(text) - _LOOKAHEAD, 0, -128)[:_TRIES]:
                    found = _WORD.search(text, start, start + 64)
                    found = found or _LETTER.search(text, start, start + 64)
                    if found and (piece := self._divide(index, found.start())):
                        return piece
        return None

    def _divide(self, index: int, at: int) -> Piece | None:
        token = self.tokens[index]
        assert token.map
        head, tail = token.content[:at], token.content[at:]
        contents, row = token.content.split("\n"), head.count("\n")
        top = token.map[0] + (token.type == "fence")

        def margin(row: int) -> str:
            """What the blocks around the token put before one of its lines."""
            return self._lines[top + row].rpartition(contents[row])[0]

        position = self._starts[top + row] + len(margin(row)) + len(head.rpartition("\n")[2])
        if token.type in CODE:
            lead = self._lead(index + 1, top + row) + margin(row)
        else:
            lead, inline = self._lead(index, top) + margin(0), parser.renderInline
            if inline(head) + inline(tail) != inline(token.content):
                return None
        expected = [token.copy(content=tail), *self.tokens[index + 1 :]]
        if cut := self._checked_cut(position, lead, expected):
            before = [*self.tokens[self._cut.skip : index], token.copy(content=head)]
            return Piece(before, cut._replace(inside=token.type))
        return None

    def _lead(self, index: int, line: int) -> str:
        """The lines before `line` that open the blocks around the token at `index`."""
        kept, around = {line}, dict[int, Token]()
        for token in self.tokens[:index]:
            around[token.level] = token
        for token in around.values():
            if token.map and token.map[0] <= line < token.map[1]:
                kept.update(range(token.map[0], token.map[0] + _LEAD_LINES.get(token.type, 0)))
        if self.tokens[index - 1].type != "fence":
            kept |= {n - 1 for n in kept if n and not self._lines[n - 1].strip("> \t")}
        return "".join(self._lines[n] + "\n" for n in sorted(kept) if n < line)

    def _checked_cut(self, position: int, lead: str, expected: list[Token]) -> Cut | None:
        """The cut at `position`, if what follows it still parses as `expected`."""
        moved = position - len(self._cut.lead)
        tokens = block_tokens(lead + self._source[position:])
        skip = len(tokens) - len(expected)
        if moved > 0 and skip >= 0 and _outline(tokens[skip:]) == _outline(expected):
            return Cut(self._cut.offset + moved, lead, skip, None, self._seen)
        return None


def _outline(tokens: list[Token]) -> list[tuple[str, int, str]]:
    return [(token.type, token.level, token.content) for token in tokens]


class Settling:
    """Computes `settled_length` as one text grows, and parses only what is new each time."""

    def __init__(self) -> None:
        self._cut, self._known = Cut(), ""

    def length(self, text: str) -> int:
        text = text.replace("\r", " ")
        cut = self._cut if text.startswith(self._known) else Cut()
        length = settled_length(cut.source(text)) - len(cut.lead)
        if length > 0:
            self._cut, self._known = Cut(), ""
            return cut.offset + length
        for piece in pieces(text, cut):
            cut = piece.end
        self._cut, self._known = cut, text[: cut.seen]
        return 0
