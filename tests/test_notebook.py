"""Notebooks: the HTML, a real kernel, and the widget in a real browser."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
from IPython.display import HTML
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from playwright.sync_api import expect, sync_playwright

from rxaisdk import ChatController, read_message
from rxaisdk.notebook import ChatWidget, show, timeline
from rxaisdk.recording import Recording

from .helpers import DATA, EVERY_CHUNK, FINISH, Wire, call, data, delta, output, sse, text

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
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


async def test_the_widget_renders_streaming_markdown_as_it_would_the_whole():
    wire = Wire()
    source = "# T\n\n1. a\n\n2. b\n\n```py\nx\n\ny\n```\n\n"
    source += "| a |\n|---|\n| 1 |\n\nend\nline\n===\n\n> q\n\nlast"
    async with ChatController(wire) as chat:
        widget = ChatWidget(chat, interval=0)
        widget.input.value = "Hi"
        widget.send_button.click()
        await wire.write(*map(delta, source), data("job", {"percent": 40}, transient=True))
        _, messages, _, bars, *_ = widget.children
        streamed = messages.children[1].value
        assert bars.children[0].children[0].value == 0.4
        await wire.write(text()[-1])
        widget.stop_button.click()
        await asyncio.sleep(0)
        assert (messages.children[1].value, bars.children, chat.snapshot.last_turn_aborted) == (
            streamed,
            (),
            True,
        )
        widget.close()


def test_the_timeline_has_a_lane_for_each_part():
    (axes,) = timeline(Recording.load(DATA / "recording-v1.jsonl")).axes
    lanes = [label.get_text() for label in axes.get_yticklabels()]
    assert lanes == [
        "reasoning",
        "text",
        "search_trains",
        "data-progress",
        "source-url",
        "text",
        "book_train",
        "text",
    ]
    assert "first token" in axes.texts[0].get_text()
    assert (
        timeline(Recording.from_bytes(sse(call(name="$\\x$"))))._repr_png_().startswith(b"\x89PNG")
    )


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_committed_with_its_outputs(path):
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
from rxaisdk.notebook import ChatWidget, live
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport

server = demo_server()
chat = ChatController(HttpChatTransport(await server.__aenter__()))
"""


def test_live_updates_in_place_and_an_interrupted_cell_leaves_the_chat_usable():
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
        messages = execute("live(chat)\n_ = await chat.send_text('Two')", len)
        shown = [(kind, content) for kind, content in messages if kind.endswith("display_data")]
        assert [kind for kind, _ in shown].count("display_data") == 1
        assert len({content["transient"]["display_id"] for _, content in shown}) == 1
        assert 5 < len(shown) < 80
        assert "needs approval" in shown[-1][1]["data"]["text/html"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def lab(tmp_path):
    cell = nbformat.v4.new_code_cell(SET_UP + "ChatWidget(chat)")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "chat.ipynb")
    folders = [
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
    ]
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
    ]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    environment = os.environ | {name: str(tmp_path / f".{name}") for name in folders}
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            next(line for line in server.stderr if "Use Control-C" in line)
            while not (found := list(tmp_path.glob(".*/jpserver-*.json"))):
                server.stderr.readline()
            about = json.loads(found[0].read_text())
            yield f"{about['url']}lab/tree/chat.ipynb?token={about['token']}"
        finally:
            server.terminate()
            server.stderr.read()


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_the_widget_in_jupyterlab(lab, tmp_path):
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE) as browser,
    ):
        page = browser.new_page(viewport={"width": 1250, "height": 1100})
        page.goto(lab)
        expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible()
        page.locator(".jp-Cell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        page.get_by_placeholder("Message").fill("Book me a train to Bergen")
        page.get_by_placeholder("Message").press("Enter")
        widget = page.locator(".jp-OutputArea-output").first
        expect(widget).to_contain_text("Searching timetables")  # It is shown only mid-turn.
        expect(widget.get_by_role("button", name="Approve")).to_be_visible()
        expect(widget.get_by_role("button", name="Stop")).to_be_disabled()
        widget.screenshot(path=tmp_path / "widget.png")
        widget.get_by_role("button", name="Approve").click()
        expect(widget).to_contain_text("do not go to the station.")
        expect(widget.get_by_role("button", name="Approve")).to_have_count(0)
