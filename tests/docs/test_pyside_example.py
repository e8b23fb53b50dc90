"""The Qt app in the docs, offscreen, against a real `ai` route."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

from rxaisdk import dump_messages, load_messages
from rxaisdk.blocking import BlockingChat, in_background
from rxaisdk.transports import HttpChatTransport

from ..support.browser import eventually
from ..support.gated import GatedRoute, load_example


@pytest.fixture(scope="module")
def base(node):
    with node.serve("gated.mjs") as base:
        yield base


@pytest.fixture(scope="module")
def example():
    example = load_example("pyside_chat")
    app = example.QtWidgets.QApplication(["test", "-platform", "offscreen"])
    yield example
    app.shutdown()


@pytest.fixture
def route(base, caplog, capsys):
    (route := GatedRoute(base)).tell("reset")
    yield route
    # Qt prints the exception of a slot, and the chat logs that of a subscriber.
    assert (caplog.get_records("call"), capsys.readouterr().err) == ([], "")


class User:
    def __init__(self, example, window):
        from PySide6.QtTest import QTest

        self.test, self.qt, self.window = QTest, example.QtCore.Qt, window

    def say(self, text):
        self.test.keyClicks(self.window.entry, text + "\r")

    def click(self, button):
        self.until(lambda: button.isVisible() and button.isEnabled())
        self.test.mouseClick(button, self.qt.LeftButton)

    def rows(self):
        rows = self.window.rows
        return [rows.itemAt(index).widget() for index in range(rows.count() - 1)]

    def text(self):
        labels = self.window.progress, self.window.status, self.window.queue
        texts = [row.text.toPlainText() for row in self.rows()]
        return "\n".join([*texts, *(label.text() for label in labels)])

    def until(self, condition):
        eventually(lambda: self.test.qWait(1) or condition())

    def sees(self, *texts):
        self.until(lambda: all(text in self.text() for text in texts))


@contextmanager
def running(example, route, **options):
    with BlockingChat(HttpChatTransport(route.url), **options) as chat:
        window = example.ChatWindow(chat)
        window.show()
        try:
            yield User(example, window)
        finally:
            window.close()


def test_a_double_click_decides_once_and_a_failed_decision_is_retried(example, route, monkeypatch):
    now = 100
    monkeypatch.setattr(example, "monotonic", lambda: now)
    with running(example, route) as user:
        user.say("book")
        user.until(lambda: user.text().count("It costs €49.") == 2)
        user.sees("book · needs approval", '"17:30"')
        _, first, second = user.rows()
        user.click(first.approve)
        user.until(first.approve.isHidden)
        now += 0.3
        user.click(second.approve)

        now += 1
        route.tell("fail")
        user.click(second.deny)
        user.sees("Failed: ", "Out of order")
        stored = dump_messages(user.window.chat.snapshot.messages)

    with running(example, route, messages=load_messages(stored)) as user:
        user.sees("Unfinished.")
        user.click(user.window.retry)
        user.sees("All settled.", "book · done", "book · denied")
    assert route.booked == ["09:40"]


def test_stop_marks_the_reply_and_pauses_the_queue(example, route):
    with running(example, route) as user:
        window = user.window
        user.say("silent")
        user.sees('progress: ["odd"]')
        user.say("hold")
        user.sees("Queued: hold")
        user.click(window.stop)
        user.sees("Stopped.\nQueued: hold")
        user.click(window.send_queued)
        user.sees("First half.", "Searching")
        assert (window.bar.isVisible(), window.bar.value()) == (True, 25)
        user.click(window.stop)
        user.sees("First half.\nStopped.")
        route.tell("release")
        user.click(window.retry)
        user.until(lambda: user.text().strip() == "silent\nhold\nFirst half. Second half.")
        user.until(window.bar.isHidden)
    assert route.said == ["silent", "hold", "hold"]


def test_text_stays_text_and_the_window_follows_unless_scrolled_up(example, route):
    with running(example, route) as user:
        user.say(f"2*3*4 List<String> ![x]({route.base}/log) <img src='a.png'>")
        user.sees("2*3*4 List<String> ![x]", "Echo: 234 List<String> image: x <img src='a.png'>")
        assert not any("<img" in row.text.toHtml() for row in user.rows())
        bar = user.window.transcript.verticalScrollBar()
        user.say("long")
        user.sees("Line 60.")
        user.until(lambda: bar.value() == bar.maximum() > 0)
        bar.setValue(5)
        end = bar.maximum()
        user.say("long")
        user.until(lambda: bar.maximum() > end + 500)
        assert bar.value() == 5


@asynccontextmanager
async def its_loop():
    yield asyncio.get_running_loop()


def test_qts_thread_never_waits_for_the_chat(example, route, monkeypatch):
    """Each command is given while the chat's loop is held, so one that waited would not return."""
    timed_out, threads = [], set()
    to_markdown = example.view.to_markdown

    def draw(item):
        threads.add(threading.current_thread())
        return to_markdown(item)

    @contextmanager
    def loop_held():
        is_held, may_go = threading.Event(), threading.Event()

        def hold():
            is_held.set()
            timed_out.append(not may_go.wait(20))

        loop.call_soon_threadsafe(hold)
        is_held.wait()
        yield
        user.window.repaint()
        may_go.set()

    with in_background(its_loop()) as loop:
        assert loop.is_running()
    monkeypatch.setattr(example.view, "to_markdown", draw)
    with running(example, route) as user:
        window = user.window
        with loop_held():
            user.say("hold")
            user.say("book")
        user.sees("First half.", "Queued: book")
        for button in window.stop, window.retry, window.stop, window.send_queued:
            user.until(button.isEnabled)
            with loop_held():
                user.click(button)
            user.until(lambda button=button: not button.isEnabled())
        user.until(lambda: user.text().count("needs approval") == 2)
        with loop_held():
            user.click(user.rows()[-1].approve)
        user.sees("approved")
        with loop_held():
            window.close()
    assert (timed_out, threads) == ([False] * 7, {threading.main_thread()})
