"""Nothing that is done to a value, or built on a snapshot, reaches any other."""

import copy
import json
import pickle
import random
from contextlib import suppress
from functools import reduce
from itertools import accumulate
from random import Random

import pandas
import pytest

from rxaisdk import (
    ChatError,
    ChatSnapshot,
    DataUIPart,
    MessageMetadataEvent,
    ResetStepEvent,
    UIMessage,
    apply_event,
    read_message,
)

from ..support.generate import valid_turn
from ..support.streams import (
    EVERY_CHUNK,
    FINISH,
    STEP,
    USER,
    call,
    collect,
    data,
    delta,
    events,
    output,
    reply,
    scripted,
    sse,
    streamed_input,
)

ROWS = [{"n": 2, "tags": ["b"]}, {"n": 1, "tags": []}]
EDITS = {
    dict: [lambda d: d.update(x=1), lambda d: d.setdefault("x"), lambda d: d.popitem()],
    list: [lambda s: s.append(1), lambda s: s.reverse(), lambda s: s.__imul__(2)],
}


def vandalise(value):
    """Try to change every container that the public fields of `value` lead to."""
    if hasattr(value, "__attrs_attrs__"):
        children = [getattr(value, field.name) for field in value.__attrs_attrs__]
    else:
        children = value.values() if isinstance(value, dict) else value
    for child in list(children):
        if hasattr(child, "__attrs_attrs__") or isinstance(child, (dict, list, tuple)):
            vandalise(child)
    for kind, edits in EDITS.items():
        for edit in [*edits, lambda it: it.clear()] if isinstance(value, kind) else ():
            with suppress(TypeError, KeyError):
                edit(value)


async def test_no_edit_by_a_subscriber_reaches_the_chat():
    chat, transport = scripted(EVERY_CHUNK, reply("a"))
    untouched, other = scripted(EVERY_CHUNK, reply("a"))
    chat.events.subscribe(vandalise)
    chat.approvals.subscribe(vandalise)
    chat.snapshots.subscribe(lambda snapshot: vandalise(snapshot.messages))
    for each in chat, untouched:
        await each.send_text("1")
        await each.send_text("2")
    assert transport.requests[1].messages[1].to_json() == other.requests[1].messages[1].to_json()


async def test_what_the_caller_goes_on_changing_was_copied():
    chat, transport = scripted(reply("a"), reply("b"))
    settings = {"tags": ["a"]}
    await chat.send_message(UIMessage("u", "user", [DataUIPart("settings", settings)], settings))
    settings["tags"].append("b")
    await chat.send_text("Next")
    sent = transport.requests[1].to_json()["messages"][0]
    assert sent["metadata"] == sent["parts"][0]["data"] == {"tags": ["a"]}


def test_json_is_read_only_yet_passes_for_the_real_thing():
    part = read_message(sse(call(), output(value=ROWS), FINISH)).parts[0]
    with pytest.raises(TypeError, match="deepcopy"):
        part.output.sort(key=lambda row: row["n"])
    for shown in part.output, pickle.loads(pickle.dumps(part)).output:
        with pytest.raises(TypeError, match="deepcopy"):
            shown[0]["n"] = 3
    assert part.output is part.output  # So reading it costs nothing, whatever its size.
    assert isinstance(part.output, list) and isinstance(part.output[0], dict)
    assert (json.dumps(part.output), repr(part.output)) == (json.dumps(ROWS), repr(ROWS))
    assert pandas.DataFrame(part.output).equals(pandas.DataFrame(ROWS))
    copies = copy.deepcopy(part.output), copy.deepcopy(part).output, part.output_as(list)
    for own in *copies, part.to_json()["output"]:
        own[0]["tags"].clear()
        own.pop()
    assert part.output == ROWS


async def test_a_deep_copy_that_goes_back_into_a_chat_is_copied_again():
    own = copy.deepcopy(read_message(sse(data("rows", ROWS), FINISH)))
    chat, _ = scripted(messages=[USER, own])
    seen = collect(chat.snapshots)
    own.parts[0].data.clear()
    assert seen[0].messages[1].parts[0].data == ROWS


def test_a_discarded_reset_leaves_no_trace():
    base = reduce(apply_event, events(delta("a"), STEP), ChatSnapshot())
    apply_event(base, ResetStepEvent())
    assert apply_event(base, *events(delta("b"))).messages[-1].parts[0].text == "ab"


@pytest.mark.parametrize("seed", range(60))
def test_branches_are_independent(seed):
    random = Random(seed)
    turn = events(*valid_turn(random))
    strays = [*turn, *[ResetStepEvent()] * 5, *events(STEP, *streamed_input("[", id="0"))]
    snapshot = ChatSnapshot()
    for event, expected in zip(
        turn, list(accumulate(turn, apply_event, initial=ChatSnapshot()))[1:], strict=True
    ):
        with suppress(ChatError):
            reduce(apply_event, random.choices(strays, k=random.randrange(3)), snapshot)
        snapshot = apply_event(snapshot, event)
        assert snapshot == expected


def keys_of(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in members:
        yield (*path, key)
        yield from keys_of(child, (*path, key)) if isinstance(child, (dict, list)) else ()


def test_streaming_input_never_loses_what_it_has_shown():
    spelled = (
        r'{"a":12.5,"b":[-1e+3,2E-2,0.1],"c":"v1. 2e \" 3. \\","d":"\u00e9\ud83d\ude00","e":7.0}'
    )
    snapshots = accumulate(events(*streamed_input(*spelled)), apply_event, initial=ChatSnapshot())
    inputs = [snapshot.messages[-1].parts[0].input or {} for snapshot in list(snapshots)[1:]]
    assert inputs[len('{"a":12.')] == {"a": 12}
    assert inputs[spelled.index("v1.") + 3]["c"] == "v1."
    assert inputs[-1] == json.loads(spelled)
    for count in range(len(spelled)):
        assert set(keys_of(inputs[count])) <= set(keys_of(inputs[count + 1])), spelled[: count + 1]


@pytest.mark.parametrize("seed", range(20))
def test_each_snapshot_has_the_metadata_merged_so_far_in_whatever_order_it_is_read(seed):
    rng = random.Random(seed)

    def tree(depth):
        leaves = [1, True, None, [1], *([tree(depth - 1)] * 4 if depth else [])]
        return {key: rng.choice(leaves) for key in rng.sample("abc", rng.randrange(3))}

    def merged(old, new):
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return new
        return old | {key: merged(old.get(key), item) for key, item in new.items()}

    first = copy.deepcopy(UIMessage("m", "assistant", (), tree(2)))
    steps = [(ChatSnapshot([first]), copy.deepcopy(first.metadata))]
    for _ in range(80):
        (snapshot, expected), update = (
            steps[-1] if rng.random() < 0.9 else rng.choice(steps),
            tree(2),
        )
        event = copy.deepcopy(MessageMetadataEvent(update))
        steps.append((apply_event(snapshot, event), merged(expected, update)))
    for snapshot, expected in rng.sample(steps, len(steps)):
        assert repr(snapshot.reply.metadata) == repr(expected)
