"""The SQLite bot in the docs, and what can be told of the web recipes without a browser."""

import json
import math
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from streamlit.testing.v1 import AppTest

from rxaisdk import load_messages
from rxaisdk.blocking import BlockingChat, in_background
from rxaisdk.relay import serve
from rxaisdk.testing import ScriptedTransport, demo_server

from ..support.browser import eventually
from ..support.streams import ANSWERED, ASKING, FINISH, reply
from ..support.web_apps import RouteControl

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
    assert re.findall(r"asyncio|thread|import queue|\bloop\b", source, re.IGNORECASE) == []


def test_streamlit_serves_no_chat_to_the_whole_network():
    app = AppTest.from_file(EXAMPLES / "streamlit_chat.py", default_timeout=120).run()
    assert ("--server.address" in app.error[0].value, len(app.chat_input)) == (True, 0)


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


def has_committed(text):
    """Read the files themselves, since the bot keeps the database locked."""
    is_written = text in Path("chats.db").read_bytes()
    return is_written and not any(Path("chats.db-journal").read_bytes()[:8])


@pytest.mark.process
def test_a_bot_that_is_killed_after_a_result_does_not_book_again(against, node, monkeypatch):
    with node.serve("web_apps.mjs") as url:
        monkeypatch.setenv("CHAT_URL", url)
        route = RouteControl(url, "ada")
        (approval,) = answer_of(start_bot("ada", "say", "Book slowly"))["waiting"]
        with start_bot("ada", "yes", approval) as bot:
            try:
                eventually(lambda: route["held"] and has_committed(b"seat 12A"))
            finally:
                bot.terminate()
        assert bot.returncode == -signal.SIGTERM
        assert stored_states("ada") == ["output-available"]
        assert answer_of(start_bot("ada", "retry")) == {"reply": "Seats booked: 1.", "waiting": {}}
        assert (route["booked"], len(route["requests"])) == (["09:40"], 3)


def test_the_streamlit_recipe_sends_a_submission_once_though_it_is_reported_twice():
    class State(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    source = (Path(__file__).parents[2] / "docs" / "examples" / "streamlit_chat.py").read_text(
        "utf-8"
    )
    transport, now, state = ScriptedTransport(lambda _: [FINISH]), [100.0], State()
    chat = BlockingChat(transport)
    scope = {
        "st": SimpleNamespace(session_state=state),
        "chats": lambda: SimpleNamespace(use=lambda _: nullcontext(chat)),
        "monotonic": lambda: now[0],
    }
    exec(re.search(r"^def send\(.*?\n\n\n", source, re.DOTALL | re.MULTILINE)[0], scope)
    for state.text, pause in ("a", 0), ("a", 0.1), ("b", 0.1), ("b", 2):
        now[0] += pause
        scope["send"]("id")
    assert [message.text for message in chat.idle().messages] == ["a", "b", "b"]
