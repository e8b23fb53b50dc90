"""The worked example of a transport, against npm `@cloudflare/ai-chat` under workerd."""

import asyncio
import json
import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from rxaisdk import (
    AiStreamError,
    ApprovalDecision,
    ChatConnectionError,
    ChatController,
    ChatHttpError,
    Reconnect,
)
from rxaisdk import operators as ai

from ..support.sockets import RawServer, response, serving

TESTS = Path(__file__).parents[1]
EXAMPLE = TESTS.parent / "docs" / "examples" / "cloudflare_agent.py"
Transport = runpy.run_path(str(EXAMPLE))["CloudflareAgentTransport"]


@pytest.fixture(scope="module")
def agent(node):
    with node.serve("cloudflare/serve.mjs") as origin:
        yield f"{origin}/agents/chat"


@pytest.fixture
async def chat(agent):
    async with ChatController(Transport(agent), tools={"locate": lambda _: "Oslo"}) as chat:
        yield chat


async def assert_stored(agent, chat):
    chat.snapshot.raise_for_error()
    stored = await Transport(agent).load(chat.id)
    assert [m.to_json() for m in stored] == [m.to_json() for m in chat.snapshot.messages]


async def release(agent, chat):
    async with aiohttp.request("GET", f"{agent}/{chat.id}/release") as released:
        assert released.ok


def first_text(chat):
    arrived = asyncio.Event()
    chat.events.pipe(ai.text_deltas()).subscribe(lambda _: arrived.set())
    return arrived.wait()


async def test_the_store_follows_turns_a_regenerate_and_an_edit(agent, chat):
    finishes = []
    chat.finishes.subscribe(finishes.append)
    first = (await chat.send_text("Hi → 你好")).messages[0]
    assert (chat.snapshot.reply.text, finishes[0].finish_reason) == ("Saw []", "stop")
    await chat.send_text("More")
    await assert_stored(agent, chat)
    await chat.regenerate()
    await assert_stored(agent, chat)
    assert len((await chat.send_text("Hello", message_id=first.id)).messages) == 2
    await assert_stored(agent, chat)


@pytest.mark.parametrize(
    ("prompt", "decisions", "seen"),
    [
        ("pay", [True], ["paid"]),
        ("pay", [False], ["Too dear"]),
        ("pay pay", [False, True], ["Too dear", "paid"]),
        ("pay locate", [True], ["Oslo", "paid"]),
        ("locate", [], ["Oslo"]),
    ],
)
async def test_the_store_has_the_chats_messages_after_decisions_and_results(
    agent, chat, prompt, decisions, seen
):
    await chat.send_text(prompt)
    if decisions:
        await chat.respond_to_approvals(
            ApprovalDecision(approval.approval_id, approved, None if approved else "Too dear")
            for approval, approved in zip(chat.pending_approvals, decisions, strict=True)
        )
    _, reply = chat.snapshot.raise_for_error().messages
    assert sorted(json.loads(reply.text.removeprefix("Saw "))) == seen
    await assert_stored(agent, chat)
    await chat.send_text("Thanks")
    await assert_stored(agent, chat)


async def test_a_chat_that_is_loaded_from_the_store_can_decide(agent, chat):
    await chat.send_text("pay")
    transport = Transport(agent)
    loaded = ChatController(transport, id=chat.id, messages=await transport.load(chat.id))
    loaded.approve(*loaded.pending_approvals)
    assert (await loaded.idle()).reply.text == 'Saw ["paid"]'
    await assert_stored(agent, loaded)


async def test_chats_on_one_transport_have_stores_of_their_own(agent):
    transport = Transport(f"{agent}/?token=t")
    chats = [ChatController(transport, id=name) for name in ("a", "a/b", "a?b é")]
    await asyncio.gather(*(chat.send_text(chat.id) for chat in chats))
    for chat in chats:
        await assert_stored(agent, chat)


async def test_an_error_keeps_what_has_arrived(chat):
    snapshot = await chat.send_text("fail")
    assert isinstance(snapshot.error, AiStreamError)
    assert (snapshot.error.error_text, snapshot.reply.text) == ("out of credit", "Saw ")
    assert (await chat.send_text("Hi")).raise_for_error().reply.text == "Saw []"


async def test_a_continuation_that_fails_before_its_first_chunk_is_an_error(chat):
    chat.approvals.subscribe(chat.approve)
    assert "no model" in str((await chat.send_text("pay", extra_body={"crash": True})).error)


async def test_a_reply_in_plain_text_is_complete(chat):
    snapshot = await chat.send_text("Hi", extra_body={"plain": True})
    assert snapshot.raise_for_error().reply.text == "Just text"


async def test_a_stop_ends_the_agents_turn(chat):
    turn = asyncio.ensure_future(chat.send_text("Hi", extra_body={"wait": True}))
    await first_text(chat)
    chat.stop()
    assert (await turn).reply.text == "Saw "
    # The agent takes one turn at a time, and the first would wait for ever.
    assert (await chat.send_text("Again")).raise_for_error().reply.text == "Saw []"


async def test_a_reply_with_no_call_can_be_continued(agent, chat):
    await chat.send_text("Hi")
    _, reply = (await chat.continue_turn()).messages
    assert reply.text.count("Saw []") == 2
    await assert_stored(agent, chat)


async def test_another_chat_resumes_the_running_response(agent, chat):
    assert (await chat.resume_stream()).raise_for_error().messages == ()
    turn = asyncio.ensure_future(chat.send_text("Hi", extra_body={"wait": True}))
    await first_text(chat)
    other = ChatController(Transport(agent), id=chat.id, messages=chat.snapshot.messages[:1])
    resumed = asyncio.ensure_future(other.resume_stream())
    await first_text(other)
    await release(agent, chat)
    assert (await resumed).messages == (await turn).messages
    await assert_stored(agent, other)


@pytest.mark.parametrize("prompt", ["Hi", "pay"])
async def test_it_reconnects_after_a_cut(agent, prompt):
    writers = []

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
            if len(cuts) == 1 and b'"replayComplete"' in data:
                cuts.append(await release(agent, chat))
        writer.close()

    async def forward(reader, writer):
        up_reader, up_writer = await asyncio.open_connection("127.0.0.1", URL(agent).port)
        writers.extend([writer, up_writer])
        await asyncio.gather(
            copy(reader, up_writer), copy(up_reader, writer), return_exceptions=True
        )

    cuts = []
    async with await asyncio.start_server(forward, "127.0.0.1", 0) as proxy:
        url = URL(agent).with_port(proxy.sockets[0].getsockname()[1])
        chat = ChatController(Transport(url), reconnect=Reconnect(delay=0.01))
        chat.approvals.subscribe(chat.approve)
        turn = asyncio.ensure_future(chat.send_text(prompt, extra_body={"wait": True}))
        await first_text(chat)
        cuts.append([writer.close() for writer in writers])
        await turn
    assert (len(cuts), chat.snapshot.reply.text.count("Saw")) == (2, 1)
    await assert_stored(agent, chat)


def test_it_runs_as_a_script(agent):
    for text in "Hi", "More":
        command, variables = (
            [sys.executable, "-X", "dev", EXAMPLE, "script", text],
            {"CHAT_URL": agent},
        )
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ('"Saw []"\n', "")
    assert len(asyncio.run(Transport(agent).load("script"))) == 4


async def play(frames):
    """The chat after a server has sent `frames`, in which the request's id is "r1"."""

    async def handle(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        posted = await socket.receive_json()
        for frame in frames:
            await socket.send_str(json.dumps(frame).replace('"r1"', json.dumps(posted["id"])))
        await socket.close()
        return socket

    async with serving([web.get("/demo", handle)]) as url:
        return await ChatController(Transport(url), id="demo").send_text("Ferries?")


LINES = map(json.loads, (TESTS / "data/inputs/cloudflare-frames.jsonl").read_text().splitlines())
*FRAMES, DONE = [line["frame"] for line in LINES if line["from"] == "server"]


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ([DONE], None),
        (["the app's own", [1], DONE | {"id": "other", "error": True}, DONE], None),
        ([DONE | {"outcome": "aborted"}], None),
        ([], "closed with code 1000"),
        ([DONE | {"outcome": "recovering"}], "lost its connection"),
        ([DONE | {"outcome": "skipped"}], "ended as skipped"),
        ([DONE | {"error": True, "body": "Failed to save the response."}], "Failed to save"),
    ],
)
async def test_the_last_frame_decides_the_outcome(ending, error):
    snapshot = await play([*FRAMES, *ending])
    assert snapshot.reply.text == "Three today."
    assert error in str(snapshot.error) if error else snapshot.error is None


async def test_a_response_whose_chunks_were_missed_is_no_success():
    assert isinstance((await play([DONE])).error, ChatConnectionError)


async def test_a_refusal_shows_no_token_and_a_redirect_is_not_followed():
    moved = response(b"", 307, {"location": "/elsewhere"})
    async with RawServer.answering(response(b"", 401, {}), moved, response()) as server:
        chat = ChatController(Transport(f"{server.url}?token=hunter2"))
        errors = [(await chat.send_text("Hi")).error for _ in range(3)]
    assert [type(error) for error in errors] == [ChatHttpError, ChatHttpError, ChatConnectionError]
    assert [error.status_code for error in errors[:2]] == [401, 307]
    assert "hunter2" not in "".join(line for e in errors for line in traceback.format_exception(e))
