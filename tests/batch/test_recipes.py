"""Batches as users meet them: the regression recipe, the notebook, and a type checker."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rxaisdk.relay import serve
from rxaisdk.testing import ScriptedTransport

from ..support.cli import run
from ..support.streams import reply

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.process


async def test_the_recipe_fails_on_a_regression_and_on_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "batches.md").read_text("utf-8")
    Path("test_answers.py").write_text(re.search(r"# test_answers.py.*?(?=```)", page, re.S)[0])
    Path("cases.csv").write_text("question;expected\nLegs?;ten\nGas?;CO2\nCity?;Oslo\n")
    answers = {"Legs?": "Ten.", "Gas?": "Air.", "City?": "Oslo."}

    async def outcome():
        command = [sys.executable, "-m", "pytest", "-q", "test_answers.py"]
        options = {"env": os.environ | {"URL": url}, "capture_output": True, "text": True}
        return (await asyncio.to_thread(subprocess.run, command, **options)).stdout

    async with serve(ScriptedTransport(lambda r: reply(answers[r.messages[-1].text]))) as url:
        await run("batch", url, "cases.csv", "--out", "last-week.jsonl")
        assert "\n2 passed, 1 xfailed" in await outcome()
        answers["City?"] = "Bergen."
        printed = await outcome()
    assert "FAILED test_answers.py::test_answer[City?]" in printed
    assert "\n1 failed, 1 passed, 1 xfailed" in printed


async def test_the_notebook_runs_to_its_end_on_a_route_of_the_users():
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "notebooks" / "6-batches.ipynb", 4)
    transport = ScriptedTransport(lambda _: reply("Mine"))
    async with serve(transport) as url:
        for cell in notebook.cells:
            cell.source = cell.source.replace("url = None", f"url = {url!r}")
        await nbclient.NotebookClient(notebook).async_execute()
    assert len(transport.requests) == 240


def test_a_type_checker_catches_a_misspelt_option():
    program = (
        "from rxaisdk.batch import load_prompts, run_batch\n"
        "from rxaisdk.transports import HttpChatTransport\n"
        "run_batch(HttpChatTransport(''), load_prompts('-'), retry=None, rate=5)\n"
        "run_batch(HttpChatTransport(''), ['Hi'], retyr=None)\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "-c", program]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r'<string>:(\d): error: .*?"(\w+)"', printed) == [("4", "retyr")]
