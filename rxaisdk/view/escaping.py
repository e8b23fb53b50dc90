"""Text, code and links in Markdown, spelled so that every renderer reads them alike.

Each renderer has syntax of its own, such as Streamlit's `$` and `:red[...]`. A backslash escapes
only a few characters in all of them, so the others become numeric entities. Those are kept rare,
because Qt drops the bold or the link from what follows one.
"""

import re
from urllib.parse import quote

from .._util.text import printable

LIVE_URL = re.compile(r"https?://", re.IGNORECASE)

_SYNTAX = re.compile(
    r"(?P<backslashed>[*_#{]|^[-+>]|!$|(?<=www)\.)"
    r"|[\\`~\[\]$|@]|<(?! )|&(?=[\w#])|%(?=%)|:(?=\w)|^[=:]|(?<!http:)(?<!https:)/(?=/)"
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?!\d)")
_URL = r"""https?://(?:[^\s<>"`()]|\([^\s<>"`()]*\))+(?<![.,;:!?'*\]/])/?"""
_WORD = re.compile(_URL + r"|[\w:][\w:+/.@-]{0,200}(?<=[\w:-])|\s+|.", re.IGNORECASE)
# Streamlit looks for emoji codes, icons, email addresses and arrows after it has read the entities.
# Only code is exempt.
_REWRITTEN = re.compile(r":(?!\d\d:)[\w+/-]+:|[\w.+-]@[\w-]+\.\w")
_ARROW = re.compile(r"(?<!\S)(<->|->|<-|--|>=|<=|~=)(?!\S)")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_INDENT = re.compile(r"^ +|(?<= ) +")
_JOINER = "\u2060"
_ACTIVE_IN_CODE = re.compile(r"<[A-Za-z/!?]|!\[|\]\((?!https?://)|\]:")


def escaped(text: str) -> str:
    """`text` on one line, with no character that is syntax."""
    text = _SYNTAX.sub(_escape, _LINE_BREAK.sub(" ", printable(text)))
    return _LIST_NUMBER.sub(r"\1\\\2", text)


def _escape(found: re.Match[str]) -> str:
    return "\\" + found[0] if found["backslashed"] else f"&#{ord(found[0])};"


def inline_text(text: str, *, has_links: bool = True) -> str:
    """`text` on one line, to show as it is. With `has_links`, its http(s) addresses are links."""
    if not ("://" in text or _REWRITTEN.search(text)):
        return escaped(text)
    pieces, plain = list[str](), list[str]()
    for word in _WORD.findall(text):
        if has_links and LIVE_URL.match(word):
            special = f"[{escaped(word)}]({destination(word)})"
        elif _REWRITTEN.search(word):
            special = code_span(word)
        else:
            plain.append(word)
            continue
        pieces += escaped("".join(plain)), special
        plain.clear()
    return joined([*pieces, escaped("".join(plain))])


def typed_lines(text: str) -> str:
    """`text` as a person typed it, with its line breaks and indentation."""
    lines = []
    for line in _LINE_BREAK.split(printable(text).expandtabs(4)):
        line = _INDENT.sub(lambda found: "\xa0" * len(found[0]), line.rstrip())
        pieces = enumerate(_ARROW.split(line))
        shown = joined([code_span(piece) if n % 2 else inline_text(piece) for n, piece in pieces])
        lines.append(shown.replace("\xa0", "&#160;"))
    return "  \n".join(lines).replace("  \n  \n", "\n\n").strip()


def joined(pieces: list[str]) -> str:
    """`pieces` in a row. Two code spans must not touch, or their backticks would merge."""
    row: list[str] = []
    for piece in filter(None, pieces):
        row.append(" " + piece if row and row[-1][-1] == piece[0] == "`" else piece)
    return "".join(row)


def code_span(text: str, *, delimiters: str = "") -> str:
    """`text` as inline code, or as plain text where renderers would disagree on its end.

    `delimiters` are the characters that end what the code stands in: a cell, or a link's label.
    """
    code = _LINE_BREAK.sub(" ", printable(text)).strip()
    if not code or code.endswith("\\") or any(sign in code for sign in "`" + delimiters):
        return escaped(text)
    return f"`{code}`"


def code_block(text: str, language: str = "") -> str:
    """`text` in a fence, which must start at the margin."""
    fence = "```"
    if fence in text:
        fence = max(re.findall("`+", text), key=len) + "`"
    # Hosts draw diagrams and formulas, and a diagram can load an image.
    if not re.fullmatch(r"(?!mermaid|math)[a-z0-9_+-]+", language := language.lower()):
        language = ""
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


def destination(url: str) -> str:
    return quote(printable(url), safe="%/:?#@&=+,;")


def markdown_link(url: str, label: str) -> str:
    """A link if `url` is http(s), and otherwise `label` with the address as text."""
    if LIVE_URL.match(url):
        return f"[{inline_text(label, has_links=False)}]({destination(url)})"
    return inline_text(with_address(label, url), has_links=False)


def with_address(label: str, url: str) -> str:
    """The text that stands for a link that is not live. A data URL is too long to tell anything."""
    return label if url in ("", label) or url.startswith("data:") else f"{label} ({url})"


def without_formulas(markdown: str) -> str:
    """Keep `$$` in code from pairing up, if the code has anything that could then act.

    Gradio cuts out what lies between two `$$` before it parses, even in code. That can remove a
    fence and so turn code into markup. Code has no escapes, so an invisible character parts them.
    """
    if markdown.count("$$") > 1 and _ACTIVE_IN_CODE.search(markdown):
        return re.sub(r"\$(?=\$)", "$" + _JOINER, markdown)
    return markdown
