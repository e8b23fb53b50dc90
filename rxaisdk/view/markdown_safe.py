"""A model's Markdown, parsed and written again in a small dialect that is safe in any renderer."""

import copy
from typing import Any

from markdown_it.token import Token

from .._util.text import printable
from .escaping import (
    LIVE_URL,
    code_block,
    code_span,
    destination,
    inline_text,
    joined,
    markdown_link,
    with_address,
)
from .growing import CODE, Cut, block_tokens, parser, pieces

_MARKS = {"em": "*", "strong": "**", "s": "~~"}
_ALIGNMENTS = {"text-align:center": ":-:", "text-align:right": "--:"}


def _normalized(text: str) -> str:
    """`text` with no character but LF that some renderer would take for the end of a line."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\u2028", "\n").replace("\u2029", "\n")


def safe_markdown(text: str, is_quoted: bool = False) -> str:
    """The whole of `text`, rewritten."""
    writer, env = _Writer(is_quoted), dict[str, Any]()
    writer.write(block_tokens(_normalized(text), env), env)
    return writer.text()


class GrowingMarkdown:
    """Rewrites one text as it grows, and parses only what follows the last cut."""

    def __init__(self, is_quoted: bool) -> None:
        self._is_quoted = is_quoted
        self._settled = "", Cut(), _Writer(is_quoted)

    def rewrite(self, text: str) -> str:
        text = _normalized(text)
        # The state is read once and replaced whole, so that threads can share it.
        known, cut, writer = self._settled
        if not text.startswith(known):
            cut, writer = Cut(), _Writer(self._is_quoted)
        writer = writer.copy()
        for tokens, cut in pieces(text, cut):  # noqa: B020
            writer.write(tokens, {}, is_divided=bool(cut.inside))
        self._settled = text[: cut.seen], cut, writer.copy()
        tokens = block_tokens(cut.source(text))
        if not cut.fits(tokens):
            return safe_markdown(text, self._is_quoted)
        writer.write(tokens[cut.skip :], {})
        return writer.text()


class _Writer:
    """Writes block tokens as Markdown. They may come in several runs."""

    def __init__(self, is_quoted: bool = False) -> None:
        self._out: list[str] = []
        self._margins = ["> "] if is_quoted else []
        """What each open quote and list item puts before a line."""
        self._markers: dict[int, str] = {}
        """By depth, the markers of the items that have no line yet."""
        self._gap = ""
        """What is to follow the last line: a line break, or a blank line too."""
        self._lists: list[int | None] = []
        """The next number of each open list. A list of bullets has None."""
        self._alignments: list[str] = []
        self._leaf = ""
        """The tag of the last paragraph, heading, table or cell that was opened."""
        self._code: tuple[str, str] | None = None
        """The language and the start of a code block that a cut has divided."""

    def copy(self) -> "_Writer":
        self._out = [self.text()]
        clone = _Writer()
        vars(clone).update({name: copy.copy(item) for name, item in vars(self).items()})
        return clone

    def text(self) -> str:
        return "".join(self._out)

    def write(self, tokens: list[Token], env: dict[str, Any], *, is_divided: bool = False) -> None:
        """Add `tokens`. With `is_divided`, the next run continues the last of them."""
        for token in tokens:
            if token.type == "inline":
                self._add_inline(token.content, env)
            elif token.type in CODE:
                language, start = self._code or ((token.info.split() or [""])[0], "")
                self._code = language, start + printable(token.content)
                if not (is_divided and token is tokens[-1]):
                    self._leave_containers()
                    self._start_line(code_block(self._code[1], language))
                    self._code = None
            else:
                self._add_structure(token)

    def _add_structure(self, token: Token) -> None:
        match token.type:
            case "paragraph_open" | "heading_open":
                self._leaf = token.tag
                self._start_line("" if token.tag == "p" else "#" * int(token.tag[1]) + " ")
            case "hr":
                self._start_line("***")
            case "blockquote_open":
                self._end_block()
                self._margins.append("> ")
            case "bullet_list_open" | "ordered_list_open":
                self._lists.append(int(token.attrs.get("start", 1)) if token.tag == "ol" else None)
                if self._gap and any(margin.isspace() for margin in self._margins[-1:]):
                    self._gap = "\n" if self._lists[-1] in (None, 1) else self._gap
            case "list_item_open":
                number = self._lists[-1]
                self._lists[-1] = None if number is None else min(number + 1, 999_999_999)
                # Older renderers nest by four columns.
                marker = ("- " if number is None else f"{number}. ").ljust(4)
                self._markers[len(self._margins)] = marker
                self._margins.append(" " * len(marker))
            case "list_item_close":
                if self._markers:
                    self._start_line("&#160;")
                self._gap = "\n" if self._margins.pop() else self._gap
            case "blockquote_close":
                self._margins.pop()
                self._gap = self._gap and "\n\n"
            case "bullet_list_close" | "ordered_list_close":
                self._lists.pop()
                self._gap = "\n\n"
            case "table_open":
                self._leave_containers()
                self._start_line("|")
                self._leaf = "table"
            case "th_open" | "td_open":
                self._leaf = token.tag
                self._out.append(" ")
                if token.tag == "th":
                    self._alignments.append(_ALIGNMENTS.get(str(token.attrs.get("style")), "---"))
            case "th_close" | "td_close":
                self._out.append(" |")
            case "thead_close":
                self._out.append(f"\n| {' | '.join(self._alignments)} |")
                self._alignments = []
            case "tr_open" if self._leaf != "table":
                self._out.append("\n|")

    def _leave_containers(self) -> None:
        """Go to the margin. Inside a list or a quote, some renderers take code for live markup."""
        if self._markers:
            self._start_line("&#160;")
        self._margins = [""] * len(self._margins)
        self._gap = self._gap and "\n\n"

    def _end_block(self) -> None:
        if self._gap == "\n\n":
            depth = min(self._markers, default=len(self._margins))
            self._out.append("\n" + "".join(self._margins[:depth]).rstrip())
            self._gap = "\n"

    def _start_line(self, text: str) -> None:
        self._end_block()
        margins = (self._markers.get(n, margin) for n, margin in enumerate(self._margins))
        self._out.append(self._gap + "".join(margins) + text)
        self._markers, self._gap = {}, "\n\n"

    def _add_inline(self, source: str, env: dict[str, Any]) -> None:
        line_break = "\n" + "".join(self._margins) if self._leaf == "p" else " "
        row, href = list[str](), None
        for token in parser.parseInline(source, env)[0].children or ():
            match token.type:
                case "text":
                    row.append(inline_text(token.content, has_links=href is None))
                case "code_inline":
                    delimiters = "|" * (self._leaf in ("th", "td")) + "[]" * (href is not None)
                    row.append(code_span(token.content, delimiters=delimiters))
                case "softbreak" | "hardbreak":
                    row.append("  " * (token.type == "hardbreak") + line_break)
                case "image":
                    url = str(token.attrs["src"])
                    label = f"image: {token.content}".strip(": ")
                    row.append(markdown_link("" if href else url, label))
                case "link_open" if href is None:
                    href = str(token.attrs["href"])
                    row.append("[" if LIVE_URL.match(href) else "")
                case "link_close" if href is not None:
                    is_live, is_shown = LIVE_URL.match(href), token.markup == "autolink"
                    suffix = "" if is_shown else with_address("", href)
                    address = inline_text(suffix, has_links=False)
                    row.append(f"]({destination(href)})" if is_live else address)
                    href = None
                case _:
                    row.append(_MARKS.get(token.tag, ""))
        self._out[-1] = joined([self._out[-1], *row])
