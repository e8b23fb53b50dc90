"""The Gradio app in the docs, in a real browser, against a real `ai` route."""

import json
import re
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from ..support.browser import eventually, process
from ..support.gated import EXAMPLES, GatedRoute

EXAMPLE = EXAMPLES / "gradio_chat.py"
pytestmark = pytest.mark.process


class Server:
    def __init__(self, folder, route):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.route, self.running = folder, route, ExitStack()
        self.url = f"http://127.0.0.1:{self.port}/"
        (folder / EXAMPLE.name).write_bytes(EXAMPLE.read_bytes())

    def start(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CHAT_URL", self.route.url)
            patch.setenv("GRADIO_SERVER_PORT", str(self.port))
            patch.setenv("PYTHONUNBUFFERED", "1")
            self.running.enter_context(process(self.folder, EXAMPLE.stem))
        eventually(lambda: "Running on" in self.log())

    def log(self):
        return (self.folder / "server.log").read_text()


@pytest.fixture(scope="module")
def server(node, tmp_path_factory):
    with node.serve("gated.mjs") as base:
        server = Server(tmp_path_factory.mktemp("gradio"), GatedRoute(base))
        with server.running:
            server.start()
            yield server


@pytest.fixture
def route(server):
    server.route.tell("reset")
    yield server.route
    server.route.tell("release")
    # Gradio can log an exception of its own when a page closes, so look only for our files.
    assert not re.search(r"gradio_chat\.py|rxaisdk/[\w/]+\.py", log := server.log()), log


@pytest.fixture(scope="module")
def context(browser):
    with browser.new_context() as context:
        yield context


class Tab:
    def __init__(self, page):
        from playwright.sync_api import expect

        self.page, self.expect = page, expect
        self.transcript, self.entry = (
            page.locator("#transcript"),
            page.get_by_placeholder("Message"),
        )

    def say(self, text):
        self.entry.fill(text)
        self.entry.press("Enter")
        self.expect(self.entry).to_have_value("")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def shows(self, text):
        self.expect(self.transcript).to_contain_text(text)

    def has_status(self, pattern):
        self.expect(self.page.get_by_label("Status")).to_have_value(re.compile(pattern))


@pytest.fixture
def open_tab(context, server, route):
    """Opens tabs on one new chat, and checks that they ask no other server for anything."""
    id, foreign = uuid4(), []

    def refuse(call):
        foreign.append(call.request.url)
        call.abort()

    def open_tab(query=f"?chat_id={id}", width=900):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.route(re.compile(f"^(?!{re.escape(server.url)})"), refuse)
        page.goto(server.url + query)
        return Tab(page)

    yield open_tab
    for page in context.pages:
        page.close()
    assert foreign == []


def test_two_tabs_share_a_chat_and_a_double_click_decides_once(open_tab, route):
    first = open_tab("")
    first.page.wait_for_url(re.compile("chat_id="))
    first.say("book")
    second = open_tab("?" + urlsplit(first.page.url).query)
    second.shows("needs approval")
    second.shows("It costs €49.")
    first.has_status("It costs €49.*09:40")

    first.button("Approve").hover()
    first.page.mouse.down()
    first.page.mouse.up()
    first.has_status("17:30")
    first.page.mouse.down(click_count=2)
    first.page.mouse.up(click_count=2)
    second.has_status("17:30")
    second.button("Deny").click()
    first.shows("All settled.")
    first.shows("denied")
    assert route.booked == ["09:40"]

    second.say("two")
    first.shows("Echo: two")
    second.shows("All settled.")


def test_a_click_that_arrives_late_does_not_decide_on_the_next_call(open_tab, route):
    slow, quick, held = open_tab(), open_tab(), []
    quick.say("book")
    slow.has_status("09:40")
    slow.page.route(
        "**/queue/join*",
        lambda call: held.append(call) if call.request.post_data_json["data"] else call.continue_(),
    )
    slow.button("Approve").click()
    quick.button("Approve").click()
    slow.has_status("17:30")
    (late,) = held
    with slow.page.expect_response("**/queue/join*"):
        late.continue_()
    slow.page.unroute("**/queue/join*")
    slow.page.reload()
    slow.has_status("17:30")
    slow.button("Deny").click()
    quick.shows("All settled.")
    assert route.booked == ["09:40"]


def test_a_reload_in_mid_reply_keeps_the_reply_and_the_queue(open_tab, route, server):
    tab = open_tab()
    tab.say("hold")
    tab.shows("First half.")
    tab.say("next")
    tab.entry.fill("last")
    tab.page.keyboard.type("\n\n")
    tab.has_status("Queued: next\nQueued: last")
    tab.page.reload()
    tab.shows("First half.")
    tab.has_status("Queued: next\nQueued: last")
    route.tell("release")
    tab.shows("Second half.")
    tab.shows("Echo: last")
    assert route.said == ["hold", "next", "last"]
    stored = server.folder / "chats" / f"{tab.page.url.split('=')[1]}.json"
    eventually(lambda: len(json.loads(stored.read_text())["messages"]) == 6)


def test_stop_marks_the_reply_and_pauses_the_queue(open_tab, route):
    tab = open_tab()
    tab.say("long")
    tab.shows("Line 60.")
    tab.say("silent")
    tab.has_status(r'progress: \["odd"\]')
    tab.say("hold")
    tab.has_status("Queued: hold")
    tab.button("Stop").click()
    tab.has_status("Stopped.\nQueued: hold")
    tab.button("Send queued").click()
    tab.shows("First half.")
    tab.has_status("Searching 25%")
    tab.button("Stop").click()
    tab.shows(re.compile(r"First half\.\s*Stopped\."))
    route.tell("release")
    tab.button("Retry").click()
    tab.shows("Second half.")
    assert route.said == ["long", "silent", "hold", "hold"]


def test_text_stays_text_and_the_page_follows_at_phone_width(open_tab, server):
    tab, asked = open_tab(width=375), []
    tab.page.on("request", lambda request: asked.append(request.url))
    image = f"{server.url}pixel?secret"
    tab.say(f'2*3*4 List<String> ![x]({image}) <img src="{image}"> <input type="password"> $$a$$')
    tab.shows("Echo: 234 List<String> image: x")
    tab.shows("2*3*4 List<String>")
    tab.shows('<input type="password"> $$a$$')
    assert tab.transcript.locator("img, input").count() == 0
    tab.say("long")
    tab.expect(tab.transcript.get_by_text("Line 60.")).to_be_in_viewport()
    tab.say("book")
    tab.expect(tab.transcript.get_by_text("It costs €49.").nth(1)).to_be_in_viewport()
    tab.expect(tab.button("Approve")).to_be_in_viewport()
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 375
    assert image not in asked


def test_a_mistyped_id_or_a_damaged_file_is_named_and_nothing_is_lost(open_tab, server, route):
    tab = open_tab("?chat_id=../oops")
    tab.has_status("There is no chat at this address")
    tab.entry.fill("Keep this")
    tab.entry.press("Enter")
    tab.expect(tab.page.locator(".toast-body").first).to_contain_text("no chat at this address")
    tab.expect(tab.entry).to_have_value("Keep this")

    damaged = server.folder / "chats" / f"{uuid4()}.json"
    damaged.parent.mkdir(exist_ok=True)
    damaged.write_text("[{")
    tab.page.goto(f"{server.url}?chat_id={damaged.stem}")
    tab.has_status("cannot be opened.*JSON")
    assert (damaged.read_text(), route.said) == ("[{", [])


def test_decisions_whose_request_failed_are_retried_after_a_restart(open_tab, route, server):
    tab = open_tab()
    tab.say("book")
    tab.has_status("09:40")
    tab.button("Approve").click()
    tab.has_status("17:30")
    tab.page.reload()
    tab.has_status("17:30")
    route.tell("fail")
    tab.button("Approve").click()
    tab.has_status("Failed: .*Out of order")
    server.running.close()
    server.start()
    tab.has_status("Unfinished.")
    assert route.booked == []
    tab.button("Retry").click()
    tab.shows("All settled.")
    assert route.booked == ["09:40", "17:30"]
