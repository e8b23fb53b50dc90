"""The commands: in this process, in pipes, and at a real pseudo-terminal."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

from rxaisdk import ChatController, Retry, read_message
from rxaisdk import operators as ai
from rxaisdk.cli.dispatch import COMMANDS
from rxaisdk.recording import RecordingTransport
from rxaisdk.testing import ScriptedTransport, demo_server
from rxaisdk.transports import HttpChatTransport

from ..support.cli import COMMAND, run, terminal
from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import (
    ANSWERED,
    ASKING,
    DATA,
    DONE,
    FINISH,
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

SAMPLE = str(DATA / "recording-v1.jsonl")
EVIL = "\x1b]0;owned\x07\x1b[2J\x9b1m[red]&#27;&#13;<b>"
HOSTILE = sse(
    *text(EVIL, f"[link]({EVIL})\n\n```{EVIL}\n{EVIL}"),
    *text(EVIL, kind="reasoning"),
    call(EVIL, EVIL, EVIL),
    output(EVIL, EVIL),
    data(EVIL, {"label": EVIL, "progress": 0.5}),
    {"type": EVIL},
    {"type": "source-url", "sourceId": "s", "url": EVIL, "title": EVIL},
    {"type": "error", "errorText": EVIL},
)


@pytest.mark.parametrize(
    ("flags", "ending"), [([], "booked nothing"), (["--approve"], "Booked: seat")]
)
async def test_the_demo_denies_with_no_terminal_unless_told(flags, ending):
    status, out, _ = await run("demo", "--speed", "inf", *flags)
    assert status == 0
    for shown in (
        "scripted",
        "Reasoning:",
        "67% Searching",
        "search_trains running",
        "needs approval",
        ending,
    ):
        assert out.count(shown) >= 1
    assert "\x1b" not in out


@pytest.mark.process
async def test_the_demo_asks_at_a_terminal():
    async with terminal("demo", "--speed", "20") as screen:
        await screen.expect("Approve? [y/N]")
        screen.type("y\n")
        await screen.expect("station")
        assert await screen.process.wait() == 0


async def test_one_shot_chat_takes_curls_options_and_records(tmp_path):
    async with RawServer.answering() as server:
        options = [
            "-H",
            "X-Key: a: b",
            "--body",
            '{"model": "m"}',
            "--json",
            "--record",
            tmp_path / "r",
        ]
        status, out, _ = await run("chat", server.url, *options, stdin=b"From a pipe\n")
        assert (status, json.loads(out)["parts"][-1]["text"]) == (0, "Fine")
        status, _, err = await run("chat", server.url, "Hi", *options)
        assert (status, "--overwrite" in err) == (2, True)
    (request,) = server.requests
    assert (request.headers["x-key"], json.loads(request.body)["model"]) == ("a: b", "m")
    assert await run("replay", tmp_path / "r") == (0, "> From a pipe\n\nFine\n", "")


async def test_a_failed_turn_exits_1_and_keeps_its_text():
    async with RawServer.answering(head() + chunked(sse(delta("Half")), end=False)) as server:
        status, out, err = await run("chat", server.url, "Hi")
    assert (status, out, "was lost" in err) == (1, "Half\n", True)


@pytest.mark.process
async def test_ctrl_c_stops_the_turn_and_the_chat_goes_on():
    async with RawServer.answering(
        head() + chunked(sse(delta("Half")), end=False), keep_open=True
    ) as server:
        async with terminal("chat", server.url) as screen:
            for wanted, keys in [
                ("> ", "One\n"),
                ("Half", "\x03"),
                ("Stopped.", ""),
                ("> ", "Two\n"),
                ("Fine", ""),
                ("> ", "\x04"),
            ]:
                await screen.expect(wanted)
                screen.type(keys)
            assert await screen.process.wait() == 0
    assert len(json.loads(server.requests[1].body)["messages"]) == 3


@pytest.mark.process
@pytest.mark.parametrize("command", [["replay"], ["replay", "--events"], ["check"]])
async def test_control_characters_never_reach_the_terminal(tmp_path, command):
    (tmp_path / "r").write_bytes(HOSTILE)
    _, out, err = await run(*command, tmp_path / "r")
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", out + err)
    async with terminal(*command, tmp_path / "r", NO_COLOR="1") as screen:
        await screen.expect("this stream" if command == ["check"] else "Error: ")
    assert "[red]" in screen.text
    assert not re.search("\x1b]|\x07|\x9b|\x1b\\[2J|\x1b\\[[0-9;]*3[0-8]m", screen.text)


async def test_replay_shows_a_reply_once_and_lists_events():
    status, out, _ = await run("replay", SAMPLE, "--speed", "1000")
    assert (status, out.count("I found three"), out.count("● book_train")) == (0, 1, 1)
    lines = (await run("replay", SAMPLE, "--events"))[1].splitlines()
    assert len(lines) == 121 + 2


async def test_check_exits_0_1_or_2(tmp_path):
    async with demo_server(speed=50) as url:
        assert await run("check", url) == (
            0,
            "useChat accepts this stream: 95 events, 0 errors, 0 warnings.\n",
            "",
        )
    status, out, _ = await run("check", "-", "--json", stdin=sse(delta("a"), FINISH, DONE))
    assert (status, json.loads(out)["findings"][0]["event"]) == (1, 1)
    (tmp_path / "m").write_text(json.dumps([USER, read_message(sse(*ASKING)).to_json()]))
    assert (await run("check", "-", "--messages", tmp_path / "m", stdin=sse(*ANSWERED)))[0] == 0
    async with RawServer.answering(response(sse(*reply("a")), 500)) as server:
        assert (await run("check", server.url))[0] == 1
    for misuse in (
        [tmp_path / "none"],
        ["-", "--body", "[]"],
        ["-", "-H", "SECRET"],
        ["ftp://SECRET"],
    ):
        status, _, err = await run("check", *misuse)
        assert (status, "SECRET" in err) == (2, False)


async def test_help_has_examples():
    for command in [], *([name] for name, *_ in COMMANDS):
        assert "examples:\n  rxaisdk " in (await run(*command, "--help"))[1]


@pytest.mark.process
def test_a_reader_that_leaves_causes_no_traceback():
    command = [*COMMAND, "replay", SAMPLE, "--speed", "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.process
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is full")
async def test_a_full_disk_stops_each_command_with_one_line():
    endless = head() + chunked(sse(*text("Half")), end=False)
    async with RawServer.answering(endless, keep_open=True) as server:
        for arguments in (
            ["chat", server.url, "Hi"],
            ["chat", server.url, "Hi", "--json"],
            ["demo"],
            ["replay", SAMPLE, "--speed", "5"],
            ["check", SAMPLE],
            ["--help"],
        ):
            with open("/dev/full", "w") as full:
                options = {"stdin": subprocess.DEVNULL, "stdout": full, "stderr": subprocess.PIPE}
                done = await asyncio.to_thread(subprocess.run, [*COMMAND, *arguments], **options)
            line = b"rxaisdk: cannot write the output: No space left on device\n"
            assert (done.returncode, done.stderr.removeprefix(b"Fine\n")) == (2, line), arguments


@pytest.mark.process
def test_the_overview_loads_no_command():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True).stderr.split()
    assert "rxaisdk.cli.dispatch" in loaded
    assert not {"rich", "aiohttp"} & set(loaded)


async def test_a_message_may_follow_an_option_or_start_with_a_dash():
    async with RawServer.answering() as server:
        assert (await run("chat", server.url, "--approve", "One"))[0] == 0
        assert (await run("chat", "--approve", server.url, "--", "-5"))[0] == 0
    sent = [json.loads(request.body)["messages"][0]["parts"] for request in server.requests]
    assert [parts[0]["text"] for parts in sent] == ["One", "-5"]


@pytest.mark.parametrize(
    ("stdin", "problem"),
    [(b"a" * (2**26 + 1), "limit of 64 MiB"), ("Hi".encode("utf-16"), "not UTF-8")],
    ids=["large", "utf-16"],
)
async def test_a_message_that_cannot_be_sent_is_refused(stdin, problem):
    async with RawServer.answering() as server:
        status, _, err = await run("chat", server.url, stdin=stdin)
    assert (status, problem in err, server.requests) == (2, True, [])


async def test_strict_fails_on_a_warning():
    lax = sse(*reply("a")[:-1])
    assert (await run("check", "-", stdin=lax))[0] == 0
    status, out, _ = await run("check", "-", "--strict", stdin=lax)
    assert (status, "useChat accepts" in out, "--strict" in out) == (1, True, True)
    assert (await run("check", SAMPLE, "--strict"))[0] == 0


async def test_a_file_with_several_chats_lists_them_and_one_can_be_picked(tmp_path):
    answers = ScriptedTransport([reply("Sunny"), reply("At 9:40"), reply("Rain")])
    transport = RecordingTransport(answers, tmp_path / "r")
    weather, trains = (ChatController(transport, id=id) for id in ("weather", "trains"))
    for chat, question in (weather, "Today?"), (trains, "When?"), (weather, "Tomorrow?"):
        await chat.send_text(question)
    status, out, err = await run("replay", tmp_path / "r")
    assert err.splitlines()[1:] == ["  weather  2 requests  Today?", "  trains  1 request  When?"]
    assert (status, " ".join(out.split())) == (
        0,
        "Chat weather > Today? Sunny > Tomorrow? Rain Chat trains > When? At 9:40",
    )
    picked = await run("replay", "-", "--chat", "trains", stdin=(tmp_path / "r").read_bytes())
    assert picked == (0, "> When?\n\nAt 9:40\n", "")
    status, _, err = await run("check", tmp_path / "r", "--chat", "other")
    assert (status, "weather, trains" in err) == (2, True)


async def test_check_names_the_response_and_does_not_blame_the_server_for_a_stop(tmp_path):
    path = tmp_path / "r.jsonl"
    answers = response(b"Busy", 429, {}), head() + chunked(sse(START, *text("a")[:-1]), end=False)

    async def handle(request, writer):
        writer.write(answers[len(server.requests) - 1])
        return len(server.requests) > 1

    async with RawServer(handle) as server:
        transport = RecordingTransport(HttpChatTransport(server.url), path)
        async with ChatController(transport, retry=Retry(delay=0)) as chat:
            chat.events.pipe(ai.text_deltas()).subscribe(lambda _: chat.stop())
            await chat.send_text("Hi")
    status, out, _ = await run("check", path)
    assert (status, out.startswith("error in response 1: the request was refused")) == (1, True)
    assert out.endswith("A request got no stream: 3 events, 1 error, 0 warnings.\n")
