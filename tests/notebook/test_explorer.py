"""The explorer: from Python, and in a real browser on a real kernel that is 120 ms away."""

import json
import re

import pytest
from playwright.sync_api import expect

from rxaisdk import TextDeltaEvent
from rxaisdk.notebook import explore
from rxaisdk.recording import Exchange, Recording, RecordingError

from ..support.browser import eventually, jupyter
from ..support.har import INPUTS
from ..support.recordings import troubled  # noqa: F401 (the kernel uses it)
from ..support.streams import (
    DATA,
    FINISH,
    HEADERS,
    START,
    USER,
    call,
    data,
    delta,
    output,
    reply,
    sse,
    text,
)

EVIL = '"><img src=/fetched onerror=document.title=1>\ud83d'


def faulty():
    """A response with a stall of two seconds, an event that `useChat` rejects, and a bad line."""
    chunks = [
        START,
        *text("One ", "two ", "thr", "ee ", "four"),
        call(),
        output(),
        data(EVIL, EVIL),
    ]
    reads = [(n / 10 + 2 * (n > 8), sse(chunk)) for n, chunk in enumerate(chunks)]
    reads += (3.1, sse(delta("Late", "other"))), (3.2, b"data: {oops\n\n")
    return Recording((Exchange(status_code=200, headers=HEADERS, reads=reads, is_timed=True),))


def given(name):
    """The source code for one of the stored inputs."""
    return repr(str(INPUTS / name))


def huge():
    blocks = (text(*["word "] * 46, "\n\n", "end", id=str(n)) for n in range(2000))
    return Recording.from_bytes(sse(START, *(chunk for block in blocks for chunk in block), FINISH))


def test_python_moves_it_and_reads_the_selection():
    recording = Recording.load(DATA / "recording-v1.jsonl")
    explorer, events, snapshots = explore(DATA / "recording-v1.jsonl"), [], []
    recording.events().subscribe(events.append)
    recording.snapshots().subscribe(snapshots.append)
    assert (explorer.event, explorer.snapshot) == (None, snapshots[-1])
    seen = []
    for step in range(explorer.step + 1):
        explorer.step = step
        seen += filter(None, [explorer.event])
    assert seen == events
    with pytest.raises(IndexError):
        explorer.step += 1


def test_it_takes_the_options_of_loading_and_refuses_what_it_cannot_use(tmp_path):
    (path := tmp_path / "body.sse").write_bytes(sse(*reply("Hello")))
    assert [m.text for m in explore(path, messages=[USER]).snapshot.messages] == ["Hi", "Hello"]
    with pytest.raises(TypeError, match="messages"):
        explore(Recording.load(path), messages=[USER])
    with pytest.raises(RecordingError, match="no response"):
        explore(Recording(()))
    with pytest.raises(ValueError, match="long_gap"):
        explore(path, long_gap=0)


def test_a_response_that_brought_no_event_still_has_its_steps():
    explorer = explore(Recording((Exchange(status_code=500, reads=[(0, b"boom")]),)))
    assert (explorer.step, explorer.snapshot.error.status_code) == (1, 500)


def test_it_opens_at_the_first_error():
    assert explore(faulty()).event == TextDeltaEvent("other", "Late")


def test_an_invalid_event_is_a_step_that_has_no_value():
    explorer = explore(INPUTS / "invalid-event.jsonl")
    assert (explorer.step, explorer.event) == (7, None)
    assert explorer.snapshot.reply.text == "Before bad field "


@pytest.fixture(scope="module")
def notebook(browser, tmp_path_factory):
    with jupyter(browser, tmp_path_factory.mktemp("jupyter")) as server:
        with server.open("", width=1600) as notebook:
            notebook.python("from tests.notebook.test_explorer import *")
            yield notebook


class Page:
    def __init__(self, notebook, source="faulty()"):
        self.python, self.keyboard = notebook.python, notebook.page.keyboard
        notebook.page.evaluate("document.querySelector('.rxai-explorer')?.classList.add('used')")
        outputs = notebook.run(0, f"explorer = explore({source})\nexplorer")
        self.root = outputs.locator(".rxai-explorer:not(.used)")
        self.table, self.timeline = (
            self.root.get_by_role("listbox"),
            self.root.get_by_role("slider"),
        )
        self.rows = self.table.get_by_role("option")
        self.transcript = self.root.get_by_role("region", name="Transcript")
        self.detail = self.root.get_by_role("region", name="Event")
        expect(self.detail).to_contain_text(re.compile("Request|Response"))

    def expect_event(self, number, response=1):
        self.expect_title(f"Response {response}, event {number}")

    def expect_title(self, title):
        expect(self.detail.locator("b").first).to_have_text(title)

    def shown_json(self):
        return self.detail.locator("pre").text_content()


def test_the_table_the_transcript_and_the_event_are_linked(notebook):
    page = Page(notebook)
    run = page.rows.filter(has_text="One two three four")
    expect(run).to_contain_text("text-delta \N{MULTIPLICATION SIGN}5")
    run.click()
    page.expect_event(7)
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    page.expect_event(5)
    expect(run).to_contain_text("3/5")
    expect(page.transcript.locator(".rxai-changed")).to_have_text("One two thr")
    assert json.loads(page.detail.locator("pre").text_content()) == delta("thr")
    assert page.python(value="[explorer.event.delta, explorer.snapshot.reply.text]") == [
        "thr",
        "One two thr",
    ]
    page.python("explorer.step = 10")
    expect(page.transcript.locator(".rxai-changed")).to_contain_text("Output")
    expect(page.transcript.locator(".rxai-changed pre").last).to_be_visible()
    expect(page.table.get_by_role("option", selected=True)).to_contain_text("+2.1 s tool-output")


def test_findings_stand_at_their_events_and_all_text_is_inert(notebook):
    page = Page(notebook)
    page.expect_event(12)
    expect(page.detail).to_contain_text("Fix: Send text-start")
    expect(page.rows.filter(has_text="Late").locator("+ *")).to_contain_text("error at event 12")
    page.root.get_by_role("button", name="Next finding").click()
    expect(page.detail).to_contain_text("error at event 13")
    expect(page.transcript).to_contain_text("Failed:")
    page.rows.filter(has_text="fetched").click()
    expect(page.detail).to_contain_text("<img src=/fetched")
    expect(page.root.locator("img")).to_have_count(0)


def test_filtering_by_keyboard(notebook):
    page = Page(notebook)
    page.root.get_by_label("Type").focus()
    page.keyboard.type("tool-i")
    expect(page.rows).to_have_count(1)
    page.keyboard.press("Home")
    page.keyboard.press("Tab")
    page.keyboard.type("THREE")  # It spans two deltas.
    expect(page.table).to_contain_text("One two three four")
    expect(page.rows).to_have_count(1)
    page.keyboard.press("Enter")
    page.expect_event(6)
    page.keyboard.type("?")
    expect(page.table).to_have_text("No event matches.")


def test_scrubbing_and_playing_also_while_a_cell_runs(notebook):
    page = Page(notebook)
    width = page.timeline.bounding_box()["width"]
    page.timeline.click(position={"x": width / 2, "y": 30})
    page.expect_event(9)  # The last before the stall.
    with notebook.busy():
        page.timeline.press("Home")
        for _ in range(3):
            page.keyboard.press("ArrowDown")
    page.expect_event(7)
    page.root.get_by_label("Speed").select_option("5")
    page.timeline.press("Space")
    expect(page.detail).to_contain_text("Response 1, end")
    expect(page.root.get_by_role("button", name="Play")).to_be_visible()


def test_a_page_gets_only_the_events_that_it_shows(notebook):
    page = Page(notebook, "huge()")
    assert page.rows.count() < 100
    page.table.press("Home")
    expect(page.detail).to_contain_text("Request 1")
    page.table.evaluate("e => e.scrollTop = 3002 * 24")
    page.rows.filter(has_text='text-start "id": "1000"').click()
    page.expect_event(50_002)
    page.python(
        "sent = []; send = explorer.send; explorer.send = lambda m: sent.append(m) or send(m)"
    )
    for _ in range(20):
        page.keyboard.press("ArrowRight")
    page.expect_event(50_022)
    assert page.python(value="max(len(message['json']) for message in sent)") < 30_000


def test_requests_show_what_they_sent_and_a_chat_can_be_picked(notebook):
    page = Page(notebook, given("two-chats.jsonl"))
    expect(page.root).to_contain_text("2 chats, ")
    page.table.press("Home")
    page.expect_title("Request 1")
    expect(page.detail).to_contain_text("Chat: alice-chat")
    expect(page.detail).to_contain_text("Trigger: submit-message")
    sent = json.loads((INPUTS / "two-chats.jsonl").read_text().splitlines()[1])
    assert json.loads(page.shown_json()) == sent["body"]
    page.root.get_by_label("Chat").select_option(label="bob-chat")
    expect(page.rows.first).to_contain_text(re.compile("request 2 .*bob-chat.*weather Bergen"))
    expect(page.table).not_to_contain_text("Oslo")
    expect(page.transcript).to_contain_text("It is 6 degrees")


def test_an_event_shows_as_it_was_sent(notebook):
    page = Page(notebook, given("tolerated-faults.sse"))
    lines = (INPUTS / "tolerated-faults.sse").read_text().split("\n\n")[:-1]
    page.table.press("Home")
    for number, line in enumerate(lines, 1):
        page.keyboard.press("ArrowRight")
        page.expect_event(number)
        assert "".join(page.shown_json().split()) == line.removeprefix("data: ")


def test_an_invalid_event_and_all_after_it_are_marked(notebook):
    page = Page(notebook, given("invalid-event.jsonl"))
    page.expect_event(7)
    assert json.loads(page.shown_json())["textDelta"] == "old name"
    expect(page.rows.filter(has_text="old name")).to_contain_text("not applied")
    body = sse(START, b"data: {oops\n\n", *text("Un", "seen"), FINISH)
    page = Page(notebook, f"Recording.from_bytes({body!r})")
    assert page.shown_json() == "{oops"
    page.rows.filter(has_text="Unseen").click()
    expect(page.detail).to_contain_text("Not applied: the response had failed")
    expect(page.transcript).not_to_contain_text("Unseen")


def test_a_hang_before_a_cut_is_a_wait(notebook):
    page = Page(notebook, given("hang-then-cut.jsonl"))
    expect(page.detail).to_contain_text("Response 1, end at 2.161 s (+2,034 ms)")
    expect(page.rows.last).to_contain_text("+2.0 s failed end")


def test_what_a_browser_has_cut_is_put_down_to_it(notebook):
    page = Page(notebook, given("firefox-response-cut.har"))
    expect(page.rows.last).to_contain_text("cut in the file end the browser saved only a part")
    expect(page.transcript).to_contain_text("One")
    expect(page.root).to_contain_text("0 errors, 1 warning")
    page = Page(notebook, given("firefox-request-cut.har"))
    page.table.press("f")
    page.expect_title("Request 1")
    expect(page.detail).to_contain_text("the browser cut this request")
    expect(page.transcript).to_contain_text("What is this?")


def test_one_key_goes_to_a_failure_or_a_wait(notebook):
    page = Page(notebook, "troubled()")
    expect(page.rows.filter(has_text="request 2")).to_contain_text("retry request 2")
    page.table.press("x")
    page.expect_title("Response 1, end")
    expect(page.detail).to_contain_text("Try later")
    page.keyboard.press("x")
    expect(page.table.get_by_role("option", selected=True)).to_contain_text("failed tool-output")
    for key, event in ("w", 4), ("w", 7), ("Shift+W", 4), ("l", 7):
        page.keyboard.press(key)
        page.expect_event(event, response=2)
    page.root.get_by_role("button", name="Next long wait").click()
    page.expect_event(4, response=2)


def test_the_filter_finds_all_text_and_outlives_a_reload(notebook):
    page = Page(notebook, "troubled()")
    search = page.root.get_by_role("searchbox")
    search.fill("to bergen")
    expect(page.rows).to_have_text([re.compile("request 1"), re.compile("request 2")])
    search.fill("moment")  # A long wait splits it.
    expect(page.rows).to_have_text([re.compile("One mo"), re.compile("ment")])
    page.root.get_by_label("Type").select_option("text-delta")
    eventually(lambda: page.python(value="explorer._table.type") == "text-delta")
    notebook.page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    notebook.page.reload()
    notebook.wait_for_kernel()
    expect(search).to_have_value("moment")
    expect(page.root.get_by_label("Type")).to_have_value("text-delta")
    expect(page.rows).to_have_count(2)


def saved_copy(notebook):
    try:
        outputs = json.loads(notebook.path.read_text())["cells"][0]["outputs"]
    except (ValueError, FileNotFoundError):  # The server is writing it.
        return ""
    return "".join(line for output in outputs for line in output["data"].get("text/html", ()))


def test_ctrl_s_saves_a_copy_with_the_findings_and_the_end(notebook):
    page = Page(notebook)
    page.expect_event(12)
    page.root.get_by_role("searchbox").focus()
    notebook.page.keyboard.press("Control+s")
    copy = eventually(lambda: "Late" in (copy := saved_copy(notebook)) and copy)
    for expected in "error at event 12", "error at event 13", "Send text-start", "Failed:":
        assert expected in copy
    assert "<img" not in copy


def test_escape_clears_the_filter_and_then_leaves(notebook):
    page = Page(notebook)
    (search := page.root.get_by_role("searchbox")).fill("Late")
    expect(page.rows).to_have_count(1)
    search.press("Escape")
    expect(page.rows.first).to_contain_text("request 1")
    expect(search).to_be_focused()
    page.keyboard.press("Escape")
    expect(notebook.page.locator(".jp-Notebook .jp-Cell").first).to_be_focused()


def test_a_link_that_is_not_live_shows_its_address(notebook):
    page = Page(notebook, "Recording.from_bytes(sse(*reply('[Open](ftp://files.example/a)')))")
    expect(page.transcript).to_contain_text("ftp://files.example/a")
    expect(page.transcript.locator("a")).to_have_count(0)


def test_it_says_when_the_kernel_is_gone(notebook):
    page = Page(notebook, "troubled()")
    (search := page.root.get_by_role("searchbox")).fill("moment")
    page.root.get_by_label("Speed").select_option("0.25")
    page.root.get_by_role("button", name="Play").click()
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    try:
        expect(page.root.get_by_role("alert")).to_contain_text("The kernel has restarted")
        expect(page.root.get_by_role("button", name="Play")).to_be_disabled()
        expect(search).to_have_value("moment")
    finally:
        notebook.wait_for_kernel()
        notebook.python("from tests.notebook.test_explorer import *")
