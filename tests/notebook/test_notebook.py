"""Notebooks: the HTML, the timeline, and `live` on a real kernel."""

import gc
import re
import weakref
from html import unescape
from html.parser import HTMLParser
from pathlib import Path

import pytest
from IPython.display import HTML

from rxaisdk import ChatController, ChatSnapshot, TextUIPart, UIMessage, read_message
from rxaisdk.notebook import ChatWidget, show
from rxaisdk.recording import Recording

from ..support.streams import (
    EVERY_CHUNK,
    FINISH,
    Wire,
    call,
    collect,
    data,
    delta,
    output,
    reply,
    sse,
    text,
)

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
EVIL = '"><script>alert(1)</script><img src=x onerror=alert(1)>\ud83d'


def html_of(*chunks, **options):
    return show(read_message(sse(*chunks, FINISH)), **options)._repr_html_()


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def test_every_kind_of_part_is_shown():
    html = show(read_message(EVERY_CHUNK))._repr_html_()
    for shown in (
        "<summary>Reasoning",
        "Hi 😀",
        "Paper",
        "a.png",
        "Shorter",
        "data-job",
        ">done<",
        ">failed<",
        ">denied<",
    ):
        assert shown in html
    assert "<strong>b</strong>" in html_of(*text("a **b**"))


def test_model_text_stays_text_and_nothing_is_fetched():
    markdown = (
        f"{EVIL}\n\n[a](javascript:alert(1)) [b](/api/kernels) [c](//host)"
        " ![d](https://example.com/d.png) ![e](data:image/png;base64,AA)"
        f" [f](https://example.com/f)\n\n```{EVIL}\n```"
    )
    html = html_of(
        *text(markdown),
        *text(EVIL, kind="reasoning"),
        call(EVIL, EVIL, EVIL, title=EVIL),
        output(EVIL, EVIL),
        data(EVIL, EVIL),
        {"type": "source-url", "sourceId": "s", "url": "javascript:alert(1)", "title": EVIL},
        {"type": "file", "url": "https://example.com/g.png", "mediaType": "image/png"},
        {"type": "file", "url": "data:image/svg+xml;base64,AA", "mediaType": "image/svg+xml"},
        {
            "type": "file",
            "url": "data:image/png;base64,AA",
            "mediaType": "image/png",
            "filename": EVIL,
        },
    )
    found = tags(html.encode().decode())
    assert "script" not in dict(found)
    assert not any(name.startswith("on") for _, attributes in found for name in attributes)
    assert [a["src"] for _, a in found if "src" in a] == ["data:image/png;base64,AA"]
    assert [a["href"].removeprefix("https://example.com/") for _, a in found if "href" in a] == [
        "d.png",
        "f",
        "g.png",
    ]


def test_a_renderer_replaces_a_card_and_only_html_objects_are_trusted():
    renderers = {
        "a": lambda call: f"**{call.input}**",
        "b": lambda call: HTML("<video></video>"),
        "c": lambda call: 1 / 0,
    }
    html = html_of(call("a", "a", "x<audio>x"), call("b", "b"), call("c", "c"), renderers=renderers)
    assert "<strong>x&lt;audio&gt;x</strong>" in html
    assert [tag for tag, _ in tags(html) if tag in ("audio", "video", "details")] == [
        "video",
        "details",
    ]


def test_what_a_person_typed_shows_as_typed_and_each_message_names_its_speaker():
    typed = UIMessage("u", "user", [TextUIPart("2*3*4\n  # <b>")])
    html = show(ChatSnapshot([typed, read_message(sse(*reply("*a*")))]))._repr_html_()
    assert "2*3*4<br>  # &lt;b&gt;" in html
    assert re.findall("<b>(.*?)</b>|<em>(a)", html) == [("User", ""), ("Assistant", ""), ("", "a")]


def test_a_large_output_is_indented_and_a_huge_one_says_where_the_rest_is():
    rows = [{"n": n} for n in range(3000)]
    assert '\n    "n": 2999\n' in unescape(
        re.sub("</?span>", "", html_of(call(), output("c", rows)))
    )
    huge = html_of(call(), output("c", rows * 20))
    assert "messages[0].parts[0]" in huge
    assert len(huge) < 300_000


async def test_a_reply_that_was_cut_short_never_looks_complete():
    wire = Wire()
    async with ChatController(wire) as chat:
        chat.turn("One").subscribe()
        await wire.write(call(), output(preliminary=True), delta("Half"))
        assert ">running<" in show(chat.snapshot)._repr_html_()
        chat.stop()
        assert re.search(">stopped<.*Half.*Stopped", show(chat.snapshot)._repr_html_(), re.DOTALL)
        chat.turn("Two").subscribe()
        await wire.write(*reply("Whole"), end=True)
        html = show(chat.snapshot)._repr_html_()
        assert re.findall("Half|Unfinished|Whole", html) == ["Half", "Unfinished", "Whole"]


def test_a_reply_that_finished_with_a_part_left_open_is_not_marked():
    finish = FINISH | {"finishReason": "stop"}
    (*_, snapshot) = collect(Recording.from_bytes(sse(delta("Whole"), finish)).snapshots())
    assert re.findall("Whole|Unfinished", show(snapshot)._repr_html_()) == ["Whole"]


async def test_a_closed_widget_lets_go_of_its_chat():
    async with ChatController(Wire()) as chat:
        widget = ChatWidget(chat)
        widget.close()
        held, widget = weakref.ref(widget), None
        gc.collect()
        assert held() is None


@pytest.mark.process
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_committed_with_its_outputs(path):
    import nbformat
    from nbclient import NotebookClient

    def kinds(notebook):
        return [
            {out.get("name", out.output_type) for out in cell.get("outputs", [])}
            for cell in notebook.cells
        ]

    committed = nbformat.read(path, 4)
    assert kinds(NotebookClient(nbformat.read(path, 4), timeout=60).execute()) == kinds(committed)
    assert not {"stderr", "error"} & set().union(*kinds(committed))


SET_UP = """
from rxaisdk import ChatController
from rxaisdk.notebook import live
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport

server = demo_server()
chat = ChatController(HttpChatTransport(await server.__aenter__()))
"""


@pytest.mark.process
def test_live_updates_in_place_and_an_interrupted_cell_leaves_the_chat_usable():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    try:

        def execute(code, on_update=lambda: None):
            messages = []

            def note(message):
                messages.append((message["msg_type"], message["content"]))
                if message["msg_type"] == "update_display_data":
                    on_update(message["content"]["data"]["text/html"])

            client.execute_interactive(code, output_hook=note, timeout=60, stop_on_error=False)
            return messages

        once = iter([manager.interrupt_kernel])
        execute(SET_UP)
        execute(
            "live(chat)\nawait chat.send_text('One')",
            lambda html: "train" in html and next(once, list)(),
        )
        assert ("stream", {"name": "stdout", "text": "True\n"}) in execute(
            "print(chat.snapshot.last_turn_aborted)"
        )
        messages = execute("live(chat)\nawait chat.send_text('Two')", len)
        shown = [(kind, content) for kind, content in messages if kind.endswith("display_data")]
        assert [kind for kind, _ in shown].count("display_data") == 1
        assert len({content["transient"]["display_id"] for _, content in shown}) == 1
        assert 5 < len(shown) < 80
        assert "needs approval" in shown[-1][1]["data"]["text/html"]
        # The cell's value is not shown a second time, but it is in any other cell.
        assert "text/html" not in dict(messages)["execute_result"]["data"]
        assert "text/html" in dict(execute("chat.snapshot"))["execute_result"]["data"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
