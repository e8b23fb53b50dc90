"""The timeline of a recording."""

from itertools import combinations

import pytest

from rxaisdk.notebook import timeline
from rxaisdk.recording import Recording

from ..support.har import INPUTS
from ..support.recordings import failed_call, timed, troubled
from ..support.streams import DATA, FINISH, START, call, delta, output, reply, sse


def labels(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def crosses(figure):
    (mark,) = [line for line in figure.axes[0].lines if line.get_label() == "failed"]
    return mark.get_xydata().tolist()


def test_no_label_of_the_timeline_overprints_another_and_a_failure_is_marked():
    whole = timed((0.1, reply("Hi")))
    failed = timed((0.2, [delta("H")]), time=0.1, ending="broken", question="Two")
    last = timed((600.1, reply("Hi")), time=600)
    figure = timeline(Recording((*[whole] * 8, failed, last)))
    figure._repr_png_()
    (axes,) = figure.axes
    labels = [*axes.get_yticklabels(), *axes.texts]
    boxes = [label.get_window_extent() for label in labels]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert labels[16].get_text() == "request 9: failed, first token 100 ms"
    (mark,) = [line for line in axes.lines if line.get_label() == "failed"]
    assert mark.get_xydata().tolist() == [[0.2, 16]]


def test_the_timeline_has_a_lane_for_each_request_and_part():
    (axes,) = timeline(DATA / "recording-v1.jsonl").axes
    lanes = [label.get_text().partition(": first token")[0] for label in axes.get_yticklabels()]
    assert lanes == [
        *("request 1", "reasoning", "text", "search_trains", "data-progress", "source-url"),
        *("text", "book_train", "request 2", "text"),
    ]
    assert (
        timeline(Recording.from_bytes(sse(call(name="$\\x$"))))._repr_png_().startswith(b"\x89PNG")
    )


def test_a_hang_before_a_cut_has_its_length():
    assert crosses(timeline(INPUTS / "hang-then-cut.jsonl")) == [[2.16092, 0]]


def test_a_file_with_no_times_is_given_none():
    figure = timeline(INPUTS / "firefox-response-cut.har")
    assert labels(figure) == ["request 1: cut in the file, 1 not applied", "text"]
    assert "no times" in figure.axes[0].get_xlabel()


def test_chats_are_named_and_their_calls_kept_apart():
    path = INPUTS / "two-chats.jsonl"
    assert [label.partition(":")[0] for label in labels(timeline(path))] == [
        *("alice-chat, request 1", "data-status", "weather_Oslo", "text"),
        *("bob-chat, request 2", "data-status", "weather_Bergen", "text"),
        *("bob-chat, request 3", "text", "alice-chat, request 4", "text"),
    ]
    assert "weather_Oslo" not in labels(timeline(path, chat="bob-chat"))
    with pytest.raises(TypeError, match="chat"):
        timeline(Recording.load(path), chat="bob-chat")


def test_calls_of_other_steps_and_turns_may_share_an_id():
    first = timed((1, [START, call(name="a"), output(), call(name="b"), FINISH]))
    second = timed((3, [START, call(name="c"), output(), FINISH]), time=2, question="Two")
    assert labels(timeline(Recording((first, second)))) == ["request 1", "a", "b", "request 2", "c"]


def test_a_retry_and_a_failed_call_are_marked():
    figure = timeline(troubled())
    assert labels(figure)[:2] == ["request 1: failed", "request 2: retry, first token 100 ms"]
    assert "book: failed" in labels(figure)
    assert len(crosses(figure)) == 2


def test_of_many_lanes_those_that_matter_have_labels():
    reads = [(n / 100, [call(f"c{n}", "quick"), output(f"c{n}")]) for n in range(150)]
    reads[77:77] = [(0.77, [call("x", "book"), failed_call("x"), call("y", "slow")])]
    figure = timeline(Recording((timed(*reads, (9, [output("y"), FINISH])),)))
    assert {"request 1", "book: failed", "slow"} < set(labels(figure))
    assert figure.axes[0].get_title("right").startswith("60 of 153 lanes")
