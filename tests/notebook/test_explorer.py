"""The explorer: from Python, and in a real browser on a real kernel that is 120 ms away."""

import json

import pytest
from playwright.sync_api import expect

from rxaisdk import TextDeltaEvent
from rxaisdk.notebook import explore
from rxaisdk.recording import Exchange, Recording, RecordingError

from ..support.browser import jupyter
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
        expect(self.detail).to_contain_text("Response")

    def expect_event(self, number):
        expect(self.detail.locator("b").first).to_have_text(f"Response 1, event {number}")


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
    expect(page.detail).to_contain_text("Response 1, request")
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
