"""The public names: typed, documented, and complete."""

import ast
import importlib
import inspect
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import rxaisdk
from rxaisdk.protocol.model.codec import WireValue
from rxaisdk.protocol.model.value import value

from ..support.streams import EVERY_CHUNK, parse

ROOT = Path(__file__).parents[2]
SUBPACKAGES = [
    "operators",
    "view",
    "transports",
    "recording",
    "blocking",
    "relay",
    "batch",
    "registry",
    "testing",
    "notebook",
]
MODULES = ["rxaisdk", *(f"rxaisdk.{name}" for name in SUBPACKAGES)]


@pytest.mark.process
def test_a_users_type_checker_sees_the_right_types():
    command = [sys.executable, "-m", "mypy", "--strict", "tests/docs/typing_checks.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_each_event_is_exported_has_a_rule_and_is_in_the_fixture():
    exported = {getattr(rxaisdk, name) for name in rxaisdk.__all__ if name.endswith("Event")}
    assert exported - {rxaisdk.UIStreamEvent} == set(get_args(rxaisdk.UIStreamEvent))
    others = [rxaisdk.UnknownStreamEvent("new"), rxaisdk.AbortEvent(), rxaisdk.ErrorEvent("x")]
    snapshot, events = rxaisdk.ChatSnapshot(), [*parse(EVERY_CHUNK), *others]
    for event in events:
        snapshot = rxaisdk.apply_event(snapshot, event)
    assert set(map(type, events)) == set(get_args(rxaisdk.UIStreamEvent))


@pytest.mark.parametrize("kind", [float, bytes | None, list[str], tuple[float, ...], int | str])
def test_a_wire_field_that_would_be_coerced_is_refused_at_once(kind):
    with pytest.raises(TypeError, match="no exact hook"):
        value(type("New", (WireValue,), {"__annotations__": {"field": kind}}))


def undocumented(name, item):
    if (inspect.isclass(item) or inspect.isfunction(item)) and not item.__doc__:
        yield name
    if inspect.isclass(item):
        for member, found in vars(item).items():
            function = getattr(found, "fget", None) or getattr(found, "__func__", found)
            is_ours = inspect.isfunction(function) and function.__name__ == member
            if is_ours and member[0] != "_" and not inspect.getdoc(getattr(item, member)):
                yield f"{name}.{member}"


@pytest.mark.parametrize("name", MODULES)
def test_each_public_name_has_a_docstring(name):
    module = importlib.import_module(name)
    assert [n for each in module.__all__ for n in undocumented(each, getattr(module, each))] == []


def test_only_the_protocol_touches_a_snapshots_private_fields():
    private = {"_head", "_progress", "_reply", "_draft"}
    touches = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "rxaisdk").rglob("*.py")
        if "protocol" not in path.relative_to(ROOT).parts
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr in private
        if getattr(node.value, "id", None) != "self"
    ]
    assert touches == []


@pytest.mark.process
def test_the_documented_command_builds_a_reference_of_every_name(tmp_path):
    manual = (ROOT / "docs" / "development.md").read_text("utf-8")
    words = next(line for line in manual.splitlines() if line.startswith("pdoc ")).split()
    words[words.index("site")] = tmp_path
    done = subprocess.run([sys.executable, "-m", *words], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "does not resolve" in done.stderr) == (0, False)
    assert "resume_url" in (tmp_path / "rxaisdk" / "transports.html").read_text("utf-8")


def test_dir_shows_the_public_names_alone():
    assert set(dir(rxaisdk)) == {*rxaisdk.__all__, *SUBPACKAGES}
