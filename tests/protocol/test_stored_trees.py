"""Stored rows that form a tree, or that belong to several chats."""

import csv
import json

import pytest

from rxaisdk import ChatSnapshot, ChatValueError, dump_messages, load_messages

from ..support.streams import DATA

INPUTS = DATA / "inputs"


def ids(messages):
    return " ".join(message.id for message in messages)


def rows(*pairs, key="parentId"):
    return [{"id": id, key: parent, "role": "user", "content": "."} for id, parent in pairs]


@pytest.mark.parametrize("name", ["chat-assistant-ui.json", "chat-rows-with-parents.json"])
def test_a_tree_gives_the_heads_branch_with_the_others_as_versions(name):
    messages = load_messages((INPUTS / name).read_bytes())
    assert (ids(messages), ids(ChatSnapshot(messages).versions(1))) == ("u1 a2 u2 a3", "a1 a2")
    assert load_messages(dump_messages(messages)) == messages
    again = load_messages(dump_messages(messages, versions=True))
    assert ChatSnapshot(again).versions(1) == ChatSnapshot(messages).versions(1)


def test_assistant_uis_parts_become_todays():
    stored = json.loads((INPUTS / "chat-assistant-ui.json").read_bytes())
    image = {"type": "image", "image": "data:image/png;base64,AA=="}
    stored["messages"][0]["message"]["attachments"] = [{"name": "a.png", "content": [image]}]
    messages = load_messages(stored)
    (call,) = messages[-1].tool_calls("depth")
    assert (call.input, call.output) == ({"lake": "Femunden"}, {"m": 150})
    assert messages[0].parts[0].media_type == "image/png"
    stored["messages"][-1]["message"]["content"][0] |= {"isError": True, "result": "No data"}
    assert load_messages(stored)[-1].tool_calls()[0].error_text == "No data"
    assert ids(load_messages(stored | {"headId": "a1"})) == "u1 a1"


@pytest.mark.parametrize(
    ("stored", "shown", "first_versions"),
    [
        (rows(("b", "a"), ("a", None)), "a b", "a"),
        (rows(("a", None), ("b", "a"), ("c", None), ("d", "c")), "c d", "a c"),
        (rows(("a", "0000"), ("b", "a"), ("c", "0000"), key="parentMessageId"), "c", "a c"),
        (rows((1, ""), (2, 1), (3, 1), key="parent_id"), "1 3", "1"),
        (rows((1, float("nan")), (2, 1.0), (3, 1.0)), "1 3", "1"),
        (rows(("a", None), ("b", None)), "a b", "a"),
        (rows(("a", "trace"), ("b", "trace")), "a b", "a"),
        (rows(("a", None), ("b", "a"), ("c", "deleted")), "a b c", "a"),
        ([*rows(("a", None), ("b", "a")), {"id": "c", "role": "user", "parts": []}], "a b c", "a"),
    ],
)
def test_rows_as_apps_store_them(stored, shown, first_versions):
    messages = load_messages(stored)
    assert (ids(messages), ids(ChatSnapshot(messages).versions(0))) == (shown, first_versions)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ("chat-rows-of-two-chats.json", "2 chats .`chatId` is 'A', 'B'"),
        ("chat-open-webui.json", "another app's format.*`role` and `parts`"),
        ("chat-rows.csv", "csv.DictReader"),
        ({"title": "Lakes", "mapping": {}}, "another app's format"),
        (rows(("a", None), ("b", "c"), ("c", "b")), "'b' form a circle"),
    ],
)
def test_what_is_not_one_chat_is_refused_with_its_cause(stored, cause):
    with pytest.raises(ChatValueError, match=cause):
        load_messages((INPUTS / stored).read_bytes() if isinstance(stored, str) else stored)


def test_the_rows_of_a_table_load():
    with (INPUTS / "chat-rows.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [m.text for m in load_messages(csv.DictReader(file))] == ["Lakes?", "Many."]
