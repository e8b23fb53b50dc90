"""The Streamlit app, the NiceGUI app and the SQLite bot in the docs, against the demo server."""

import json
import math
import os
import re
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.scriptrunner import StopException
from streamlit.testing.v1 import AppTest

from rxaisdk import load_messages
from rxaisdk.blocking import in_background
from rxaisdk.relay import serve
from rxaisdk.testing import ScriptedTransport, demo_server

from ..support.browser import chromium, eventually
from ..support.streams import ANSWERED, ASKING, START, delta, reply

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture
def against(tmp_path, monkeypatch):
    """Run the examples in an empty folder, with the route that is given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    @contextmanager
    def against(server):
        with in_background(server) as url:
            monkeypatch.setenv("CHAT_URL", url)
            yield

    return against


@pytest.mark.parametrize("name", ["streamlit_chat", "nicegui_chat", "sqlite_bot"])
def test_a_recipe_has_no_event_loop_plumbing(name):
    source = (EXAMPLES / f"{name}.py").read_text("utf-8")
    assert re.findall(r"asyncio|thread|queue|\bloop\b", source, re.IGNORECASE) == []


# Streamlit


def streamlit_app(**query):
    app = AppTest.from_file(EXAMPLES / "streamlit_chat.py", default_timeout=120)
    app.query_params.update(query)
    return app.run()


def said(app):
    assert not app.exception
    return [message.markdown[0].value for message in app.chat_message]


def spy_on(monkeypatch, name, note):
    draw = getattr(DeltaGenerator, name)
    monkeypatch.setattr(DeltaGenerator, name, lambda box, value: (note(value), draw(box, value)))


def test_streamlit_streams_asks_and_survives_a_restart(against, monkeypatch):
    drawn, progress = [], []
    spy_on(monkeypatch, "markdown", drawn.append)
    spy_on(monkeypatch, "progress", progress.append)
    with against(demo_server(speed=5)):
        first = streamlit_app().chat_input[0].set_value("Book a return trip").run()
        question, answer = said(first)
        assert (question, answer.endswith("cheapest.")) == ("Book a return trip", True)
        assert any(text != answer and answer.startswith(text) for text in drawn if text)
        assert progress == [1 / 3, 2 / 3, 1]
        assert [button.label for button in first.button] == ["Approve", "Deny"] * 2
        first.button[1].click().run()

        second = streamlit_app(**first.query_params)
        assert said(second) == [question, answer]
        assert [text.value for text in second.text] == ["Run book_train with {'departs': '17:30'}?"]
        second.button[0].click().run()
        assert "Booked: seat **12A** on the 17:30." in said(second)[1]
        assert not second.button
        assert said(streamlit_app()) == []


def test_streamlits_stop_ends_the_turn_and_keeps_what_came(against, monkeypatch):
    def stop_once(_):
        monkeypatch.setattr(DeltaGenerator, "progress", draw)
        raise StopException

    draw = DeltaGenerator.progress
    spy_on(monkeypatch, "progress", stop_once)
    with against(demo_server()):
        app = streamlit_app().chat_input[0].set_value("Hi").run()
        assert app.session_state.chat.snapshot.last_turn_aborted
        assert "Let me look for trains." in said(streamlit_app(**app.query_params))[1]


def test_streamlit_shows_a_failure_and_takes_no_path_for_an_id(against):
    with against(serve(ScriptedTransport([[START, delta("Hal"), b""]]))):
        app = streamlit_app().chat_input[0].set_value("Hi").run()
        assert said(app) == ["Hi", "Hal"]
        assert app.text[0].value.startswith("The turn failed")
        assert "UUID" in streamlit_app(chat="../secret").exception[0].message


# NiceGUI


@contextmanager
def nicegui_app(port):
    # NiceGUI behaves differently when it finds that pytest is running.
    environment = {name: text for name, text in os.environ.items() if "PYTEST" not in name}
    with subprocess.Popen(
        [sys.executable, "-u", EXAMPLES / "nicegui_chat.py"],
        env=environment | {"PORT": str(port)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            assert "ready to go" in process.stdout.readline()
            eventually(lambda: listens(port))
            yield
        finally:
            process.terminate()
        assert "Traceback" not in process.stdout.read()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.process
@pytest.mark.browser
def test_nicegui_streams_asks_and_survives_a_restart(against, unused_tcp_port):
    def visit(url):
        page.goto(url)
        page.wait_for_function("window.did_handshake")

    with chromium() as browser:
        page = browser.new_page()
        approve = page.get_by_role("button", name="Approve")
        with against(demo_server()), nicegui_app(unused_tcp_port):
            visit(f"http://127.0.0.1:{unused_tcp_port}/")
            page.evaluate(WATCH)
            page.get_by_placeholder("Message").fill("To Bergen")
            page.keyboard.press("Enter")
            expect(approve).to_be_visible()
            expect(page.get_by_text("ready", exact=True)).to_be_visible()
            expect(page.get_by_role("progressbar")).to_be_hidden()
            assert page.evaluate("seen") == {"partOfTheText": True, "progress": True}
            address = page.url
            page.goto("about:blank")

        with against(demo_server(speed=math.inf)), nicegui_app(unused_tcp_port):
            visit(address)
            expect(page.get_by_text("To Bergen")).to_be_visible()
            expect(page.get_by_role("cell", name="€49")).to_be_visible()
            approve.click()
            expect(page.get_by_text("go to the station")).to_be_visible()
            expect(approve).to_be_hidden()


WATCH = """() => {
    window.seen = {};
    new MutationObserver(() => {
        const text = document.body.innerText;
        if (text.includes("demo agent") && !text.includes("cheapest")) seen.partOfTheText = true;
        if (document.querySelector("[role=progressbar]")?.checkVisibility()) seen.progress = true;
    }).observe(document.body, {subtree: true, childList: true, attributes: true});
}"""


# The bot


def start_bot(*arguments):
    command = [sys.executable, "-X", "dev", EXAMPLES / "sqlite_bot.py", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def answer_of(process, status=0):
    out, errors = process.communicate()
    assert process.returncode == status, errors
    return errors if status else json.loads(out)


def stored_states(chat_id):
    with closing(sqlite3.connect("chats.db")) as db:
        (stored,) = db.execute("SELECT messages FROM chats WHERE id = ?", [chat_id]).fetchone()
    return [call.state for call in load_messages(stored)[-1].tool_calls("book_train")]


@pytest.mark.process
def test_the_bot_answers_two_approvals_from_two_processes(against):
    with against(demo_server(speed=math.inf)):
        out, back = answer_of(start_bot("ada", "say", "Book a return trip"))["waiting"]
        assert list(answer_of(start_bot("ada", "yes", out))["waiting"]) == [back]
        assert stored_states("ada") == ["approval-responded", "approval-requested"]
        assert "not waiting" in answer_of(start_bot("ada", "yes", out), 1)
        last = answer_of(start_bot("ada", "no", back))
    assert ("Booked: seat **12A** on the 09:40." in last["reply"], last["waiting"]) == (True, {})
    assert stored_states("ada") == ["output-available", "output-denied"]


@pytest.mark.process
def test_the_bot_loses_neither_of_two_answers_that_come_at_once(against):
    with against(demo_server(speed=math.inf)):
        waiting = answer_of(start_bot("ada", "say", "Book a return trip"))["waiting"]
        answers = list(map(answer_of, [start_bot("ada", "yes", id) for id in waiting]))
    assert sorted("09:40 and the 17:30" in answer["reply"] for answer in answers) == [False, True]
    assert stored_states("ada") == ["output-available"] * 2


@pytest.mark.process
def test_the_bot_does_not_ask_again_after_a_failure(against):
    transport = ScriptedTransport([ASKING, [b""], ANSWERED])
    with against(serve(transport)):
        answer_of(start_bot("ada", "say", "Hi"))
        assert answer_of(start_bot("ada", "yes", "ok-c"), 1)
        assert answer_of(start_bot("ada", "retry")) == {"reply": "Done", "waiting": {}}


@pytest.mark.process
def test_the_bot_keeps_others_out_between_its_saves(against):
    def answer(request):
        with closing(sqlite3.connect("chats.db", timeout=0)) as db:
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                db.execute("SELECT * FROM chats")
        return reply("Locked")

    with against(serve(ScriptedTransport(answer))):
        answer_of(start_bot("ada", "say", "Hi"))
        assert answer_of(start_bot("ada", "say", "Again"))["reply"] == "Locked"
