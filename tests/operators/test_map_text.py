import re
from itertools import pairwise

import pytest
import reactivex as rx
from hypothesis import given
from hypothesis import strategies as st

from rxaisdk import ChatConnectionError, ChatSnapshot, Reconnect, read_message
from rxaisdk import operators as ai

from ..support.relay import redact
from ..support.streams import (
    FINISH,
    START,
    STEP,
    call,
    collect,
    data,
    delta,
    events,
    reply,
    scripted,
    text,
)

OPEN = {"type": "text-start", "id": "t"}


def mapped(chunks, fn=redact, *arguments, **options):
    source = rx.from_iterable(events(*chunks))
    return [each.to_json() for each in collect(source.pipe(ai.map_text(fn, *arguments, **options)))]


def words_of(pieces, *arguments):
    words = []
    mapped(text(*pieces), lambda word: words.append(word) or word, *arguments)
    return words


def test_a_word_goes_out_as_soon_as_it_is_whole():
    assert mapped(text("a se", "cr", "et b")) == text("a ", "*** ", "b")


@pytest.mark.parametrize("boundary", [r"\s", r"\.\s", r"\n\n", r"\b", r"(?<=\.)\s", r"(?=\.)"])
@given(st.text("ab. \n😀", max_size=200), st.lists(st.integers(0, 400), max_size=30))
def test_the_words_do_not_depend_on_the_deltas(boundary, whole, cuts):
    units = whole.encode("utf-16-le")
    edges = [0, *sorted(2 * cut for cut in cuts), len(units)]
    pieces = [units[a:b].decode("utf-16-le", "surrogatepass") for a, b in pairwise(edges)]
    ends = sorted({0, len(whole), *(match.end() for match in re.finditer(boundary, whole))})
    expected = [whole[a:b] for a, b in pairwise(ends)]
    assert words_of(pieces, boundary) == expected


def test_interleaved_parts_are_kept_apart():
    a, b = text("se", "cret", id="a"), text("no ", "secret", id="b")
    thought = text("sec", "ret", id="a", kind="reasoning")
    mixed = [START, *(c for three in zip(a, b, thought, strict=True) for c in three), FINISH]
    assert [part.text for part in read_message(mapped(mixed)).parts] == ["***", "no ***", "secret"]
    both = read_message(mapped(mixed, reasoning=True))
    assert [part.text for part in both.parts] == ["***", "no ***", "***"]


def test_half_an_emoji_at_the_end_is_replaced():
    assert words_of(["a\ud83d", "\ude00 b\ud83d"]) == ["a😀 ", "b\ufffd"]


def test_a_reset_drops_what_is_held():
    reset = {"type": "reset-step"}
    chunks = [START, STEP, OPEN, delta("old sec"), reset, *text("new"), FINISH]
    assert mapped(chunks) == [START, STEP, OPEN, delta("old "), reset, *text("new"), FINISH]


@pytest.mark.parametrize("end", [[], [{"type": "abort"}], [{"type": "error", "errorText": "No"}]])
def test_half_a_word_never_goes_out(end):
    assert mapped([OPEN, delta("a secre"), *end]) == [OPEN, delta("a "), *end]


def test_a_broken_source_lets_out_no_half_word():
    error = ChatConnectionError("lost")
    source = rx.concat(rx.from_iterable(events(OPEN, delta("a secre"))), rx.throw(error))
    assert collect(source.pipe(ai.map_text(redact))) == [*events(OPEN, delta("a ")), error]


def test_a_part_that_is_never_closed_loses_nothing():
    chunks = [START, OPEN, delta("one"), OPEN, delta("sec"), START, delta("ret"), FINISH]
    assert [part.text for part in read_message(mapped(chunks)).parts] == ["one", "***"]


def test_a_stopped_turn_leaves_nothing_in_the_next():
    chunks = [START, OPEN, delta("secre"), START, *text("next"), FINISH]
    assert mapped(chunks) == [START, OPEN, START, *text("next"), FINISH]


def test_a_deltas_metadata_is_kept_while_its_text_is_held():
    marked = {"providerMetadata": {"acme": {"n": 1}}}
    chunks = mapped([OPEN, delta("sec") | marked, delta("ret ")])
    assert chunks == [OPEN, delta("") | marked, delta("*** ")]


def test_a_long_run_with_no_boundary_comes_whole():
    assert words_of(["xyz"] * 30_000 + [" end"]) == ["xyz" * 30_000 + " ", "end"]


@pytest.mark.parametrize("fn", [lambda word: 1 / 0, lambda word: None])
@pytest.mark.parametrize("piece", ["secret", "secret and "])
def test_a_function_that_fails_ends_the_stream(fn, piece):
    *before, error = collect(rx.from_iterable(events(*text(piece))).pipe(ai.map_text(fn)))
    assert (before, isinstance(error, ZeroDivisionError | TypeError)) == (events(OPEN), True)


def test_it_takes_events_alone():
    (error,) = collect(rx.just(ChatSnapshot()).pipe(ai.map_text(redact)))
    assert "takes events" in str(error)


END = {"type": "text-end", "id": "t"}
STEP_END = {"type": "finish-step"}
ERROR = {"type": "error", "errorText": "No"}


@pytest.mark.parametrize(
    "ending",
    [
        [END, ERROR, STEP_END, FINISH | {"finishReason": "error"}],
        [END, STEP_END, ERROR],
        [END, {"type": "abort"}],
        [END, STEP_END, FINISH | {"finishReason": "length"}],
        [END, FINISH | {"finishReason": "content-filter"}],
        [FINISH | {"finishReason": "length"}],
    ],
)
def test_half_a_word_stays_out_when_its_part_is_closed_first(ending):
    assert mapped([OPEN, delta("a secre"), *ending]) == [OPEN, delta("a "), *ending]


def test_data_does_not_wait_for_the_last_word_and_does_not_release_it():
    usage, length = data("usage", 1), FINISH | {"finishReason": "length"}
    assert mapped([*text("secre"), usage, length]) == [OPEN, usage, END, length]
    assert mapped([*text("secret"), usage, FINISH]) == [OPEN, usage, delta("***"), END, FINISH]


@pytest.mark.parametrize("following", [[call()], [STEP_END, STEP], [STEP_END, FINISH], [OPEN]])
def test_the_last_word_goes_out_with_the_event_that_shows_it_whole(following):
    source = rx.concat(rx.from_iterable(events(*text("a secret"), *following)), rx.never())
    assert collect(source.pipe(ai.map_text(redact))) == events(*text("a ", "***"), *following)


def test_chinese_that_runs_out_of_tokens_loses_only_its_last_clause():
    chunks = mapped([*text("你好。", "今天很", "好"), FINISH | {"finishReason": "length"}])
    assert read_message(chunks).text == "你好。"


async def test_a_chat_that_is_cut_after_a_parts_end_gets_the_last_word_from_the_replay():
    whole = reply("a secret")
    options = {"operators": [ai.map_text(redact)], "reconnect": Reconnect(delay=0)}
    chat, _ = scripted([*whole[:-1], ConnectionResetError()], resumes=[whole], **options)
    assert (await chat.send_text("Hi")).raise_for_error().reply.text == "a ***"
