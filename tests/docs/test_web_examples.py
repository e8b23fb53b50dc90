"""The Streamlit and NiceGUI recipes, in a real browser and against a real `ai` route."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from rxaisdk import load_messages

from ..support.browser import eventually
from ..support.web_apps import RouteControl

pytestmark = pytest.mark.process

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def route_url(node):
    with node.serve("web_apps.mjs") as url:
        yield url


@pytest.fixture(scope="module", params=["streamlit", "nicegui"])
def app(request, browser, route_url, tmp_path_factory, unused_tcp_port_factory):
    name, port = request.param, unused_tcp_port_factory()
    folder = tmp_path_factory.mktemp(name)
    # NiceGUI behaves differently when it finds that pytest is running.
    environment = {key: text for key, text in os.environ.items() if "PYTEST" not in key}
    environment |= {"PYTHONPATH": str(ROOT), "CHAT_URL": route_url, "PORT": str(port)}
    command = [sys.executable, "-u", EXAMPLES / f"{name}_chat.py"]
    if name == "streamlit":
        command += [f"--server.port={port}", "--server.headless=true"]
    url, log = f"http://127.0.0.1:{port}/", folder / "server.log"
    with log.open("w") as output, browser.new_context() as context:
        options = {"cwd": folder, "env": environment, "stdout": output, "stderr": output}
        with subprocess.Popen(command, **options) as server:
            try:
                eventually(lambda: listens(port) or server.poll() is not None)
                assert server.poll() is None, log.read_text()
                query = "?chat=" if name == "streamlit" else "?chat_id="
                yield SimpleNamespace(
                    name=name, url=url, query=query, folder=folder, log=log, context=context
                )
            finally:
                server.terminate()


class Tab:
    def __init__(self, app, chat_id):
        self.app, self.page = app, app.context.new_page()
        self.visit(chat_id)

    def visit(self, chat_id):
        self.page.goto(self.app.url + (chat_id and self.app.query + chat_id))
        if self.app.name == "nicegui":
            self.page.wait_for_function("window.did_handshake")

    def send(self, text):
        entry = self.page.get_by_placeholder("Message")
        entry.fill(text)
        entry.press("Enter")
        expect(entry).to_have_value("")

    def text(self, text):
        return self.page.get_by_text(text)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).and_(
            self.page.locator(".stButton button, .q-btn")
        )

    def sees(self, *texts):
        for text in texts:
            expect(self.text(text).first).to_be_visible()

    def rests(self):
        expect(self.page.get_by_placeholder("Message")).to_be_visible()
        expect(self.button("Regenerate")).to_be_visible()


@pytest.fixture
def chat_id():
    return str(uuid4())


@pytest.fixture
def route(route_url, chat_id):
    return RouteControl(route_url, chat_id)


@pytest.fixture
def tab(app, chat_id):
    logged = len(app.log.read_text())
    yield Tab(app, chat_id)
    for page in app.context.pages:
        page.close()
    # Streamlit itself may log a traceback when a page closes, so look for one through our code.
    log = app.log.read_text()[logged:]
    assert not any(f'File "{folder}' in log for folder in (EXAMPLES, ROOT / "rxaisdk")), log


def stored(app, chat_id):
    messages = load_messages((app.folder / "chats" / f"{chat_id}.json").read_bytes())
    return [message.text for message in messages]


def copy_of(app, chat_id):
    """The id of a copy of the chat's file. It is not live, so it opens as after a restart."""
    copy, chats = str(uuid4()), app.folder / "chats"
    shutil.copy(chats / f"{chat_id}.json", chats / f"{copy}.json")
    return copy


def test_two_tabs_share_their_messages_and_book_once(app, tab, chat_id, route):
    other = Tab(app, chat_id.upper())
    tab.send("Hello")
    other.sees("Hello", "Reply 1.")
    other.send("Book one")
    for each in tab, other:
        each.sees("book_train", "needs approval", "09:40", "It charges your card.")
    # Both tabs click at the same moment, before either can have heard of the other's decision.
    moment = tab.page.evaluate("Date.now() + 700")
    for each in tab, other:
        each.button("Approve").evaluate(
            "(button, moment) => { setTimeout(() => button.click(), moment - Date.now()) }", moment
        )
    for each in tab, other:
        each.sees("Seats booked: 1.")
        expect(each.button("Approve")).to_have_count(0)
    assert (route["booked"], route["requests"]) == (["09:40"], ["Hello", "Book one", "Book one"])
    eventually(
        lambda: stored(app, chat_id) == ["Hello", "Reply 1.", "Book one", "Seats booked: 1."]
    )


def test_a_reload_in_mid_reply_loses_nothing(app, tab, chat_id, route):
    tab.send("Slow")
    tab.sees("First half.")
    tab.visit(chat_id)
    tab.sees("First half.")
    tab.send("Later")
    route.release()
    tab.sees("First half. Second half.", "Reply 2.")
    said = ["Slow", "First half. Second half.", "Later", "Reply 2."]
    eventually(lambda: stored(app, chat_id) == said)
    assert route["aborted"] == 0


def test_messages_sent_during_a_reply_show_in_the_queue_and_go_out_once(tab, route):
    tab.send("Slow")
    tab.sees("First half.")
    for text in "Unwanted", "Second", "Third":
        tab.send(text)
        tab.sees(f"Queued: {text}")
    tab.button("Remove").first.click()
    expect(tab.text("Unwanted")).to_have_count(0)
    tab.page.get_by_placeholder("Message").fill("A draft")
    tab.button("Stop").click()
    tab.sees("Stopped.", "Queued: Second", "Queued: Third")
    tab.button("Send now").first.click()
    tab.sees("Reply 2.", "Reply 3.", re.compile(r"^(Stopped|Unfinished)\.$"))
    expect(tab.text("Queued")).to_have_count(0)
    expect(tab.text("First half.")).to_have_count(1)
    expect(tab.page.get_by_placeholder("Message")).to_have_value("A draft")
    assert route["requests"] == ["Slow", "Second", "Third"]


@pytest.mark.parametrize("prompt", ["Book both", "Book in turn"])
def test_a_double_click_does_not_approve_the_next_call(tab, route, prompt):
    tab.send(prompt)
    tab.rests()
    tab.button("Approve").first.click()
    tab.sees('"departs": "17:30"', "approved" if prompt == "Book both" else "done")
    expect(tab.button("Approve")).to_have_count(1)
    # This is the worst case: the second click lands exactly on the next call's button.
    tab.rests()
    tab.button("Approve").hover()
    tab.page.mouse.down(click_count=2)
    tab.page.mouse.up(click_count=2)
    tab.button("Deny").click()
    tab.sees("Seats booked: 1.", "denied")
    assert route["booked"] == ["09:40"]


def test_a_fast_double_click_books_once_and_shows_it(tab, route):
    tab.send("Book slowly")
    tab.rests()
    tab.button("Approve").dblclick()
    route.release()
    tab.sees("Seats booked: 1.")
    assert (route["booked"], route["aborted"]) == (["09:40"], 0)


def test_text_stays_text_and_nothing_is_fetched(tab, route):
    tab.send("2*3*4 <b>is</b> :red[24]")
    tab.sees("2*3*4 <b>is</b> :red[24]", "Reply 1.")
    tab.send("Markup")
    tab.sees("Use a List<String> for $5 or $6.", '<input type="password">', "display: none")
    expect(tab.page.locator("strong", has_text=re.compile("^a$")).first).to_be_visible()
    for prompt, shown in ("Book markup", "needs approval"), ("Break", "overloaded ![x]"):
        tab.send(prompt)
        tab.sees(shown)
        expect(tab.page.locator("input[type=password], img[src*=leak]")).to_have_count(0)
    assert route["leaks"] == []


@pytest.mark.parametrize("prompt", ["Think", "Silent"])
def test_stop_works_before_any_text(tab, route, prompt):
    tab.send(prompt)
    eventually(lambda: route["held"])
    tab.button("Stop").click()
    tab.sees("Stopped.")
    expect(tab.button("Retry")).to_be_visible()
    eventually(lambda: route["aborted"])


def test_progress_of_any_shape_shows(tab, route):
    tab.send("Progress")
    for label in "text", "null", "[1]", '"total": 0', re.compile("^progress$"), '"done": "a"':
        tab.sees(label)
        route.release()
    tab.sees("Searching ![x]")
    bar = tab.page.get_by_role("progressbar")
    expect(bar).to_have_attribute("aria-valuenow", re.compile(r"^(50|0\.5)$"))
    route.release()
    tab.sees("Found it.")
    expect(bar).to_have_count(0)
    assert route["leaks"] == []


def test_an_approval_whose_request_failed_can_be_retried(app, tab, chat_id, route, route_url):
    tab.send("Book one")
    tab.rests()
    route.refuse(True)
    tab.button("Approve").click()
    tab.sees(re.compile("Failed: .*503"))
    route.refuse(False)
    copy = copy_of(app, chat_id)
    tab.button("Retry").click()
    tab.sees("Seats booked: 1.")
    tab.visit(copy)
    tab.sees("Unfinished.", "approved")
    tab.button("Retry").click()
    tab.sees("Seats booked: 1.")
    expect(tab.button("Retry")).to_have_count(0)
    assert route["booked"] == RouteControl(route_url, copy)["booked"] == ["09:40"]


def test_a_retry_and_a_regenerate_keep_versions_over_a_restart(app, tab, chat_id):
    tab.send("Break")
    tab.sees("Half of", "Failed: ")
    tab.button("Retry").click()
    tab.sees("Reply 2.")
    tab.button("Regenerate").click()
    tab.sees("Reply 3.")
    eventually(lambda: stored(app, chat_id) == ["Break", "Reply 3."])
    tab.visit(copy_of(app, chat_id))
    tab.button("Version 2").click()
    tab.sees("Reply 2.")
    expect(tab.text("Reply 3.")).to_have_count(0)


def test_a_phone_follows_the_reply_until_the_user_scrolls_up(tab, route):
    tab.page.set_viewport_size({"width": 360, "height": 700})
    tab.send("Long")
    expect(tab.text("Line 40.")).to_be_in_viewport()
    route.release()
    expect(tab.text("Line 80.")).to_be_in_viewport()
    expect(tab.button("Stop")).to_be_in_viewport(ratio=1)
    expect(tab.page.get_by_placeholder("Message")).to_be_in_viewport(ratio=1)
    assert tab.page.evaluate(SCROLLS_SIDEWAYS, tab.text("Line 80.").element_handle()) is False
    tab.page.mouse.move(180, 300)
    eventually(
        lambda: tab.page.mouse.wheel(0, -5000) or tab.text("Line 1.").bounding_box()["y"] > 0
    )
    route.release()
    tab.sees("Line 120.")
    tab.rests()
    expect(tab.text("Line 120.")).not_to_be_in_viewport()


SCROLLS_SIDEWAYS = """(box) => {
    for (; box; box = box.parentElement) if (box.scrollWidth > box.clientWidth + 1) return true;
    return false;
}"""


def test_a_mistyped_id_gets_a_message_and_a_way_on(tab):
    tab.visit("../secret")
    tab.sees("This address has no valid chat id.")
    expect(tab.page.get_by_role("link", name="Start a new chat")).to_be_visible()
    tab.visit("")
    tab.send("Hello")
    tab.sees("Reply 1.")
    tab.page.reload()
    tab.sees("Reply 1.")


def test_it_listens_on_loopback(app):
    assert app.url.rstrip("/") in eventually(lambda: re.findall(r"http://\S+", app.log.read_text()))
