"""`to_markdown` in the parsers that hosts use, and `to_html`."""

import random
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from rxaisdk import ChatSnapshot, ReasoningUIPart, TextUIPart, UIMessage, read_message, view

from ..support.markdown import LONG_BLOCKS, long_block
from ..support.streams import EVERY_CHUNK, FINISH, ask, call, data, output, sse

SCRAPS = [
    *(
        "\n",
        "\n",
        "\n\n",
        "\r",
        "\u2028",
        "\x0c",
        " ",
        "    ",
        "\t",
        "# ",
        "- ",
        "1. ",
        "> ",
        "---",
    ),
    *("`", "``", "```", "```\n", "~~~\n", "\\", "*", "**", "_", "!", "[", "]", "(", ")", "|", "$$"),
    *("| a | b |\n|---|---|\n", "<img src=//h/i>", "<form>", "<!--", "![i](http://h/i)", "![r]"),
    *("[r]: http://h/r\n", "[j](javascript:x)", "](http://h/l)", "<mailto:a@b.c>", "a@b.cd", ":x:"),
    *("http://h/a_b", "&lt;b&gt;", "&#10;", "word", "`<b>`", "`![i](http://h/i)`"),
]
TAGS = re.compile(
    r"[psa]|h[1-6r]|[uo]l|li|blockquote|pre|code|em|strong|br|div|span|" r"t(able|head|body|[rhd])"
)


def as_nicegui(markdown):
    import markdown2

    return markdown2.markdown(markdown, extras=["fenced-code-blocks", "tables"])


as_textual = MarkdownIt("gfm-like").render
HOSTS = pytest.mark.parametrize("host", [as_nicegui, as_textual])


def parsed(html):
    """The tags of `html`, with their attributes, and its text."""
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(html)
    return tags, "".join(texts)


def assert_inert(html):
    for tag, attributes in parsed(html)[0]:
        assert TAGS.fullmatch(tag)
        assert re.match("https?://", attributes.get("href", "http://"))


def said(text, role="assistant", state=None):
    message = UIMessage("m", role, [TextUIPart(text, state)])
    return view.items(ChatSnapshot([message], "streaming" if state else "ready"))[0]


def check_mixture(seed, host):
    draw = random.Random(seed)
    text = "".join(draw.choices(SCRAPS, k=draw.randrange(1, 25)))
    source = {"type": "source-url", "sourceId": "s", "url": "http://h/" + text, "title": text}
    card = [call("c", text, text), ask(reason=text), data(text, text), source, FINISH]
    for value in said(text), said(text, "user"), read_message(sse(*card)):
        assert_inert(host(view.to_markdown(value)))


@HOSTS
def test_no_mixture_of_syntax_becomes_html_an_image_or_another_link(host):
    for seed in range(25):
        check_mixture(seed, host)


@HOSTS
@pytest.mark.parametrize(
    "typed",
    [
        "2*3*4 and a_b_c, List<String> &amp; `x` \\* ~~y~~",
        "# no\n- no\n1. no\n===\n\n    if x:\n        y",
        "$5 or $6 :red[x] :smile: -- ![i](http://h/i) a@b.cd",
    ],
)
def test_a_users_text_shows_as_typed(host, typed):
    tags, shown = parsed(host(view.to_markdown(said(typed, "user"))))
    assert shown.split() == typed.split()
    assert {tag for tag, _ in tags} <= {"p", "br", "code", "a"}


@HOSTS
def test_a_models_markdown_keeps_its_structure(host):
    text = (
        "## Plan\n\n**List<String>** and `a<b>` ![chart](http://h/c) [here](/api)\n\n"
        "3. One\n   - *inner*\n4. Run:\n   ```sh\n   echo $$ <x\n   ```\n\n> Said\n\n"
        "| a | b |\n|---|--:|\n| 1 | 2 |"
    )
    tags, shown = parsed(host(view.to_markdown(said(text))))
    assert " ".join(shown.split()) == (
        "Plan List<String> and a<b> image: chart here (/api) One inner Run: echo $$ <x Said a b 1 2"
    )
    assert " ".join(tag for tag, _ in tags if tag not in ("p", "div", "span", "code")) == (
        "h2 strong a ol li ul li em li pre blockquote table thead tr th th tbody tr td td"
    )
    assert ("ol", {"start": "3"}) in tags


@HOSTS
def test_a_bare_address_is_a_link_to_just_that_address(host):
    tags, _ = parsed(host(view.to_markdown(said("(See https://h/a_(b)?c=1&d, or http://h/.)"))))
    assert [attributes["href"] for tag, attributes in tags if tag == "a"] == [
        "https://h/a_%28b%29?c=1&d",
        "http://h/",
    ]


def test_reasoning_is_set_apart_from_the_reply():
    message = UIMessage("m", "assistant", [ReasoningUIPart("Hm\n\n- so"), TextUIPart("Yes")])
    assert view.to_markdown(message) == "*Reasoning*\n\n> Hm\n>\n> -   so\n\nYes"


def test_the_syntax_of_streamlit_and_gradio_is_disarmed():
    markdown = view.to_markdown(said("$5 $6 :red[x] :smile: at 12:30:45\n```mermaid\nA\n```"))
    assert markdown == (
        "&#36;5 &#36;6 &#58;red&#91;x&#93; `:smile:` at 12&#58;30&#58;45\n\n```\nA\n```"
    )
    assert "$$" not in view.to_markdown(said("`$$`\n```\n$$\n![i](http://h/i)\n```"))
    assert "AS $$ SELECT 1 < 2 $$" in view.to_markdown(said("```\nAS $$ SELECT 1 < 2 $$\n```"))


@pytest.mark.parametrize("name", LONG_BLOCKS)
def test_a_growing_text_is_written_as_a_whole_one_is(name):
    text = long_block(name, 2400)
    for end in 1200, 2100, len(text), 1500:
        whole = view.to_markdown(said(text[:end]))
        assert view.to_markdown(growing(text[:end])) == whole


def growing(text):
    item = said(text)
    return view.PartView(item.key, item.message, item.part, view.PartStatus.STREAMING, "streaming")


@pytest.mark.parametrize("render", [view.to_markdown, view.to_html])
def test_a_card_has_the_reason_and_the_real_input_even_with_a_renderer(render):
    renderers = {"pay": lambda call: "<b>Custom", "other": lambda call: "Own card"}
    chunks = call("a", "pay", {"sum": 900}), ask("a", reason="Over the limit"), call("b", "other")
    html = render(read_message(sse(*chunks, output("b"), FINISH)), renderers=renderers)
    shown = parsed(as_textual(html) if render is view.to_markdown else html)[1]
    for words in "pay", "needs approval", "<b>Custom", '"sum": 900', "Over the limit", "Own card":
        assert words in shown
    assert "other" not in shown


@pytest.mark.parametrize("render", [view.to_markdown, view.to_html])
def test_every_kind_of_part_shows_and_a_cut_text_is_marked(render):
    message = read_message(EVERY_CHUNK)
    shown = "".join(map(render, view.items(ChatSnapshot([message]))))
    for words in "Reasoning", "Hi 😀", "Paper", "a.png", "Shorter", "data-job", "failed", "denied":
        assert words in shown and words in render(message)
    cut = [UIMessage("m", "assistant", [TextUIPart("Half", "streaming")])]
    stopped = ChatSnapshot(cut, last_turn_aborted=True, queued=[said("Next", "user").message])
    assert re.findall("Half|Stopped|Next", render(stopped)) == ["Half", "Stopped", "Next"]
    assert "Stopped." in render(view.items(stopped)[0])
    assert "Unfinished." in render(cut[0])


def test_a_link_that_is_not_live_is_text_with_its_address():
    html = view.to_html(said("[a](/api) <ftp://h> ![i](x.png) [b](https://h/)"))
    tags, shown = parsed(html)
    assert shown == "a (/api) ftp://h image: i (x.png) b"
    assert [attributes["href"] for tag, attributes in tags if tag == "a"] == ["https://h/"]
