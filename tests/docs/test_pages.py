"""Every example in the README and the docs runs, and every link leads somewhere."""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rxaisdk
from rxaisdk.testing import demo_server
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import RawServer, response

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return "_".join(page.relative_to(ROOT).with_suffix("").parts).replace("-", "_")


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.process
def test_the_readmes_example_runs_as_a_script():
    script, _ = blocks(PAGES[0], "python")
    done = subprocess.run(
        [sys.executable, "-X", "dev", "-c", script], capture_output=True, text=True
    )
    # On a busy machine, asyncio's debug mode also says which steps were slow.
    warnings = re.sub(r"Executing .* seconds\n", "", done.stderr)
    assert ("Booked" in done.stdout, warnings) == (True, "")


@pytest.mark.process
async def test_the_readmes_blocking_example_runs_as_a_script():
    async with demo_server(speed=100) as url:
        script = f"url = {url!r}\n" + blocks(PAGES[0], "python")[1]
        command = [sys.executable, "-X", "dev", "-c", script]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert ("cheapest" in done.stdout, done.stderr) == (True, "")


@pytest.mark.parametrize("page", [p for p in PAGES[1:] if blocks(p, "python")], ids=name_of)
async def test_a_pages_examples_run(page, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    async with demo_server(speed=100) as url:
        scope = {"url": url, "__name__": __name__}
        for block in blocks(page, "python"):
            result = eval(compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
            if inspect.isawaitable(result):
                await result
    assert caplog.text == ""


@pytest.mark.process
def test_the_examples_pass_a_type_checker(tmp_path):
    """Each page is a module with its code on the same lines, so errors point into the page."""
    for page in PAGES:
        lines, is_code = [], False
        for line in page.read_text("utf-8").splitlines():
            is_code &= line != "```"
            lines.append(line if is_code else "")
            is_code |= line == "```python"
        lines[0] = "url: str"
        (tmp_path / f"{name_of(page)}.py").write_text("\n".join(lines), "utf-8")
    config = tmp_path / "mypy.ini"
    config.write_text(
        f"[mypy]\nmypy_path = {ROOT}\ncheck_untyped_defs = True\nallow_redefinition = True\n"
        "follow_imports = silent\ndisable_error_code = top-level-await, import-untyped\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", config, tmp_path]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r".*: error: (?!.*outside async function).*", report)
    assert (errors, f"{len(PAGES)} source files" in report) == ([], True), "\n".join(errors)


@pytest.mark.process
async def test_the_command_line_examples_run(tmp_path):
    script = "".join(blocks(ROOT / "docs" / "cli.md", "sh"))
    command = ["sh", "-ec", f'rxaisdk() {{ "$0" -m rxaisdk "$@"; }}\n{script}', sys.executable]
    async with demo_server(speed=100) as url:
        options = {"cwd": tmp_path, "env": os.environ | {"URL": url}, "input": b""}
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


async def test_the_recipes_for_use_completion_and_use_object_work():
    scope = {"rxaisdk": rxaisdk, "ai": rxaisdk.operators, "HttpChatTransport": HttpChatTransport}
    for block in blocks(ROOT / "docs" / "operators.md", "python")[-2:]:
        exec(block, scope)
    plain = response(b'{"city": "Oslo"}', headers={"content-type": "text/plain"})
    async with RawServer.answering(response(), plain) as server:
        assert await scope["complete"](server.url, "Hi") == "Fine"
        assert [each async for each in scope["objects"](server.url, [1])] == [{"city": "Oslo"}]
    assert [request.body for request in server.requests] == [b'{"prompt":"Hi"}', b"[1]"]
