"""The command line, as a subprocess: in pipes, and at a real pseudo-terminal."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from rxaisdk import read_message
from rxaisdk.testing import demo_server

from .helpers import (
    ANSWERED,
    ASKING,
    DATA,
    DONE,
    FINISH,
    USER,
    call,
    data,
    delta,
    output,
    reply,
    sse,
    text,
)
from .sockets import RawServer, chunked, head, response

COMMAND = [sys.executable, "-m", "rxaisdk"]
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


async def run(*arguments, stdin=b""):
    done = await asyncio.to_thread(
        subprocess.run, [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True
    )
    assert b"Traceback" not in done.stderr
    return done.returncode, done.stdout.decode(), done.stderr.decode()


class Screen:
    def __init__(self, process, reader, descriptor):
        self.process, self._reader, self._descriptor, self.text = process, reader, descriptor, ""

    async def expect(self, wanted):
        self.text += (await asyncio.wait_for(self._reader.readuntil(wanted.encode()), 30)).decode()

    def type(self, keys):
        os.write(self._descriptor, keys.encode())


@asynccontextmanager
async def terminal(*arguments, **variables):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {
        "TERM": "xterm-256color",
        "COLUMNS": "100",
    }
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        login,
        *COMMAND,
        *map(str, arguments),
        stdin=theirs,
        env=environment | variables,
    )
    reader = asyncio.StreamReader(limit=2**24)
    loop = asyncio.get_running_loop()
    loop.add_reader(ours, lambda: reader.feed_data(os.read(ours, 2**16)))
    try:
        yield Screen(process, reader, ours)
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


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
    for command in [], ["demo"], ["chat"], ["replay"], ["check"]:
        assert "examples:\n  rxaisdk " in (await run(*command, "--help"))[1]


def test_a_reader_that_leaves_causes_no_traceback():
    command = [*COMMAND, "replay", SAMPLE, "--speed", "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
