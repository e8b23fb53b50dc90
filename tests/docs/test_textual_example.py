"""The Textual app in the docs, under its pilot, against a real `ai` route."""

import asyncio
import re
from contextlib import asynccontextmanager
from html import unescape

import pytest

from rxaisdk import ChatController, dump_messages, load_messages
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.gated import GatedRoute, load_example
from ..support.streams import START, delta


@pytest.fixture(scope="module")
def example():
    return load_example("textual_chat")


@pytest.fixture(scope="module")
def base(node):
    with node.serve("gated.mjs") as base:
        yield base


@pytest.fixture
def route(base, caplog):
    (route := GatedRoute(base)).tell("reset")
    yield route
    assert caplog.get_records("call") == []


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def say(self, text):
        self.app.entry.value = text
        await self.pilot.press("enter")

    def screen(self):
        """The characters on the screen."""
        cells = re.findall("<text[^>]*>([^<]*)", self.app.export_screenshot())
        return unescape("".join(cells)).replace("\xa0", " ")

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await self.pilot.pause()
        await self.pilot.pause()

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen() for text in texts))


@asynccontextmanager
async def running(example, transport, size=(80, 40), **options):
    async with ChatController(transport, **options) as chat:
        async with example.ChatApp(chat).run_test(size=size) as pilot:
            yield User(pilot)


async def test_a_double_click_decides_once_and_a_failed_decision_is_retried(
    example, route, monkeypatch
):
    now = 100
    monkeypatch.setattr(example, "monotonic", lambda: now)
    async with running(example, HttpChatTransport(route.url)) as user:
        await user.say("book")
        await user.until(lambda: len(user.app.query(".approve")) == 2)
        await user.sees("book · needs approval", '"17:30"', "It costs €49.")
        assert await user.pilot.click(".approve")
        await user.until(lambda: len(user.app.query(".approve")) == 1)
        now += 0.3
        assert await user.pilot.click(".approve")
        await user.pilot.press("enter")
        assert len(user.app.chat.pending_approvals) == 1

        now += 1
        route.tell("fail")
        await user.pilot.click(".deny")
        await user.sees("Failed: ", "Out of order", "Retry")
        stored = dump_messages(user.app.chat.snapshot.messages)

    async with running(
        example, HttpChatTransport(route.url), messages=load_messages(stored)
    ) as user:
        await user.sees("Unfinished.", "Retry")
        await user.pilot.press("ctrl+r")
        await user.sees("All settled.", "book · done", "book · denied")
    assert route.booked == ["09:40"]


async def test_stop_marks_the_reply_and_pauses_the_queue(example, route):
    async with running(example, HttpChatTransport(route.url)) as user:
        await user.say("silent")
        await user.sees('progress: ["odd"]')
        await user.say("hold")
        await user.sees("Queued: hold")
        await user.pilot.press("escape")
        await user.sees("Stopped.", "Queued: hold", "Send queued")
        await user.pilot.press("ctrl+n")
        await user.sees("First half.", "Searching", "25%")
        await user.pilot.press("escape")
        await user.until(lambda: user.screen().count("Stopped.") == 2)
        route.tell("release")
        await user.pilot.press("ctrl+r")
        await user.sees("First half. Second half.")
        await user.until(lambda: not user.app.bar.display)
        assert user.screen().count("First half.") == 1
        assert "Stopped." not in user.screen()
    assert route.said == ["silent", "hold", "hold"]


async def test_text_stays_text_and_the_screen_follows_the_reply(example, route):
    async with running(example, HttpChatTransport(route.url), size=(60, 20)) as user:
        await user.say("2*3*4 List<String> [b]x")
        await user.sees("2*3*4 List<String> [b]x", "Echo: 234 List<String> [b]x")
        await user.say("long")
        await user.sees("Line 60.")
        await user.say("hold")
        await user.sees("First half.")  # The app then closes during a turn.


async def test_a_failed_turn_keeps_its_text_and_no_control_character_shows(example):
    cut = [START, delta("Hal\x1b[2J"), ConnectionResetError("[gone]\x1b[2J")]
    async with running(example, ScriptedTransport([cut])) as user:
        await user.say("Hi")
        await user.sees("Hal", "Unfinished.", "[gone]")
        assert "\x1b" not in user.app.status.content + user.app.transcript.children[-1].text.source
