"""Markdown as HTML. Text stays text, only http(s) links are live, and nothing is fetched."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

from markdown_it.token import Token

from .escaping import LIVE_URL, with_address
from .growing import CODE, Cut, block_tokens, new_parser, pieces
from .tree import Element, Node, grouped, serialize

_MARKUP = re.compile(r"[\n\\`*_~\[<&]")
_MAY_OPEN = re.compile(r"[`*_~\[<|]")
# A browser lays out a whole table or paragraph for each addition, so a very long one starts anew.
_MOST_ROWS, _MOST_SPANS = 500, 16


def link(url: str, label: str) -> str:
    if not LIVE_URL.match(url):
        return escape(with_address(label, url))
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">{escape(label)}</a>'


def _image_as_link(self: Any, tokens: Any, index: int, *_: Any) -> str:
    url = tokens[index].attrs["src"]
    return link(url, f"image: {tokens[index].content}".strip(": "))


def _open_link(self: Any, tokens: Any, index: int, *_: Any) -> str:
    url = tokens[index].attrs["href"]
    return link(url, "").removesuffix("</a>") if LIVE_URL.match(url) else ""


def _close_link(self: Any, tokens: Any, index: int, *_: Any) -> str:
    """A link that is not live is plain text, followed by its address."""
    level = tokens[index].level
    openings = (tokens[n] for n in range(index, -1, -1) if tokens[n].type == "link_open")
    opening = next(token for token in openings if token.level == level)
    url = opening.attrs["href"]
    if LIVE_URL.match(url):
        return "</a>"
    return "" if opening.markup == "autolink" else escape(with_address("", url))


_parser = new_parser()
_parser.add_render_rule("image", _image_as_link)
_parser.add_render_rule("link_open", _open_link)
_parser.add_render_rule("link_close", _close_link)


class _OpenElement(NamedTuple):
    """An element that is not closed yet. Later pieces add to the same list of children."""

    tag: str
    attributes: Mapping[str, str]
    children: list[Node]


class _Settled(NamedTuple):
    cut: Cut
    stack: tuple[tuple[_OpenElement, int], ...]
    """The elements that are open at the cut, each with its number of children there."""


class MarkdownRenderer:
    """Renders one text as it grows or shrinks. It parses only what follows the nearest cut."""

    def __init__(self) -> None:
        self._whole: tuple[str, Element] | None = None
        self._divides_paragraphs = True
        self._start_over()

    def _start_over(self) -> None:
        self._known, self._may_differ = "", False
        self._settled = [_Settled(Cut(), ((_OpenElement("div", {}, []), 0),))]

    def render(self, text: str, *, is_final: bool = True) -> Element:
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not text.startswith(self._known[: len(text)]):
            self._start_over()
        self._settle(text)
        index = bisect_right(self._settled, len(text), key=lambda settled: settled.cut.seen) - 1
        # Parse a final text whole if cutting may have changed it: a link's definition or the end of
        # an emphasis can lie beyond a cut.
        if is_final and index and (self._may_differ or "]:" in text):
            if not (self._whole and self._whole[0] == text):
                self._whole = text, _finish(text, self._settled[0]) or Element("div", {}, ())
            return self._whole[1]
        if rendered := _finish(text, self._settled[index]):
            return rendered
        self._divides_paragraphs = False
        self._start_over()
        return self.render(text, is_final=is_final)

    def _settle(self, text: str) -> None:
        cut, frames = self._settled[-1]
        if len(text) <= cut.seen:
            return
        stack = [element for element, _ in frames]
        for tokens, end in pieces(text, cut, in_paragraphs=self._divides_paragraphs):
            _build(stack, tokens, {}, cut.inside in CODE, end.inside in CODE)
            if end.inside == "inline" and _leaves_markup_open(tokens[-1].content):
                self._may_differ = True
            self._settled.append(_Settled(end, tuple((e, len(e.children)) for e in stack)))
            cut = end
        self._known = text[: cut.seen]


def _leaves_markup_open(source: str) -> bool:
    spans = _parser.parseInline(source)[0].children or ()
    return "|" in source or any(s.type == "text" and _MAY_OPEN.search(s.content) for s in spans)


def _finish(text: str, settled: _Settled) -> Element | None:
    cut, env = settled.cut, dict[str, Any]()
    tokens = block_tokens(cut.source(text), env)
    if not cut.fits(tokens):
        return None
    stack = [open._replace(children=open.children[:count]) for open, count in settled.stack]
    _build(stack, tokens[cut.skip :], env, cut.inside in CODE, False)
    return Element("div", {}, grouped(stack[0].children))


def _build(
    stack: list[_OpenElement],
    tokens: list[Token],
    env: dict[str, Any],
    in_code: bool,
    stays_in_code: bool,
) -> None:
    inherited = len(stack)

    def close() -> None:
        nonlocal inherited
        tag, attributes, children = stack.pop()
        element = Element(tag, attributes, tuple(children))
        # Only an element that spans a cut is long enough to be patched child by child.
        stack[-1].children.append(element if len(stack) < inherited else serialize(element))
        inherited = min(inherited, len(stack))

    for token in tokens:
        if token.type == "tr_open" and len(stack[-1].children) == _MOST_ROWS:
            head = stack[-2].children[0]
            close()
            close()
            stack += _OpenElement("table", {}, [head]), _OpenElement("tbody", {}, [])
        elif token.type == "inline" and len(stack[-1].children) == _MOST_SPANS:
            tag = stack[-1].tag
            close()
            stack.append(_OpenElement(tag, {}, []))
        parent = stack[-1]
        if token.nesting > 0:
            # Whether a list is loose is known only at its end, so all lists look alike.
            tag = "div" if token.tag == "p" and parent.tag == "li" else token.tag
            stack.append(_OpenElement(tag, {name: str(v) for name, v in token.attrs.items()}, []))
        elif token.nesting < 0:
            close()
        elif token.type == "inline":
            source = token.content
            html = _parser.renderInline(source, env) if _MARKUP.search(source) else escape(source)
            parent.children.append(html if parent.tag in ("td", "th") else f"<span>{html}</span>")
        elif token.type in CODE:
            if not (in_code and token is tokens[0]):
                stack.append(_OpenElement("pre", {}, []))
            stack[-1].children.append(f"<span>{escape(token.content)}</span>")
            if not (stays_in_code and token is tokens[-1]):
                close()
        else:
            parent.children.append("<hr>")
