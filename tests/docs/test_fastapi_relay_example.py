"""The recipe under uvicorn, between the real `ai` client and a real upstream."""

import math
import runpy
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import aiohttp
import pytest

from rxaisdk import ChatController, load_messages
from rxaisdk.relay import serve
from rxaisdk.testing import ScriptedTransport, demo_server
from rxaisdk.transports import HttpChatTransport

from ..support.asgi import under_uvicorn
from ..support.relay import last_message_alone, use_chat
from ..support.sockets import RawServer, response
from ..support.streams import FINISH, START, STEP, USER, Wire, delta, reply, text, texts

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "fastapi_relay.py"


@pytest.fixture
def relay_to(tmp_path, monkeypatch):
    @asynccontextmanager
    async def running(upstream):
        monkeypatch.setenv("UPSTREAM", upstream)
        monkeypatch.setenv("DATABASE", str(tmp_path / "chats.db"))
        async with under_uvicorn(runpy.run_path(str(EXAMPLE))["app"]) as origin:
            yield f"{origin}api/chat"

    return running


async def history(url):
    async with aiohttp.ClientSession() as http, http.get(f"{url}/chat") as got:
        return await got.json()


async def test_it_redacts_and_stores_what_the_client_has(node, relay_to):
    thought = text("ada@ex", "ample.com?", kind="reasoning")
    turn = [START, *thought, *text("Write to ad", "a@exam", "ple.com today"), FINISH]
    async with serve(ScriptedTransport([turn])) as upstream, relay_to(upstream) as url:
        (result,) = await use_chat(node, url, "Whom?")
        assert result == {"messages": await history(url), "error": None}
    said = [part["text"] for part in result["messages"][1]["parts"]]
    assert said == ["[email]?", "Write to [email] today"]


async def test_an_approval_goes_through_to_the_demo_server(node, relay_to):
    async with demo_server(speed=math.inf) as upstream, relay_to(upstream) as url:
        *_, result = await use_chat(node, url, "To Bergen", "approve", "resume")
        assert result == {"messages": await history(url), "error": None}
    assert "Booked" in load_messages(result["messages"])[1].text


async def test_a_signed_approval_survives_the_way_to_a_real_route(node, relay_to):
    with node.serve("route.mjs", "ai") as upstream:
        async with relay_to(upstream) as url:
            _, result = await use_chat(node, url, "pay", "approve")
    assert (result["error"], load_messages(result["messages"])[1].text) == (None, 'Saw ["paid"]')


async def test_a_refusal_reaches_the_client(node, relay_to):
    async with RawServer.answering(response(b"Too long", 400, {})) as upstream:
        async with relay_to(upstream.url) as url:
            (result,) = await use_chat(node, url, "Hi")
            assert ("Too long" in result["error"], await history(url)) == (True, [])
            async with aiohttp.ClientSession() as http, http.post(url, data="{") as got:
                assert got.status == 400


async def test_a_page_that_leaves_and_is_loaded_after_a_restart_resumes(node, relay_to, tmp_path):
    wire = Wire()
    wire.reconnect = ScriptedTransport([], resumes=[None, reply("So ", "far, so good")]).reconnect
    async with serve(wire) as upstream:
        async with relay_to(upstream) as url, aiohttp.ClientSession() as http:
            got = await http.post(url, json={"id": "chat", "messages": [USER]})
            await wire.write(START, STEP, delta("So fa"))
            await got.content.readuntil(b"So ")
            got.close()
        with closing(sqlite3.connect(tmp_path / "chats.db")) as database:
            (stored,) = database.execute("SELECT messages FROM chats").fetchone()
        assert [message.text for message in load_messages(stored)] == ["Hi", "So "]
        async with relay_to(upstream) as url:
            (result,) = await use_chat(node, url, "resume", messages=await history(url))
            assert result == {"messages": await history(url), "error": None}
    assert [message.text for message in load_messages(result["messages"])] == [
        "Hi",
        "So far, so good",
    ]


async def test_a_page_that_posts_its_last_message_alone_keeps_its_history(relay_to):
    async with serve(ScriptedTransport([reply("1"), reply("2")])) as upstream:
        async with relay_to(upstream) as url:
            transport = HttpChatTransport(url, body=last_message_alone)
            chat = ChatController(transport, id="chat")
            for question in "One", "Two":
                await chat.send_text(question)
            assert load_messages(await history(url)) == chat.snapshot.messages
    assert texts(chat.snapshot) == ["One", "1", "Two", "2"]


async def test_an_old_reply_in_one_worker_does_not_replace_a_later_one_from_another(relay_to):
    wire = Wire()
    async with serve(wire) as slow, serve(ScriptedTransport([reply("New")])) as quick:
        async with relay_to(slow) as one, relay_to(quick) as two, aiohttp.ClientSession() as http:
            old = await http.post(one, json={"id": "chat", "messages": [USER]})
            later = await ChatController(HttpChatTransport(two), id="chat").send_text("Later")
            await wire.write(*reply("Old"), end=True)
            await old.read()
            assert load_messages(await history(one)) == later.messages
