"""The Textual app in the docs, headless, against the demo server."""

import asyncio
import runpy
from pathlib import Path

from rxaisdk import ChatController
from rxaisdk.testing import ScriptedTransport, demo_server
from rxaisdk.transports import HttpChatTransport

from ..support.streams import START, delta, until

example = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "examples" / "textual_chat.py"))


async def shown(pilot, condition):
    async with asyncio.timeout(30):
        while not condition():
            await pilot.pause()


async def test_it_streams_shows_progress_and_asks_for_approval():
    async with demo_server(speed=20) as url, ChatController(HttpChatTransport(url)) as chat:
        app = example["ChatApp"](chat)
        async with app.run_test() as pilot:
            bars = []
            chat.data_events.subscribe(lambda _: bars.append((app.bar.display, app.bar.progress)))
            await pilot.press("h", "i", "enter")
            await shown(pilot, lambda: app.screen.query("#yes"))
            await pilot.pause()
            await pilot.click("#yes")
            await shown(pilot, lambda: "go to the station." in app.transcript.children[-1].source)
            await app.workers.wait_for_complete()
            assert app.transcript.children[-1].source == chat.snapshot.reply.text
            assert bars == [(True, 1), (True, 2), (True, 3)]
            assert not app.bar.display
            assert app.transcript.query("MarkdownTable")


async def test_escape_stops_the_turn():
    async with demo_server(speed=0.001) as url, ChatController(HttpChatTransport(url)) as chat:
        async with example["ChatApp"](chat).run_test() as pilot:
            await pilot.press("h", "enter")
            await until(chat.snapshots, lambda snapshot: snapshot.is_streaming)
            await pilot.press("escape")
            assert chat.snapshot.last_turn_aborted


async def test_a_failed_turn_keeps_its_text_and_shows_the_error():
    cut = [START, delta("Hal\x1b[2J"), ConnectionResetError("[gone]")]
    app = example["ChatApp"](ChatController(ScriptedTransport([cut])))
    async with app.run_test() as pilot:
        await pilot.press("h", "enter")
        await shown(pilot, lambda: "[gone]" in app.status.content)
        await app.workers.wait_for_complete()
        assert app.transcript.children[-1].source == "Hal[2J"
