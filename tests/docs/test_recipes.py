"""The recipes give the right results, beyond running."""

import re
from pathlib import Path

from rxaisdk import ChatController, FileUIPart, UIMessage, load_messages, read_message
from rxaisdk.testing import ScriptedTransport

from ..support.streams import FINISH, reply, text

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")


def recipe(name):
    """What the page defines under `name`, without running the example that follows it."""
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    scope = {}
    exec(next(block for block in blocks if name in block).split("\n\n\nchat")[0], scope)
    return scope[name]


async def test_a_trimmed_history_keeps_the_system_message_and_begins_with_a_question():
    transport = ScriptedTransport(lambda _: reply("Fine"))
    system = load_messages([{"role": "system", "content": "Be brief"}])
    chat = ChatController(recipe("LastQuestions")(transport), messages=system)
    for n in range(12):
        await chat.send_text(f"{n}")
    posted = [message.text for message in transport.requests[-1].messages]
    assert (posted[:3], len(posted), len(chat.snapshot.messages)) == (
        ["Be brief", "2", "Fine"],
        20,
        25,
    )


def test_images_are_saved_under_names_of_our_own(tmp_path):
    inline = FileUIPart.from_bytes(b"PNG", filename="../evil.png")
    parts = inline, FileUIPart("http://127.0.0.1/a.png", "image/png")
    recipe("save_images")(UIMessage("m", "assistant", parts), tmp_path / "images")
    (saved,) = tmp_path.rglob("*.png")
    assert (saved.parent.name, saved.read_bytes()) == ("images", b"PNG")


def test_citations_are_cut_by_utf_16_units():
    source = {"type": "source", "sourceType": "url", "id": "s"}
    end = {"citations": [{"source": source, "startIndex": 3, "endIndex": 9}]}
    *chunks, last = text("😀 Bergen is wet")
    (part,) = read_message([*chunks, last | end, FINISH]).parts
    assert [passage for passage, _ in recipe("cited_passages")(part)] == ["Bergen"]
