"""Batches: reading large prompt files, and the error in the times of a paced load."""

import asyncio
import gc
import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy
import pandas

from rxaisdk.batch import load_prompts, load_results

from .interfaces import cpu

WRITERS = {
    "txt": lambda frame, path: path.write_text("\n".join(frame.question)),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "sharegpt.json": lambda frame, path: path.write_text(
        json.dumps(list(map(chat, frame.question)))
    ),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
# Chats a second, seconds to the first delta, deltas, and seconds between two. Each keeps 500 open.
LOADS = [(50, 2, 40, 0.2), (100, 1, 80, 0.05), (100, 0.2, 240, 0.02), (500, 0.2, 80, 0.01)]
TIMES = "time_to_first_token", "median_gap", "longest_gap", "duration"


def report():
    with tempfile.TemporaryDirectory() as folder:
        print("| `load_prompts`, CPU s | 10,000 rows | 100,000 rows |\n|---|--:|--:|")
        for suffix in WRITERS:
            times = (f"{loading(Path(folder), suffix, rows):.2f}" for rows in (10_000, 100_000))
            print(f"| {suffix} | {' | '.join(times)} |", flush=True)
        accuracy(Path(folder))


def chat(question):
    return {
        "conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": "No"}] * 2
    }


def loading(folder, suffix, rows):
    questions = [f"Is {n} prime, or not? Say why." for n in range(rows)]
    frame = pandas.DataFrame({"id": range(rows), "question": questions, "expected": "No"})
    WRITERS[suffix](frame, path := folder / f"prompts.{suffix}")
    return cpu(partial(load_prompts, path))


def accuracy(folder):
    """The worst of p50 to p99, against the times that the server took by its own clock."""
    print(f"\n| Chats a second | Deltas a second | {' | '.join(TIMES)} |\n|--:|--:|{'--:|' * 4}")
    for number, (rate, first, deltas, gap) in enumerate(LOADS):
        prompts, out = folder / "load.txt", folder / f"{number}.jsonl"
        prompts.write_text("Go\n" * 1000)
        serving = [sys.executable, "-m", __spec__.name, str(first), str(deltas), str(gap)]
        with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
            try:
                words = server.stdout.readline().strip(), prompts, "--rate", rate, "--out", out
                command = [sys.executable, "-m", "rxaisdk", "batch", *map(str, words), "--json"]
                said = json.loads(subprocess.check_output(command))
            finally:
                server.kill()
        truth = pandas.DataFrame(result.metadata[0] for result in load_results(out))
        cells = []
        for name in TIMES:
            known = numpy.quantile(truth[name], [0.5, 0.9, 0.95, 0.99], method="inverted_cdf")
            error = max(abs(numpy.array(list(said[name].values())) / known - 1))
            cells.append(f"{error:.1%}" + ", too busy" * (name in said["too_busy"]))
        print(f"| {rate} | {rate * deltas:,} | {' | '.join(cells)} |", flush=True)


async def serve(first, deltas, gap):
    clock = asyncio.get_running_loop().time

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        began, times = clock(), []
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        for number in range(int(deltas)):
            await asyncio.sleep(began + first + number * gap - clock())
            writer.write(b'data: {"type":"text-delta","id":"t","delta":"word "}\n\n')
            times.append(clock())
        gaps = sorted(b - a for a, b in pairwise(times))
        took = times[0] - began, gaps[len(gaps) // 2], gaps[-1], clock() - began
        finish = {"type": "finish", "messageMetadata": dict(zip(TIMES, took, strict=True))}
        writer.write(f"data: {json.dumps(finish)}\n\ndata: [DONE]\n\n".encode())
        writer.write_eof()
        await reader.read()
        writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=2048)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    gc.disable()  # The server's own pauses would count as the client's error.
    asyncio.run(serve(*map(float, sys.argv[1:])))
