import asyncio
import json
import math
import re
import signal
import socket
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest

from rxaisdk import ChatController, ChatHttpError, UIMessage, read_message
from rxaisdk.recording import Recording, RecordingTransport, ReplayTransport
from rxaisdk.testing import ScriptedTransport, demo_server
from rxaisdk.transports import HttpChatTransport

from ..support.cli import COMMAND, run
from ..support.har import final
from ..support.relay import last_message_alone, use_chat
from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import (
    ANSWERED,
    ASKING,
    DATA,
    FINISH,
    START,
    USER,
    delta,
    reply,
    sse,
    start,
    text,
    texts,
)

POSTED = {"id": "chat", "messages": [USER]}
ASKED = read_message(ASKING).to_json()


@asynccontextmanager
async def serving(*arguments, end=signal.SIGINT):
    """Its `url`, and after the block its `output` and `status`."""
    process = await asyncio.create_subprocess_exec(
        *COMMAND,
        *("serve", "--port", "0", *map(str, arguments)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/api/chat", (await anext(process.stdout)).decode())
        server = SimpleNamespace(url=url[0], expect=process.stdout.readuntil)
        yield server
    finally:
        process.send_signal(end)
        output = (await process.communicate())[0].decode()
    assert "Traceback" not in output
    server.output, server.status = output, process.returncode


async def record(path, *turns):
    async with ChatController(RecordingTransport(ScriptedTransport(turns), path)) as chat:
        while len(Recording.load(path).exchanges) < len(turns):
            if chat.pending_approvals:
                chat.approve(chat.pending_approvals[0])
                await chat.idle()
            else:
                await chat.send_text("Recorded")
    return path


@pytest.mark.process
async def test_a_recording_answers_use_chat_in_many_chats_and_over_again(node, tmp_path):
    named = sse(start("always"))  # Its id is cut in two, as a read may cut it.
    asking, second = [named[:-8], named[-8:], *ASKING[1:]], [start("two"), *reply("Two")[1:]]
    path = await record(tmp_path / "r.jsonl", asking, [start("always"), *ANSWERED[1:]], second)
    steps = "Pay", "approve", "More", "regenerate", "Pay again", "approve", "resume"
    async with serving(path, "--speed", "inf") as server:
        chats = await asyncio.gather(*(use_chat(node, server.url, *steps, id=id) for id in "ab"))
    for results in chats:
        assert [result["error"] for result in results] == [None] * len(steps)
        messages = [UIMessage.from_json(each) for each in results[-1]["messages"]]
        assert [each.text for each in messages[1::2]] == ["Done", "Two", "Done"]
        assert len({each.id for each in messages}) == 6
    assert (server.status, server.output.count("> Pay again")) == (0, 2)


@pytest.mark.process
async def test_a_reloaded_page_begins_again_and_a_skipped_approval_is_passed_over(tmp_path):
    path = await record(tmp_path / "r.jsonl", ASKING, ANSWERED, reply("Two"))
    async with serving(path, end=signal.SIGTERM) as server:
        for _ in range(2):
            chat = ChatController(HttpChatTransport(server.url), id="fixed")
            assert (await chat.send_text("Pay")).pending_approvals
        assert (await chat.send_text("No, wait")).reply.text == "Two"
        async with aiohttp.ClientSession() as http:
            got = await http.post(server.url, json={"id": "fixed", "messages": [USER, ASKED]})
            assert (got.status, "no continuation" in await got.text()) == (409, True)
    assert server.status == 0


@pytest.mark.process
async def test_a_recording_keeps_its_pace(tmp_path):
    async def slow():
        yield START
        await asyncio.sleep(0.3)
        yield FINISH

    clock = asyncio.get_running_loop().time
    async with serving(await record(tmp_path / "r.jsonl", slow())) as server:
        began = clock()
        (await ChatController(HttpChatTransport(server.url)).send_text("Hi")).raise_for_error()
        assert clock() - began > 0.29


@pytest.mark.process
async def test_a_browsers_capture_plays():
    path = DATA / "inputs" / "har-chrome.har"
    first = Recording.load(path).exchanges[0]
    async with serving(path, "--speed", "inf") as server:
        snapshot = await ChatController(HttpChatTransport(server.url)).send_text("Hi")
    assert snapshot.reply.parts == read_message(first.body).parts


@pytest.mark.process
async def test_a_route_is_shown_checked_and_recorded_and_its_bytes_are_not_mended(tmp_path):
    sloppy, path = sse(START, delta("Hello \x1b[2J"), FINISH), tmp_path / "r.jsonl"
    given = "-H", "Authorization: Bearer 0123456789", "--body", '{"model": "small"}'
    async with RawServer.answering(response(sloppy), response(b"Slow down", 429, {})) as backend:
        async with serving(backend.url, "--record", path, *given) as server:
            async with aiohttp.ClientSession() as http:
                got = await http.post(server.url, json=POSTED | {"model": "huge", "tone": "dry"})
                assert await got.read() == sloppy
                foreign = {"origin": "https://other.example"}
                assert (await http.post(server.url, json=POSTED, headers=foreign)).status == 403
            error = (await ChatController(HttpChatTransport(server.url)).send_text("Hi")).error
    assert (type(error), error.status_code, error.body) == (ChatHttpError, 429, "Slow down")
    first, _ = backend.requests
    assert first.headers["authorization"] == "Bearer 0123456789"
    assert (b'"model":"small"' in first.body, b'"tone":"dry"' in first.body) == (True, True)
    for shown in "> Hi", "Hello", "error at event 2", "fix: Send text-start", "other.example":
        assert shown in server.output
    assert (server.status, "\x1b" in server.output) == (1, False)
    assert [each.body for each in Recording.load(path).exchanges] == [sloppy, b"Slow down"]


@pytest.mark.process
async def test_a_stop_closes_the_backend_and_is_no_finding():
    async def handle(request, writer):
        writer.write(head() + chunked(sse(START, *text("So far")[:-1]), end=False))
        return True

    async with RawServer(handle) as backend, serving(backend.url) as server:
        async with aiohttp.ClientSession() as http:
            got = await http.post(server.url, json=POSTED)
            await got.content.readuntil(b"So far")
            got.close()
        await server.expect(b"The client has stopped reading.")
        await backend.all_closed()
    assert "0 errors, 0 warnings" in server.output


@pytest.mark.process
async def test_an_origin_can_be_let_in_and_its_turn_is_shown_in_order():
    async with demo_server(speed=math.inf) as url:
        async with serving(url, "--origin", "https://app.example") as server:
            transport = HttpChatTransport(server.url, headers={"origin": "https://app.example"})
            assert (await ChatController(transport).send_text("Hi")).pending_approvals
    order = ["Let me look", "search_trains done", "I found three", "needs approval", "0 errors"]
    assert sorted(order, key=server.output.index) == order


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a file"),
        (["missing.jsonl"], "cannot read missing.jsonl"),
        ([DATA / "recording-v1.jsonl", "--origin", "*"], "is not an origin"),
        ([DATA / "recording-v1.jsonl", "--port", "70000"], "the port must be"),
        ([DATA / "recording-v1.jsonl", "-H", "a: b"], "are for a route"),
    ],
)
async def test_misuse_names_its_cause(arguments, cause):
    status, _, error = await run("serve", *arguments)
    assert (status, cause in error) == (2, True)


async def test_a_busy_port_costs_no_file(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = "--port", taken.getsockname()[1], "--record", tmp_path / "r.jsonl"
        status, _, error = await run("serve", DATA / "recording-v1.jsonl", *options)
    assert (status, "cannot listen on port" in error, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.process
async def test_a_page_that_posts_its_last_message_alone_is_recorded_whole(tmp_path):
    async def converse(transport):
        chat = ChatController(transport)
        await chat.send_text("One")
        chat.approve((await chat.send_text("Pay")).pending_approvals[0])
        return texts((await chat.idle()).raise_for_error())

    path, answers = (
        tmp_path / "r.jsonl",
        [response(sse(*t)) for t in (reply("1"), ASKING, ANSWERED)],
    )
    async with RawServer.answering(*answers) as backend:
        async with serving(backend.url, "--record", path) as server:
            live = await converse(HttpChatTransport(server.url, body=last_message_alone))
    assert not any(b'"messages"' in request.body for request in backend.requests)
    assert texts(final(Recording.load(path))) == live == ["One", "1", "Pay", "Done"]
    assert await converse(ReplayTransport(path, strict=True)) == live


@pytest.mark.process
@pytest.mark.parametrize("options", [[], ["--last-message"]])
async def test_a_bare_regenerate_and_a_resumes_query_go_up_as_they_came(tmp_path, options):
    path, again = tmp_path / "r.jsonl", {"id": "chat", "trigger": "regenerate-message"}
    answers = [response(sse(*reply(said))) for said in "12"] + [response(b"", 204)]
    async with RawServer.answering(*answers) as backend, aiohttp.ClientSession() as http:
        async with serving(backend.url, "--record", path, *options) as server:
            for body in {"id": "chat", "message": USER}, again:
                got = await http.post(server.url, json=body, cookies={"session": "x" * 9000})
                assert read_message(await got.read()).text == ("2" if body is again else "1")
            await http.get(f"{server.url}/run_1/stream?startIndex=3")
    assert json.loads(backend.requests[1].body) == again
    assert backend.requests[2].target == "/chat/run_1/stream?startIndex=3"
    assert texts(Recording.load(path).exchanges[1].request) == ["Hi"]


@pytest.mark.process
async def test_a_file_answers_a_bare_regenerate_with_the_same_reply(tmp_path):
    path = await record(tmp_path / "r.jsonl", reply("1"), reply("2"))
    async with serving(path) as server, aiohttp.ClientSession() as http:
        for body in POSTED, {"id": "chat", "trigger": "regenerate-assistant-message"}:
            assert read_message(await (await http.post(server.url, json=body)).read()).text == "1"
