"""Opening what users have stored: transcripts, and HAR files that are mostly other traffic."""

import base64
import json
import random
import tempfile
from functools import partial
from pathlib import Path

from rxaisdk import dump_messages, load_messages, read_message

from ..support.har import entry, user
from . import workloads
from .batch import command
from .interfaces import cpu


def transcripts():
    answer = {"parts": read_message(workloads.agent(0.05).events).to_json()["parts"]}
    print("| Messages | `load_messages`, µs each | `dump_messages`, µs each |\n|--:|--:|--:|")
    for count in 100, 10_000:
        history = enumerate(workloads.history(count))
        stored = json.dumps([message | answer if n % 2 else message for n, message in history])
        actions = partial(load_messages, stored), partial(dump_messages, load_messages(stored))
        load, dump = (cpu(action) / count * 1e6 for action in actions)
        print(f"| {count:,} | {load:.0f} | {dump:.0f} |", flush=True)


def write_har(path, megabytes):
    """For each megabyte, a turn of 400 tokens and four images."""
    picture = base64.b64encode(random.Random(0).randbytes(183_000)).decode()
    image = entry(None, picture, headers={"content-type": "image/png"}, url="/a", encoding="base64")
    images, body = f",{json.dumps(image)}" * 4, b"".join(workloads.text(0.05).events).decode()
    with path.open("w") as file:
        file.write('{"log": {"entries": [')
        for n in range(megabytes):
            turn = entry({"id": "c", "message": user(f"u{n}")}, body.replace("reply", f"a{n}"))
            file.write("," * bool(n) + json.dumps(turn) + images)
        file.write("]}}")


def report():
    transcripts()
    print("\n| `rxaisdk check` on a HAR of | CPU s | Peak MiB |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "export.har")
        for megabytes in 1, 100, 1000:
            write_har(path, megabytes)
            seconds, peak = command("check", path)
            print(
                f"| {path.stat().st_size / 1e6:,.0f} MB | {seconds:.1f} | {peak:.0f} |", flush=True
            )
