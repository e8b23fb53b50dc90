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

    def distance_to_end(self):
        return self.log.evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight")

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
    eventually(lambda: chat.distance_to_end() < 2)
    chat.write(r"delta('\n\nLine' * 50 + '\n\nThird end')")
    expect(chat.log.get_by_text("Third end")).to_be_in_viewport()


def test_updates_keep_open_cards_the_selection_and_a_scrolled_value(chat):
    chat.send("Go")
    chat.write("call(), output('c', list(range(60))), delta('Hm', kind='reasoning')")
    chat.write(r"delta('Pick me\n\n```\n' + 'code\n' * 60)")
    value, code = chat.log.locator("pre").nth(1), chat.log.locator("pre").nth(2)
    expect(code).to_contain_text("code")
    for summary in chat.log.locator("summary").all():
        summary.click()
    value.evaluate("e => e.scrollTop = 50")
    code.evaluate(
        "e => { const t = e.firstChild.firstChild; getSelection().setBaseAndExtent(t, 1, t, 7) }"
    )
    chat.write(r"delta(' hm', kind='reasoning'), delta('more code\n' * 500)")
    expect(code).to_contain_text("more")
    chat.finish(r"delta('```\nThe end'), text()[-1], text(kind='reasoning')[-1]")
    expect(chat.log).to_contain_text("The end")
    expect(chat.log.locator("details[open]")).to_have_count(2)
    assert value.evaluate("e => [e.scrollTop, getSelection().toString()]") == [50, "ode\nco"]
    assert code.text_content() == "code\n" * 60 + "more code\n" * 500


HIDDEN_LINES = "nodes => nodes.map(e => e.scrollHeight - e.clientHeight)"


def test_streaming_code_and_input_show_their_newest_line_in_the_widget_and_in_live(chat):
    live = chat.notebook.run(1, "from rxaisdk.notebook import live\nfollowing = live(chat)")
    chat.send("Go")
    chat.write(r"delta('```\n' + 'code\n' * 40), *streamed_input(json.dumps([0] * 40)[:-1])")
    for output in chat.log, live:
        expect(output.locator("pre")).to_have_count(2)
        assert output.locator("pre").evaluate_all(HIDDEN_LINES) == [0, 0]
    assert chat.distance_to_end() < 2
    chat.python("following.dispose()")
    chat.notebook.command("notebook:clear-cell-output")


def test_end_and_the_button_resume_following_and_a_drag_holds_the_text_still(chat):
    def grow(word):
        chat.write(rf"delta('\n\nLine' * 50 + '\n\n{word}')")
        expect(chat.log).to_contain_text(word)
        return chat.log.get_by_text(word)

    chat.send("Long")
    expect(grow("First")).to_be_in_viewport()
    expect(chat.button("↓ Newest")).to_be_hidden()
    box, mouse = chat.log.bounding_box(), chat.page.mouse
    top = chat.log.evaluate("e => e.scrollTop")
    mouse.move(box["x"] + 15, box["y"] + 100)
    mouse.down()
    grow("Second")
    mouse.move(box["x"] + 200, box["y"] + 200)
    mouse.up()
    grow("Third")
    assert chat.log.evaluate("e => e.scrollTop") == top
    assert 0 < chat.page.evaluate("getSelection().toString()").count("ine") < 8
    chat.button("↓ Newest").click()
    expect(grow("Fourth")).to_be_in_viewport()
    chat.log.evaluate("e => e.scrollTop = 0")
    expect(chat.button("↓ Newest")).to_be_visible()
    # The end is reached at once, before more text can move it.
    press = "e => e.dispatchEvent(new KeyboardEvent('keydown', { key: 'End' }))"
    chat.log.evaluate(press)
    assert chat.distance_to_end() < 2
    expect(grow("Fifth")).to_be_in_viewport()


def test_no_double_click_or_double_enter_sends_the_draft(chat):
    chat.send("Pay")
    chat.finish(asking("a"))
    chat.input.fill("A draft")
    chat.button("Edit").click()
    chat.button("Cancel").dblclick(delay=300)
    expect(chat.input).to_have_value("A draft")
    assert chat.python(value="[len(wire.requests), len(chat.pending_approvals)]") == [1, 1]
    chat.button("Edit").click()
    chat.button("Save").dblclick(delay=300)
    chat.next_request()
    chat.finish()
    chat.button("Edit").click()
    chat.input.press_sequentially("\n\n")
    chat.next_request()
    chat.finish()
    chat.button("Regenerate").focus()
    chat.page.keyboard.type("\n\n")
    chat.next_request()
    expect(chat.input).to_have_value("A draft")
    assert chat.python(value="[len(wire.requests), len(chat.snapshot.queued)]") == [4, 0]


def test_a_regenerate_that_fails_loses_nothing_and_versions_can_be_switched(chat):
    chat.send("One")
    chat.finish("delta('First reply')")
    chat.button("Regenerate").click()
    chat.next_request()
    chat.write("ConnectionResetError('lost')")
    chat.button("Show the earlier reply").click()
    expect(chat.log).to_contain_text("First reply")
    chat.button("Regenerate").click()
    chat.next_request()
    chat.write("delta('Half')")
    expect(chat.button("Previous version")).to_be_disabled()
    chat.write("ConnectionResetError('lost')")
    expect(chat.log).to_contain_text(re.compile("HalfFailed:.*2/2"))
    expect(chat.button("Next version")).to_be_disabled()
    chat.button("Previous version").click()
    expect(chat.log).to_contain_text(re.compile("First reply.1/2"))
    expect(chat.button("Previous version")).to_be_disabled()
    chat.button("Edit").click()
    chat.send("Two")
    chat.finish()
    expect(chat.log).to_contain_text(re.compile("Two.2/2.*Done"))
    chat.button("Previous version").click()
    expect(chat.log).to_contain_text(re.compile("One.1/2.*First reply.1/2"))
    assert said(chat.send("More")) == ["One", "First reply", "More"]


def test_ctrl_s_saves_the_notebook_and_escape_leaves(chat):
    chat.send("Go")
    chat.finish("*text('Worth [keeping](/api/x)')")
    expect(chat.log).to_contain_text("Worth keeping (/api/x)")
    expect(chat.log.locator("a")).to_have_count(0)
    expect(chat.page.locator("[class*=rxai-copy]")).to_contain_text("Worth")
    chat.input.press("Control+s")
    eventually(lambda: "Worth keeping" in chat.notebook.path.read_text("utf-8"))
    chat.button("Edit").click()
    chat.input.press("Escape")
    expect(chat.input).to_be_focused()
    chat.input.press("Escape")
    expect(chat.page.locator(".jp-Notebook .jp-Cell").first).to_be_focused()
    chat.page.keyboard.press("ArrowDown")
    expect(chat.page.locator(".jp-Notebook .jp-Cell").last).to_be_focused()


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


@pytest.mark.parametrize("shown", ["widget", "VBox([VBox([widget])])"])
def test_a_reloaded_page_and_a_saved_notebook_have_every_turn(server, shown):
    import nbformat

    source = NEW_CHAT.replace("ChatWidget(chat", "widget = ChatWidget(chat")
    with server.open(f"{source}from ipywidgets import VBox\n{shown}") as notebook:
        chat, copy = Chat(notebook), notebook.page.locator("[class*=rxai-copy]")

        def save(text):
            expect(copy).to_contain_text(text)
            expect(copy).to_be_hidden()
            notebook.command("docmanager:save")
            eventually(lambda: text in notebook.path.read_text("utf-8"))
            notebook.page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")

        chat.send("Hello")
        chat.finish("*text('Saved reply')")
        chat.send("Again")
        chat.write("delta('Under way')")
        save("Saved reply")
        notebook.page.reload()
        notebook.wait_for_kernel()
        expect(chat.log).to_contain_text("Under way")
        chat.finish("delta(' still')")
        expect(chat.log).to_contain_text("Under way still")
        save("Under way still")
        notebook.command("application:close")
        expect(chat.root).to_have_count(0)
        notebook.command("docmanager:open", path=notebook.path.name)
        notebook.wait_for_kernel()
        chat.send("Once more")
        chat.finish("*text('After reopening')")
        save("After reopening")
        saved = nbformat.read(notebook.path, 4)
    nbformat.validate(saved)
    with server.open(saved) as notebook:  # With a new kernel, and not trusted.
        for text in "Saved reply", "Under way still", "After reopening":
            expect(notebook.page.get_by_text(text)).to_be_visible()


@pytest.mark.parametrize("end", ["kernel.restart()", "shutdown()"])
def test_it_says_that_the_kernel_is_gone_and_gives_the_text_back(server, end):
    with server.open(NEW_CHAT) as notebook:
        chat = Chat(notebook)
        chat.send("Pay")
        chat.finish(asking("a"))
        with notebook.busy():
            chat.type("Not lost")
            expect(chat.root).to_contain_text("Sending: Not lost")
            session = "jupyterapp.shell.currentWidget.sessionContext.session"
            notebook.page.evaluate(f"() => {{ window.ending = {session}.{end} }}")
            expect(chat.root.get_by_role("alert")).to_contain_text("kernel has restarted")
        expect(chat.root).not_to_contain_text("Sending")
        chat.input.press("Enter")
        expect(chat.input).to_have_value("Not lost")
        expect(chat.root.locator("button:enabled:visible")).to_have_count(0)
        notebook.page.evaluate("ending")  # A server that is stopped in mid-restart never exits.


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
