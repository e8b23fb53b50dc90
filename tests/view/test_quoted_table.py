"""markdown-it-py before 4.3 raises IndexError on a table in a quote whose last line is empty."""

import re
from pathlib import Path

import pytest

from rxaisdk import TextUIPart, UIMessage, read_message, view

from ..support.cli import terminal

CAPTURE = Path(__file__).parents[1] / "data" / "inputs" / "quoted-table.sse"


@pytest.mark.parametrize("margin", ["", "> ", "  "])
@pytest.mark.parametrize("ending", ["", " ", "\t"])
def test_it_shows_as_a_table(margin, ending):
    lines = read_message(CAPTURE.read_bytes()).text.split("\n")
    text = "\n".join(margin + line for line in lines) + ending
    message = UIMessage("a", "assistant", [TextUIPart(text)])
    assert "<td>1</td>" in view.to_html(message)
    assert "| 1 |" in view.to_markdown(message)


@pytest.mark.process
async def test_it_shows_at_a_terminal():
    async with terminal("replay", CAPTURE) as screen:
        await screen.expect("\x1b[?25h")  # The cursor shows again at the end.
        assert await screen.process.wait() == 0
    shown = re.sub(r"\x1b\[[?\d;]*\w", "", screen.text)
    assert re.findall(r"▌ +(\w)", shown)[-2:] == ["a", "1"]
