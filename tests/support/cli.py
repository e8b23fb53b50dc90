"""Running the command line: in pipes, and at a real pseudo-terminal."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

COMMAND = [sys.executable, "-m", "rxaisdk"]


async def run(*arguments, stdin=b"", **options):
    done = await asyncio.to_thread(
        subprocess.run,
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        **options,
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
