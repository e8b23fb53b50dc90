"""The chat widget in a real browser, on a real kernel that is 120 ms away."""

import base64
import re
import socket

import pytest
from playwright.sync_api import expect

from ..support.browser import eventually, jupyter, process

NEW_CHAT = """
from rxaisdk import ChatController
from rxaisdk.notebook import ChatWidget
from tests.support.streams import *

wire = Wire()
chat = ChatController(wire)
ChatWidget(chat, interval=0.02, renderers={"custom": lambda call: "**Custom** card"})
"""
DEMO = """
from rxaisdk import ChatController
from rxaisdk.notebook import ChatWidget
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport

server = demo_server()
chat = ChatController(HttpChatTransport(await server.__aenter__()))
"""


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with jupyter(browser, tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture(scope="module")
def notebook(server):
    with server.open(NEW_CHAT) as notebook:
        yield notebook


class Chat:
    """The widget as a user has it, and its server as a test has it."""

    def __init__(self, notebook):
        self.notebook, self.page, self.python = notebook, notebook.page, notebook.python
        self.page.evaluate("document.querySelector('.rxai-chat')?.classList.add('used')")
        self.root = notebook.run(0).locator(".rxai-chat:not(.used)")
        self.input, self.log = self.root.get_by_role("textbox"), self.root.get_by_role("log")
        self._requests = 0
        expect(self.input).to_be_visible()

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def type(self, text):
        self.input.fill(text)
        self.input.press("Enter")

    def next_request(self):
        """The messages of the next request, once it has gone out."""
        self._requests += 1
        eventually(lambda: self.python(value="len(wire.requests)") >= self._requests)
        return self.python(value=f"wire.requests[{self._requests - 1}].to_json()")["messages"]

    def send(self, text):
        self.type(text)
        return self.next_request()

    def write(self, chunks, end=False):
        self.python(f"await wire.write({chunks}, end={end})")

    def finish(self, chunks="*text('Done')"):
        self.write(f"{chunks}, FINISH", end=True)
        expect(self.button("Stop")).to_be_disabled()

    def tab_to(self, name):
        for _ in range(30):
            self.page.keyboard.press("Shift+Tab")
            if self.page.evaluate("document.activeElement.textContent") == name:
                return
        pytest.fail(f"{name} cannot be reached with the keyboard")


@pytest.fixture
def chat(notebook):
    return Chat(notebook)


def said(messages):
    return ["".join(part.get("text", "") for part in message["parts"]) for message in messages]


def asking(*ids):
    return ", ".join(f"call({id!r}, 'pay', {{'to': {id!r}}}), ask({id!r})" for id in ids)


def test_what_was_typed_goes_out_whole_also_while_a_cell_runs(chat):
    chat.input.press_sequentially("pay 1000\n")
    assert said(chat.next_request()) == ["pay 1000"]
    chat.finish()
    with chat.notebook.busy():
        chat.input.press_sequentially("2*3*4 <b>\n")
        expect(chat.root).to_contain_text("Sending: 2*3*4 <b>")
        expect(chat.input).to_have_value("")
    assert said(chat.next_request()) == ["pay 1000", "Done", "2*3*4 <b>"]
    expect(chat.log.locator(".rxai-user").last).to_have_text("User2*3*4 <b>")
    expect(chat.root).not_to_contain_text("Sending")


def test_a_double_click_approves_one_call_and_no_card_moves(chat):
    chat.send("Pay them")
    chat.finish(asking("a", "b") + ", call('c', 'custom'), ask('c')")
    cards = chat.log.locator(".rxai-card")
    expect(chat.button("Approve")).to_have_count(3)
    expect(cards.last).to_contain_text("Custom card")
    chat.button("Approve").first.scroll_into_view_if_needed()
    places = [card.bounding_box() for card in cards.all()]
    chat.button("Approve").first.dblclick(delay=200)
    expect(cards.first).to_contain_text("Approved.")
    assert [card.bounding_box() for card in cards.all()] == places
    assert chat.python(value="[a.tool_call_id for a in chat.pending_approvals]") == ["b", "c"]
    chat.button("Deny").first.click()
    chat.button("Approve").last.click()
    parts = chat.next_request()[-1]["parts"]
    assert [part["approval"]["approved"] for part in parts] == [True, False, True]


def test_retry_regenerate_and_edit_never_repeat_a_question(chat):
    chat.send("One")
    chat.write("ConnectionResetError('lost')")
    expect(chat.log).to_contain_text("Failed:")
    chat.button("Retry").dblclick()
    assert said(chat.next_request()) == ["One"]
    chat.write("delta('Half'), call(), ConnectionResetError('lost')")
    expect(chat.log).to_contain_text("Half")
    chat.button("Retry").click()
    assert said(chat.next_request()) == ["One"]
    chat.finish("delta('Never closed')")
    expect(chat.log).to_contain_text("Never closed")
    expect(chat.log).not_to_contain_text(re.compile("Failed|Unfinished"))
    chat.button("Regenerate").click()
    assert said(chat.next_request()) == ["One"]
    chat.finish()
    chat.input.fill("A draft")
    chat.button("Edit").click()
    expect(chat.input).to_have_value("One")
    assert said(chat.send("Two")) == ["Two"]
    expect(chat.input).to_have_value("A draft")
    assert chat.python(value="len(wire.requests)") == 5


def test_retry_after_a_failed_approval_keeps_the_approval(chat):
    chat.send("Pay")
    chat.finish(asking("a"))
    chat.button("Approve").click()
    sent = chat.next_request()
    chat.write("ConnectionResetError('lost')")
    chat.button("Retry").click()
    assert chat.next_request() == sent


def test_a_held_message_can_be_sent_or_removed_and_the_stop_stays_marked(chat):
    chat.send("One")
    chat.write("call(), output(preliminary=True), delta('Half')")
    chat.type("Two")
    chat.type("Three")
    queued = chat.root.locator(".rxai-queued")
    expect(queued).to_have_count(2)
    chat.button("Stop").click()
    expect(chat.log.locator(".rxai-state")).to_have_text("stopped")
    queued.first.get_by_text("Remove").dblclick(delay=200)
    expect(queued).to_have_count(1)
    queued.get_by_text("Send").click()
    assert said(chat.next_request()) == ["One", "Half", "Three"]
    chat.write("delta('Part'), {'type': 'error', 'errorText': 'quota'}", end=True)
    expect(chat.button("Retry")).to_be_visible()
    chat.send("Four")
    chat.finish()
    expect(chat.log).to_contain_text(re.compile("HalfStopped.*PartFailed:.*quota.*Four.*Done"))


def test_a_message_denies_an_approval_only_after_saying_so(chat):
    chat.send("Pay")
    chat.finish(asking("a"))
    expect(chat.root.get_by_role("status")).to_contain_text("denies the calls")
    chat.input.fill("No, wait")
    chat.button("Deny and send").click()
    assert chat.next_request()[1]["parts"][0]["state"] == "output-denied"
    expect(chat.log.locator(".rxai-answer")).to_have_text("Denied.")
    # The approval comes while the message is on its way, so the user has seen no warning.
    chat.python("chat.stop()")
    expect(chat.log).to_contain_text("Stopped.")
    question = "UIMessage.from_json(USER), read_message(sse(call(), ask(), FINISH))"
    chat.python("from rxaisdk import UIMessage, read_message")
    with chat.notebook.busy(then=f"chat.seed_messages([{question}])"):
        chat.type("Go on")
    expect(chat.root.get_by_role("status")).to_contain_text("Not sent")
    expect(chat.input).to_have_value("Go on")
    expect(chat.button("Approve")).to_be_visible()


def test_the_transcript_scrolls_alone_and_follows_unless_scrolled_up(chat):
    def distance_to_end():
        return chat.log.evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight")

    chat.send("Long")
    size, stop = chat.root.bounding_box(), chat.button("Stop").bounding_box()
    chat.write(r"delta('Line\n\n' * 200 + 'First end')")
    expect(chat.log.get_by_text("First end")).to_be_in_viewport()
    assert (chat.root.bounding_box(), chat.button("Stop").bounding_box()) == (size, stop)
    chat.log.evaluate("e => e.scrollTop = 100")
    chat.write(r"delta('\n\nLine' * 50 + '\n\nSecond end')")
    expect(chat.log).to_contain_text("Second end")
    assert chat.log.evaluate("e => e.scrollTop") == 100
    chat.log.press("End")
    eventually(lambda: distance_to_end() < 2)
    chat.write(r"delta('\n\nLine' * 50 + '\n\nThird end')")
    expect(chat.log.get_by_text("Third end")).to_be_in_viewport()


def test_updates_keep_open_cards_the_selection_and_scrolled_code(chat):
    chat.send("Go")
    chat.write(r"call(), output(), delta('Hm', kind='reasoning'), delta('Pick me\n\n```\n')")
    chat.write(r"delta('code\n' * 60)")
    code = chat.log.locator("pre").last
    expect(code).to_contain_text("code")
    for summary in chat.log.locator("summary").all():
        summary.click()
    code.evaluate("e => e.scrollTop = 50")
    code.evaluate(
        "e => { const t = e.firstChild.firstChild; getSelection().setBaseAndExtent(t, 1, t, 7) }"
    )
    chat.write(r"delta(' hm', kind='reasoning'), delta('more code\n' * 500)")
    expect(code).to_contain_text("more")
    chat.finish(r"delta('```\nThe end'), text()[-1], text(kind='reasoning')[-1]")
    expect(chat.log).to_contain_text("The end")
    expect(chat.log.locator("details[open]")).to_have_count(2)
    assert code.evaluate("e => [e.scrollTop, getSelection().toString()]") == [50, "ode\nco"]
    assert code.text_content() == "code\n" * 60 + "more code\n" * 500


def test_the_input_takes_lines_and_files_and_no_notebook_shortcut_fires(chat, tmp_path):
    content = bytes(range(256)) * 45_000  # More than Jupyter takes in one message.
    (tmp_path / "big.bin").write_bytes(content)
    (tmp_path / "<b>.txt").write_text("")
    chat.input.press_sequentially("dd a")
    chat.input.press("Shift+Enter")
    chat.page.keyboard.insert_text("if x:\n    y")
    with chat.page.expect_file_chooser() as chooser:
        chat.button("Attach").click()
    chooser.value.set_files([tmp_path / "big.bin", tmp_path / "<b>.txt"])
    chat.button("Remove <b>.txt").click()
    chat.page.keyboard.press("Enter")
    file, text = chat.next_request()[0]["parts"]
    assert (file["filename"], text["text"]) == ("big.bin", "dd a\nif x:\n    y")
    assert base64.b64decode(file["url"].partition(",")[2]) == content
    assert chat.log.locator(".rxai-user").inner_text().endswith("dd a\nif x:\n    y")
    chat.log.press_sequentially("ddab")
    assert chat.notebook.cell_count() == 2


def test_it_works_by_keyboard_alone(chat):
    keyboard = chat.page.keyboard
    chat.input.focus()
    keyboard.type("Pay\n")
    chat.next_request()
    chat.finish(asking("a", "b"))
    expect(chat.button("Approve")).to_have_count(2)
    chat.tab_to("Deny")
    keyboard.press("Enter")
    expect(chat.log).to_contain_text("Denied.")
    keyboard.press("Enter")
    chat.tab_to("Approve")
    keyboard.press("Space")
    assert [p["approval"]["approved"] for p in chat.next_request()[-1]["parts"]] == [True, False]
    expect(chat.button("Stop")).to_be_enabled()
    for _ in range(10):
        keyboard.press("Tab")
        if chat.page.evaluate("document.activeElement.textContent") == "Stop":
            break
    keyboard.press("Enter")
    expect(chat.button("Retry")).to_be_visible()
    expect(chat.input).to_be_focused()
    chat.tab_to("Edit")
    keyboard.press("Enter")
    keyboard.type(" less\n")
    assert said(chat.next_request()) == ["Pay less"]


def test_model_text_is_inert_and_long_values_can_be_read(chat):
    requests = []
    chat.page.on("request", lambda request: requests.append(request.url))
    evil = (
        '"><img src=/fetched onerror=document.title=1><button data-request={}>x</button>'
        " ![i](/fetched) [j](javascript:alert(1)) $\\href{javascript:alert(1)}{x}$ \ud83d"
    )
    chat.python(f"evil = {evil!a}")
    chat.send("Go")
    chat.write("data(evil, {'label': evil, 'percent': 40}, transient=True), *text(evil)")
    expect(chat.log.get_by_role("progressbar")).to_have_attribute("value", "0.400")
    chat.finish("call('o'), output('o', list(range(30_000))), call(evil, evil, evil), ask(evil)")
    expect(chat.log.locator("img, script, a[href], mjx-container, progress")).to_have_count(0)
    chat.log.locator("summary").first.click()
    chat.button("Show all").click()
    expect(chat.log.locator("pre").nth(1)).to_contain_text("29999")
    chat.button("Approve").click()
    expect(chat.log).to_contain_text("Approved.")
    assert not [url for url in requests if "fetched" in url]


def test_a_reloaded_page_and_a_saved_notebook_have_the_transcript(server):
    import nbformat

    with server.open(NEW_CHAT) as notebook:
        chat = Chat(notebook)
        chat.send("Hello")
        chat.finish("*text('Saved reply')")
        copy = notebook.page.locator("[class*=rxai-copy]")
        expect(copy).to_contain_text("Saved reply")
        expect(copy).to_be_hidden()
        chat.send("Again")
        chat.write("delta('Under way')")
        notebook.command("docmanager:save")
        eventually(lambda: "Saved reply" in notebook.path.read_text("utf-8"))
        notebook.page.reload()
        notebook.wait_for_kernel()
        expect(chat.log).to_contain_text("Under way")
        chat.write("delta(' still')")
        expect(chat.log).to_contain_text("Under way still")
        saved = nbformat.read(notebook.path, 4)
    with server.open(saved) as notebook:  # With a new kernel, and not trusted.
        expect(notebook.page.get_by_text("Saved reply")).to_be_visible()
        expect(notebook.page.get_by_text("Assistant", exact=True)).to_be_visible()


def book_a_train(page):
    page.get_by_placeholder("Message").press_sequentially("To Bergen\n", timeout=90_000)
    widget = page.locator(".rxai-chat")
    widget.get_by_role("button", name="Approve").click()
    expect(widget).to_contain_text("do not go to the station.")
    expect(widget.get_by_role("button", name="Stop")).to_be_disabled()
    expect(widget.locator(".rxai-user")).to_have_text("UserTo Bergen")
    return widget


def test_it_works_in_notebook_7_and_in_a_narrow_pane(server):
    with server.open(DEMO + "ChatWidget(chat)", app="notebooks", width=380) as notebook:
        notebook.run(0)
        widget = book_a_train(notebook.page)
        cut_off = "nodes => nodes.filter(e => e.scrollWidth > e.clientWidth + 1).length"
        assert widget.locator("button, .rxai-log, .rxai-composer").evaluate_all(cut_off) == 0


def test_it_works_in_marimo(browser, tmp_path):
    cell = "".join(f"    {line}\n" for line in [*DEMO.splitlines(), "ChatWidget(chat)", "return"])
    (tmp_path / "app.py").write_text(
        f"import marimo\n\napp = marimo.App()\n\n@app.cell\nasync def _():\n{cell}"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = "--headless", "--no-token", "--host=127.0.0.1", f"--port={port}"
    with process(tmp_path, "marimo", "run", "app.py", *options), browser.new_context() as context:
        page = context.new_page()
        eventually(lambda: listens(port))
        page.goto(f"http://127.0.0.1:{port}")
        book_a_train(page)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
