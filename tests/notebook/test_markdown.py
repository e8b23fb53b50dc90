"""Growing Markdown: cutting it changes nothing that is shown, and bounds what a frame parses."""

import io
import random
import re
from html import unescape

import pytest
from markdown_it import MarkdownIt

from rxaisdk import ChatSnapshot, TextDeltaEvent, apply_event
from rxaisdk.cli.terminal.console import Terminal
from rxaisdk.cli.terminal.view import TurnView
from rxaisdk.view import growing as markdown
from rxaisdk.view.markdown_html import MarkdownRenderer
from rxaisdk.view.tree import difference, serialize

from ..support.markdown import LONG_BLOCKS, long_block

SCRAPS = [
    *("\n", "\n\n", "\r\n", "# T\n", "===\n", "---\n", "- ", "  - ", "2. ", "> ", "    ", "\t"),
    *("```\n", "~~~\n", "| a | b |\n", "|---|---|\n", "**", "*", "`", "[x]", "&amp;", "text "),
    *("[x]: https://example.com\n", "more words\n", "\\", "  \n"),
]


def mixture(seed):
    draw = random.Random(seed)
    return "".join(
        long_block(draw.choice(list(LONG_BLOCKS)), draw.choice([60, 900, 2600]))
        if draw.random() < 0.12
        else draw.choice(SCRAPS)
        for _ in range(50)
    )


def outline(html):
    """Tags and words, without what differs by design: wrappers, table breaks, attributes."""
    html = re.sub(r"</?span>|(?<=<pre>)<code[^>]*>|</code>(?=</pre>)|(?<=<a)[^>]*", "", html)
    html = re.sub(
        r"</tbody></table><table><thead>((?!</thead>).)*</thead><tbody>(?=<tr>)", "", html
    )
    return list(
        map(unescape, re.findall(r"<[^>]*>|[^\s<]+", re.sub(r"</?(p|div[^>]*)>", " ", html)))
    )


def uncut(text):
    html = markdown.parser.render(text).replace("<hr />", "<hr>")
    return outline(html.replace(">\n<t", "><t").replace(">\n</t", "></t"))


@pytest.mark.parametrize("name", LONG_BLOCKS)
def test_a_long_block_shows_as_it_would_uncut_going_on_and_back(name):
    text, prose = long_block(name, 6000) + "\n\nThe end", MarkdownRenderer()
    ends = range(0, len(text), 431)
    expected = {end: uncut(text[:end]) for end in [*ends, len(text)]}
    for end in [*ends, len(text), *reversed(ends)]:
        assert outline(serialize(prose.render(text[:end], is_final=False))) == expected[end]


@pytest.mark.parametrize("seed", range(40))
def test_any_text_ends_as_it_would_uncut(seed):
    text, prose = mixture(seed), MarkdownRenderer()
    for end in range(0, len(text), 311):
        prose.render(text[:end], is_final=False)
    assert outline(serialize(prose.render(text))) == uncut(text)
    assert outline(serialize(prose.render("Another" + text))) == uncut("Another" + text)


@pytest.mark.parametrize("seed", range(20))
def test_a_terminal_gets_whole_blocks_and_gets_them_all(seed):
    text, settling, printed = mixture(seed), markdown.Settling(), 0
    for end in range(0, len(text), 173):
        length = settling.length(text[printed:end])
        assert length == markdown.settled_length(text[printed:end])
        printed += length


@pytest.mark.parametrize("name", LONG_BLOCKS)
def test_a_frame_parses_and_sends_little_of_a_long_block(name, monkeypatch):
    text, prose, settling, printed = (
        long_block(name, 30_000),
        MarkdownRenderer(),
        markdown.Settling(),
        0,
    )
    shown, parsed, parse = prose.render(text[:-3000], is_final=False), [], MarkdownIt.parse
    printed = settling.length(text[:-3000])
    monkeypatch.setattr(
        MarkdownIt, "parse", lambda *arguments: parsed.append(arguments[1]) or parse(*arguments)
    )
    for end in range(len(text) - 3000, len(text), 100):
        before, shown = shown, prose.render(text[:end], is_final=False)
        printed += settling.length(text[printed:end])
        assert len(repr(difference(before, shown))) < 8000
    assert max(map(len, parsed)) < 3000


def test_a_very_long_table_or_paragraph_starts_anew_and_loses_nothing():
    table = serialize(MarkdownRenderer().render("| head |\n|---|\n" + "| row |\n" * 1200))
    assert (table.count(">head<"), table.count(">row<")) == (3, 1200)
    paragraph = serialize(MarkdownRenderer().render("word " * 20_000))
    assert (paragraph.count("<p>") > 1, paragraph.count("word")) == (True, 20_000)


def test_a_growing_table_keeps_its_head_at_the_terminal_and_is_printed_whole(monkeypatch):
    for name, value in {"TERM": "xterm", "FORCE_COLOR": "1", "LINES": "40"}.items():
        monkeypatch.setenv(name, value)
    out, start = Terminal(), ChatSnapshot(status="streaming")
    out.file = screen = io.StringIO()
    source = "| Country |\n|---|\n" + "".join(f"| row{n}. |\n" for n in range(300))
    view = TurnView(out, start)
    view.on_snapshot(apply_event(start, TextDeltaEvent("t", source)))
    frame = screen.getvalue()
    view.close()
    assert ["Country" in frame, "row299." in frame, "row200." in frame] == [True, True, False]
    assert all(f"row{n}." in screen.getvalue()[len(frame) :] for n in range(300))
