"""`BlockingRelay` by itself, and under gunicorn."""

import asyncio
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, closing
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest

from rxaisdk import ChatController, ChatRequest, Reconnect, load_messages
from rxaisdk.blocking import BlockingRelay
from rxaisdk.relay import serve
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.relay import REQUEST, chunks, stalling, use_chat
from ..support.streams import FINISH, STEP, USER, delta, reply, sse, start, text

WHOLE = [start("m"), STEP, *text("a se", "cret"), FINISH]
POSTED = {"id": "chat", "messages": [USER]}


def test_a_plain_on_finish_runs_on_the_thread_that_reads_and_in_the_senders_context():
    user, seen = ContextVar("user"), []

    def save(finish):
        seen.append((threading.current_thread().name, user.get(), finish.message.text))

    relay = BlockingRelay(ScriptedTransport(lambda _: WHOLE), on_finish=save)
    threads = []
    for name in "abc":
        user.set(name)
        body = relay.send(ChatRequest(name, [USER])).body
        threads.append(threading.Thread(target=list, args=[body], name=name))
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == [(name, name, "a secret") for name in "abc"]


def test_an_async_on_finish_resumes_and_options_work_as_on_a_relay():
    finishes = []

    async def save(finish):
        finishes.append(finish.message.text)

    upstream = ScriptedTransport([[sse(*WHOLE[:4])]], resumes=[WHOLE])
    with BlockingRelay(upstream, on_finish=save, reconnect=Reconnect(delay=0)) as relay:
        assert chunks(b"".join(relay.send(REQUEST).body)) == WHOLE
        assert (finishes, relay.reconnect(REQUEST)) == (["a secret"], None)
        refused = relay.send(REQUEST)
        assert (refused.status_code, list(refused.body)) == (
            502,
            [b"The upstream cannot be reached."],
        )


def test_a_body_that_is_closed_is_saved_at_once_and_then_whole():
    finishes, upstream = [], ScriptedTransport([stalling(*WHOLE[:4])], resumes=[WHOLE])
    relay = BlockingRelay(upstream, on_finish=lambda finish: finishes.append(finish.message.text))
    body = relay.send(REQUEST).body
    next(body)
    body.close()
    assert (finishes[0], list(body)) == ("a se", [])
    relay.close()
    assert finishes == ["a se", "a secret"]


def test_a_reader_that_is_stuck_does_not_hold_up_the_save(monkeypatch):
    monkeypatch.setattr("rxaisdk.blocking.relay._READER_WAIT_SECONDS", 0.01)
    saved = threading.Event()
    relay = BlockingRelay(ScriptedTransport([[sse(*WHOLE)]]), on_finish=lambda _: saved.set())
    body = relay.send(REQUEST).body
    next(body)
    assert saved.wait(10)
    assert list(body) == [b"data: [DONE]\n\n"]


@pytest.fixture(params=["flask_app", "django_app"])
def gunicorn(request, tmp_path):
    """Gives the `origin`, and after the block the `log` and the `saves`."""

    @asynccontextmanager
    async def running(upstream, *options):
        with closing(sqlite3.connect(tmp_path / "db")) as database:
            database.execute("CREATE TABLE saves (messages TEXT, is_on_views_thread INT)")
            async with serve(upstream) as url:
                with socket.create_server(("127.0.0.1", 0)) as listener:
                    process = await asyncio.create_subprocess_exec(
                        *(sys.executable, "-m", "gunicorn", "-b", f"fd://{listener.fileno()}"),
                        *(*options, f"tests.support.wsgi_apps:{request.param}()"),
                        cwd=Path(__file__).parents[2],
                        env=os.environ
                        | {
                            "UPSTREAM": url,
                            "DATABASE": str(tmp_path / "db"),
                            "HOME": str(tmp_path),
                        },
                        pass_fds=[listener.fileno()],
                        stderr=subprocess.PIPE,
                    )
                    server = SimpleNamespace(origin=f"http://127.0.0.1:{listener.getsockname()[1]}")
                try:
                    yield server
                finally:
                    process.terminate()
                    server.log = (await process.communicate())[1].decode()
            rows = database.execute("SELECT * FROM saves").fetchall()
            server.saves = [(load_messages(messages), bool(on_view)) for messages, on_view in rows]

    return running


@pytest.mark.process
@pytest.mark.parametrize("options", [[], ["--threads", "4", "--preload"]], ids=["sync", "threads"])
async def test_use_chat_has_what_a_wsgi_app_stores(node, gunicorn, options):
    upstream = ScriptedTransport([WHOLE, reply("Unsavable")])
    async with gunicorn(upstream, *options) as server:
        saved, resumed, failed = await use_chat(node, f"{server.origin}/chat", "Hi", "resume", "No")
    assert server.saves == [(load_messages(saved["messages"]), True)]
    assert (server.saves[0][0][1].text, saved["error"], resumed) == ("a ***", None, saved)
    assert failed["error"] == "The relay could not save the chat."


@pytest.mark.process
async def test_a_wsgi_app_streams_and_stores_the_whole_reply_of_a_closed_tab(gunicorn):
    asked, count = asyncio.Event(), 0

    async def endless():  # A WSGI server sees that its client has left only when it writes.
        nonlocal count
        yield sse(*WHOLE[:3])
        while True:
            count += 1
            yield delta("la ")
            await asyncio.sleep(0.01)

    def resume(request):
        asked.set()
        return [*WHOLE[:2], *text("la " * count, "secret"), FINISH]

    async with gunicorn(ScriptedTransport([endless()], resumes=resume), "--threads", "2") as server:
        async with aiohttp.ClientSession() as http:
            got = await http.post(f"{server.origin}/chat", json=POSTED)
            await got.content.readuntil(b"la ")
            got.close()
        await asked.wait()
    (stub, is_on_view), (whole, _) = server.saves
    assert (stub[1].text.endswith("la "), is_on_view, whole[1].text[-6:]) == (True, True, "la ***")
    assert "Traceback" not in server.log


@pytest.mark.process
async def test_a_wsgi_app_passes_a_resumes_query_on(gunicorn):
    upstream = ScriptedTransport([])
    async with gunicorn(upstream) as server, aiohttp.ClientSession() as http:
        assert (await http.get(f"{server.origin}/chat/run/stream?after=7")).status == 204
    assert upstream.resume_requests[0].query == {"after": "7"}


@pytest.mark.process
async def test_the_async_relay_names_the_blocking_one_under_wsgi(gunicorn):
    async with gunicorn(ScriptedTransport([WHOLE])) as server:
        snapshot = await ChatController(HttpChatTransport(f"{server.origin}/async")).send_text("Hi")
    assert (snapshot.error is not None, "use rxaisdk.blocking.BlockingRelay" in server.log) == (
        True,
        True,
    )
