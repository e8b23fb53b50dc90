"""What an edit or a regenerate replaces is kept, can be shown again, and can be stored."""

import itertools
import json
import pickle
import random

import pytest

from rxaisdk import ChatController, ChatValueError, dump_messages, load_messages
from rxaisdk.testing import ScriptedTransport

from ..support.streams import (
    ASKING,
    FINISH,
    START,
    Wire,
    collect,
    delta,
    reply,
    scripted,
    start,
    text,
    texts,
)


def counting(**options):
    numbers = itertools.count(1)
    return ChatController(ScriptedTransport(lambda _: reply(f"a{next(numbers)}")), **options)


def versions(snapshot, position):
    return [message.text for message in snapshot.versions(position)]


async def test_a_regenerate_keeps_the_reply_with_all_that_followed():
    chat, transport = scripted(reply("a1"), reply("b"), reply("a2"), reply("c"))
    first = (await chat.send_text("u1")).reply
    before = await chat.send_text("u2")
    after = await chat.regenerate(first.id)
    assert (versions(after, 1), after.version_index(1)) == (["a1", "a2"], 1)
    assert (versions(before, 1), versions(after, 0), versions(after, 2)) == (["a1"], ["u1"], [])
    chat.switch_version(-1, 0)
    assert texts(chat.snapshot) == ["u1", "a1", "u2", "b"]
    assert (versions(chat.snapshot, 1), chat.snapshot.version_index(1)) == (["a1", "a2"], 0)
    await chat.send_text("u3")
    assert [m.text for m in transport.requests[-1].messages] == ["u1", "a1", "u2", "b", "u3"]


async def test_a_regenerate_that_fails_loses_nothing():
    chat, _ = scripted(reply("a1"), [ConnectionResetError()])
    await chat.send_text("u")
    failed = await chat.regenerate()
    assert (texts(failed), versions(failed, 1), failed.version_index(1)) == (["u"], ["a1"], None)
    chat.switch_version(1, 0)
    assert (texts(chat.snapshot), chat.snapshot.error) == (["u", "a1"], None)


async def test_equal_versions_are_told_apart_and_each_switch_is_shown_and_saved():
    chat, _ = scripted([ConnectionResetError()], [ConnectionResetError()])
    id = (await chat.send_text("u")).messages[0].id
    await chat.send_text("u", message_id=id)
    chat.clear_error()
    shown, saved = (
        collect(chat.snapshots.map(lambda s: s.version_index(0))),
        collect(chat.checkpoints),
    )
    for version in 0, 0, -1:
        chat.switch_version(0, version)
    assert (shown, len(saved)) == ([1, 0, 1], 2)


async def test_a_switch_stops_the_turn_and_keeps_what_had_arrived():
    wire, stops = Wire(), []
    stored = [{"role": role, "content": role} for role in ("user", "assistant")]
    chat = ChatController(wire, messages=load_messages(stored), on_stop=lambda: stops.append(1))
    async with chat.regenerate():
        await wire.write(START, delta("half"))
        chat.switch_version(1, 0)
    assert (versions(chat.snapshot, 1), stops, wire.open) == (["assistant", "half"], [1], [])


async def test_an_approval_is_open_again_with_its_version():
    chat, _ = scripted(ASKING, reply("No call"))
    await chat.send_text("Hi")
    assert not (await chat.regenerate()).pending_approvals
    asked = collect(chat.approvals)
    chat.switch_version(1, 0)
    assert [approval.approval_id for approval in asked] == ["ok-c"]


async def test_a_place_that_is_not_there_is_misuse():
    chat = counting()
    snapshot = await chat.send_text("u")
    for position, version in (3, 0), (-3, 0), (1, 1), (2, 0), (0, -2):
        with pytest.raises(ValueError, match="there is no"):
            chat.switch_version(position, version)
    with pytest.raises(IndexError, match="no position 3 in a chat of 2"):
        snapshot.versions(3)


@pytest.mark.parametrize("seed", range(8))
async def test_random_edits_and_restarts_agree_with_a_plain_tree(seed):
    rng, numbers, children, path = random.Random(seed), itertools.count(), {(): []}, ()
    transport = ScriptedTransport(lambda _: reply(f"a{next(numbers)}"))
    chat = ChatController(transport)
    for _ in range(30):
        kind, position = rng.choice("ssegwwrlp"), rng.randrange(len(path) + 1)
        question = min(position, len(path) - 2) // 2 * 2
        if kind == "s" or not path:
            await chat.send_text(f"u{next(numbers)}")
        elif kind == "e":
            await chat.send_text(
                f"u{next(numbers)}", message_id=chat.snapshot.messages[question].id
            )
        elif kind == "g":
            await chat.regenerate(chat.snapshot.messages[question].id)
        elif kind == "w" and (choices := children[path[:position]]):
            chat.switch_version(position, version := rng.randrange(len(choices)))
            assert texts(chat.snapshot)[: position + 1] == [*path[:position], choices[version]]
        elif kind == "r":
            chat.remove_last_exchange()
            children[path[:-2]].remove(path[-2])
        elif kind == "l":
            stored = dump_messages(chat.snapshot.messages, versions=True)
            chat = ChatController(transport, messages=load_messages(stored))
        elif kind == "p":
            chat.seed_messages(pickle.loads(pickle.dumps(chat.snapshot)).messages)
        path = tuple(texts(chat.snapshot))
        for count in range(len(path) + 1):
            known = children.setdefault(path[:count], [])
            known += [text for text in path[count : count + 1] if text not in known]
            assert versions(chat.snapshot, count) == known


async def test_the_stored_text_is_a_list_unless_versions_are_asked_for():
    chat = counting()
    saved = collect(chat.checkpoints)
    await chat.send_text("u")
    await chat.regenerate()
    whole = json.loads(dump_messages(saved[-1], versions=True))
    assert whole["messages"] == json.loads(dump_messages(saved[-1]))
    assert [b["messages"][0]["parts"][1]["text"] for b in whole["branches"]] == ["a1"]
    with pytest.raises(ChatValueError, match=r"`branches\[0\]` does not fit"):
        load_messages(whole | {"messages": []})


def test_branches_within_branches_have_no_limit_of_depth():
    rows = [
        {"id": f"{kind}{n}", "parentId": f"x{n - 1}" if n else None, "role": "user", "content": "."}
        for n in range(1200)
        for kind in "xy"
    ]
    messages = load_messages({"headId": "y0", "messages": rows})
    text = dump_messages(pickle.loads(pickle.dumps(messages)), versions=True)
    assert len(json.loads(text)["branches"]) == 1200
    assert dump_messages(load_messages(text), versions=True) == text


async def test_a_cut_version_can_be_resumed_after_a_switch_away_and_back():
    whole = [start("m2"), *text("Half", " and whole"), FINISH]
    chat, _ = scripted(reply("a1"), [*whole[:3], ConnectionResetError()], resumes=[whole])
    await chat.send_text("u")
    await chat.regenerate()
    for version in 0, 1:
        chat.switch_version(1, version)
    assert (await chat.resume_stream()).reply.text == "Half and whole"


async def test_a_retry_after_a_switch_has_no_extras_of_the_other_branch():
    chat, transport = scripted([ConnectionResetError()], reply("a"), reply("b"))
    id = (await chat.send_text("u1")).messages[0].id
    await chat.send_text("u2", message_id=id, extra_body={"model": "large"})
    chat.switch_version(0, 0)
    await chat.retry_turn()
    assert transport.requests[-1].extra_body == {}
