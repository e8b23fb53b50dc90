"""Running the command line: in this process, in one of its own, and at a real pseudo-terminal."""

import asyncio
import io
import logging
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from unittest.mock import patch

import pytest

from rxaisdk.cli import main

COMMAND = [sys.executable, "-m", "rxaisdk"]


async def run(*arguments, stdin=b""):
    """The status, stdout and stderr of a command. It has a thread, so the test's servers go on.

    The standard streams are the whole process's: run one command at a time.
    """
    given = io.TextIOWrapper(io.BytesIO(stdin), "utf-8")
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    err = io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True)
    with (
        patch.multiple(sys, stdin=given, stdout=out, stderr=err),
        patch.dict(os.environ, COLUMNS="80"),
        _logging_to(err),
    ):
        status = await asyncio.to_thread(_status_of, list(map(str, arguments)))
    return _result(status, out.buffer.getvalue(), err.buffer.getvalue())


@contextmanager
def _logging_to(stream):
    """Show what the command logs, as Python would if pytest's handlers did not take it."""
    handler, ours = logging.StreamHandler(stream), threading.get_ident()
    handler.setLevel(logging.WARNING)
    handler.addFilter(lambda record: record.thread != ours)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _status_of(words):
    try:
        return main(words)
    except SystemExit as ending:
        return ending.code or 0


def _result(status, out, err):
    assert b"Traceback" not in err
    return status, out.decode(), err.decode()


async def run_process(*arguments, stdin=b"", **options):
    """As `run`, in a process of its own. The options are those of `subprocess.run`."""
    done = await asyncio.to_thread(
        subprocess.run,
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        **options,
    )
    return _result(done.returncode, done.stdout, done.stderr)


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
