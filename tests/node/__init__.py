"""Running the real `ai` package under Node."""

import functools
import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent


def is_available():
    return bool(shutil.which("node") and shutil.which("npm"))


@functools.cache
def install(folder=HERE):
    wanted = (folder / "package.json").read_text()
    stamp = folder / "node_modules" / ".installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        command = [shutil.which("npm"), "install", "--no-package-lock", "--loglevel=error"]
        subprocess.run(command, cwd=folder, check=True)
        stamp.write_text(wanted)


def run(script, given=None):
    """Run a script that reads JSON on stdin and writes JSON on stdout."""
    install()
    done = subprocess.run(
        ["node", HERE / script],
        input=json.dumps(given).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


@contextmanager
def serve(script, *arguments):
    """Run a script that prints the port that it listens on, and exits when stdin closes."""
    install((HERE / script).parent)
    command = ["node", HERE / script, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
