"""Messages and snapshots as values: immutable, lossless, and typed on request."""

import copy
import dataclasses
import enum
import operator
import pickle
import subprocess
import sys
from datetime import date
from functools import reduce
from itertools import accumulate
from random import Random
from typing import Literal, TypedDict

import attrs
import pydantic
import pytest

from rxaisdk import (
    ChatProtocolError,
    ChatSnapshot,
    ChatValueError,
    DataUIPart,
    FileUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIMessage,
    UnknownUIPart,
    apply_event,
    read_message,
)

from ..support.generate import valid_turn
from ..support.streams import (
    EVERY_CHUNK,
    FINISH,
    STEP,
    USER,
    ask,
    call,
    data,
    delta,
    events,
    output,
    parse,
    sse,
    start,
    streamed_input,
    text,
)


def history(*chunks, seed=None):
    return list(accumulate(events(*chunks), apply_event, initial=seed or ChatSnapshot()))


def last_part(*chunks):
    return history(*chunks)[-1].messages[-1].parts[-1]


@pytest.mark.parametrize("seed", range(40))
def test_a_snapshot_is_the_same_whenever_it_is_read_and_whatever_is_built_on_it(seed):
    random = Random(seed)
    turn = events(*valid_turn(random))
    expected = [
        copy.deepcopy(snapshot)
        for snapshot in accumulate(turn, apply_event, initial=ChatSnapshot())
    ]
    unread = list(accumulate(turn, apply_event, initial=ChatSnapshot()))
    for index in random.sample(range(len(unread)), len(unread)):
        reduce(apply_event, events(delta("other", "0"), data("a", 0, id="x"), STEP), unread[index])
        assert reduce(apply_event, turn[index:], unread[index]) == expected[-1]
    assert unread == expected


def test_two_events_on_one_snapshot_give_independent_results():
    base = history(delta("a"))[-1]
    left, right = (apply_event(base, event) for event in events(delta("L"), delta("R")))
    assert [s.messages[-1].text for s in (right, base, left)] == ["aR", "a", "aL"]


def test_what_has_not_changed_is_the_same_object():
    seed = ChatSnapshot([UIMessage.from_json(USER)])
    *_, before, middle, after, finished = history(
        delta("a", "1"), call(), delta("b", "2"), delta("c", "2"), FINISH, seed=seed
    )
    assert finished.messages[1] is after.messages[1]
    assert after.messages[0] is seed.messages[0]
    for snapshot in middle, after:
        assert all(map(operator.is_, snapshot.messages[1].parts, before.messages[1].parts))


def test_values_are_frozen_hashable_picklable_and_brief():
    turn = parse(EVERY_CHUNK)
    snapshots = list(accumulate(turn, apply_event, initial=ChatSnapshot()))
    long = history(delta("x" * 10**5), call(input={"a": list(range(10**4))}))[-1]
    parts = [part for s in [*snapshots, long] for m in s.messages for part in (m, *m.parts)]
    for value in *turn, *snapshots, *parts:
        restored = pickle.loads(pickle.dumps(value))
        assert (restored, hash(restored)) == (value, hash(value))
        assert len(repr(value)) < 800
        with pytest.raises(AttributeError):
            value.status = 1


def test_a_streaming_part_is_an_ordinary_attrs_instance():
    part = last_part(delta("a"), delta("b"))
    assert attrs.evolve(part, state="done") == TextUIPart("ab", "done")
    match part:
        case TextUIPart(text):
            assert text == "ab"


def test_a_pickled_snapshot_goes_on_streaming():
    restored = pickle.loads(pickle.dumps(history(delta("a"))[-1]))
    assert history(delta("b"), seed=restored)[-1].messages[-1].parts == (
        TextUIPart("ab", "streaming"),
    )


def test_stored_json_comes_back_whole():
    approval = {"id": "p", "approved": True, "signature": "s", "inputSchemaInput": None, "new": [1]}
    stored = {
        "id": "m",
        "role": "assistant",
        "createdAt": None,
        "parts": [
            {"type": "text", "text": "a", "new": {"b": None}},
            {
                "type": "tool-a",
                "toolCallId": "c",
                "state": "output-available",
                "input": None,
                "output": None,
                "approval": approval,
                "toolName": "x",
            },
            {
                "type": "dynamic-tool",
                "toolName": "b",
                "toolCallId": "d",
                "state": "input-streaming",
                "dynamic": False,
            },
            {"type": "tool-invocation", "toolInvocation": {}},
            {"type": "hologram", "depth": 3},
        ],
    }
    original = copy.deepcopy(stored)
    message = UIMessage.from_json(stored)
    assert stored == original
    stored["parts"][0]["new"].clear()
    message.to_json()["parts"][0]["new"].clear()
    assert message.to_json() == original
    assert message.parts[-1] == UnknownUIPart("hologram", extra={"depth": 3})


def test_a_null_option_is_left_out_and_a_bad_field_is_named():
    assert UIMessage.from_json(USER | {"metadata": None}).to_json() == USER
    with pytest.raises(ChatProtocolError, match=r"`parts\[0\].text`: expected a string"):
        UIMessage.from_json(USER | {"parts": [{"type": "text", "text": 1}]})


def test_signed_values_go_back_as_they_came_whatever_a_reader_does():
    turn = events(
        call(input={"to": ["bob"]}), ask(approvalDescriptor={"a": 1}, inputSchemaInput={"b": 2})
    )
    snapshot = reduce(apply_event, turn, ChatSnapshot())
    before = snapshot.messages[-1].to_json()
    part, (pending,) = snapshot.messages[-1].parts[0], snapshot.pending_approvals
    for shown in (
        turn[0].input["to"],
        turn[1].approval_descriptor,
        part.input["to"],
        pending.input,
        part.approval.descriptor,
        part.approval.input_schema_input,
    ):
        shown.clear()
    assert snapshot.messages[-1].to_json() == before
    assert pending.input == {"to": ["bob"]}


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([], None),
        (['{"a": "x', "y"], {"a": "xy"}),
        (['{"a": 1, "b": tr'], {"a": 1}),
        (['{"a": 1, "b": Oslo'], {"a": 1}),
        (['{"a": "\ud83d', '\ude00"}'], {"a": "😀"}),
        (
            ['{"a": "\\ud83d", "b": 12345678901234567890}'],
            {"a": "\ud83d", "b": 12345678901234567890},
        ),
        (["nonsense"], None),
    ],
)
def test_streaming_input_is_the_json_so_far(pieces, expected):
    part = last_part(*streamed_input(*pieces))
    assert part.input == expected
    assert part.input_as(dict) is None


def test_half_an_emoji_is_never_shown():
    snapshots = history(*text("a\ud83d", "\ude00", "\ude00b\ud83d"))[1:]
    shown = [snapshot.messages[-1].parts[0].text for snapshot in snapshots]
    assert shown == ["", "a", "a😀", "a😀\ufffdb", "a😀\ufffdb\ufffd"]


def test_finish_step_leaves_text_open_and_an_output_goes_to_the_latest_call():
    body = sse(
        STEP,
        delta("a"),
        call(),
        {"type": "finish-step"},
        STEP,
        delta("b"),
        call(),
        output(),
        FINISH,
    )
    _, said, first, _, second = read_message(body).parts
    assert (said.text, first.state, second.state) == ("ab", "input-available", "output-available")


def test_a_reset_step_stays_dropped_when_an_earlier_call_streams_on():
    opening, first, second = streamed_input("[", "1")
    dropped = [data("a", 1), data("b", 2), {"type": "reset-step"}]
    message = read_message(sse(opening, first, STEP, *dropped, second, FINISH))
    assert [part.type for part in message.parts] == ["tool-tool", "step-start", "tool-tool"]


def test_metadata_merges_deeply_unless_told_otherwise():
    body = sse(*({"type": "finish", "messageMetadata": {"usage": {key: 1}}} for key in "ab"))
    assert read_message(body).metadata == {"usage": {"a": 1, "b": 1}}
    assert read_message(body, merge_metadata=operator.or_).metadata_as(dict) == {"usage": {"b": 1}}


def test_data_that_changes_from_one_to_true_changes():
    assert last_part(data("a", [1], id="x"), data("a", [True], id="x")).data[0] is True


def test_a_result_reaches_its_call_in_an_earlier_message_and_an_id_is_never_shared():
    earlier = read_message(sse(start("m"), call(), FINISH))
    seed = ChatSnapshot([earlier, UIMessage.from_json(USER)])
    first, _, last = history(start("m"), output(), delta("a"), seed=seed)[-1].messages
    assert (first.parts[0].output, last.text) == ("done", "a")
    assert last.id != "m"


class Size(enum.StrEnum):
    SMALL = "small"


FIELDS = {
    "count": int,
    "tags": list[str],
    "ratio": float,
    "size": Size,
    "day": date | None,
    "mode": Literal["a"],
}
GOOD = {"count": 1, "tags": ["a"], "ratio": 2, "size": "small", "day": "2026-01-02", "mode": "a"}
SHAPES = [
    dataclasses.make_dataclass("Data", FIELDS.items()),
    attrs.make_class("Attrs", {name: attrs.field(type=kind) for name, kind in FIELDS.items()}),
    TypedDict("Typed", FIELDS),
    pydantic.create_model("Model", **{name: (kind, ...) for name, kind in FIELDS.items()}),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_json_is_read_as_the_users_type(shape):
    expected = shape(**GOOD | {"size": Size.SMALL, "day": date(2026, 1, 2)})
    part = ToolUIPart("c", "t", ToolState.OUTPUT_AVAILABLE, GOOD, [GOOD], preliminary=True)
    assert part.input_as(shape) == expected
    assert part.output_as(list[shape]) == [expected]
    assert attrs.evolve(part, state=ToolState.OUTPUT_ERROR).output_as(shape) is None


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "bad",
    [
        {"count": "1"},
        {"count": True},
        {"count": 1.5},
        {"tags": "ab"},
        {"tags": [None]},
        {"size": "huge"},
        {"mode": "b"},
    ],
    ids=str,
)
def test_a_mismatch_names_its_path_and_nothing_is_coerced(shape, bad):
    with pytest.raises(ChatValueError, match=next(iter(bad))):
        DataUIPart("a", GOOD | bad).data_as(shape)


@dataclasses.dataclass
class Tree:
    name: str | int
    children: "list[Tree]"


def test_a_recursive_type_is_checked_at_every_level():
    leaf = {"name": 1, "children": []}
    assert DataUIPart("a", {"name": "a", "children": [leaf]}).data_as(Tree) == Tree(
        "a", [Tree(1, [])]
    )
    with pytest.raises(ChatValueError, match=r"children\[0\].children"):
        DataUIPart("a", {"name": "a", "children": [leaf | {"children": ""}]}).data_as(Tree)


def test_an_attachment_has_its_name_but_not_its_folder(tmp_path):
    (tmp_path / "a.png").write_bytes(b"hi")
    assert FileUIPart.from_path(tmp_path / "a.png") == FileUIPart(
        "data:image/png;base64,aGk=", "image/png", "a.png"
    )


@pytest.mark.process
def test_importing_the_package_loads_no_network_terminal_or_notebook_library():
    script = "import sys, rxaisdk, rxaisdk.operators; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert "rxaisdk" in loaded
    assert not {"aiohttp", "rich", "IPython", "ipywidgets", "pandas", "markdown_it"} & set(loaded)
