"""The frame, `check` and `replay` keep a broken stream's evidence, and blame the right party."""

import pickle

import pytest
from reactivex.testing import TestScheduler

from rxaisdk.recording import Exchange, Recording, RecordingError
from rxaisdk.testing import check_stream

from ..support.cli import run
from ..support.har import INPUTS, entry, final, har, said, user
from ..support.recordings import timed
from ..support.streams import (
    ANSWERED,
    FINISH,
    START,
    collect,
    output,
    reply,
    sse,
    start,
    text,
    texts,
)


def test_the_frame_has_an_invalid_event_as_it_was_sent():
    last = Recording.load(INPUTS / "invalid-event.jsonl").to_dataframe().iloc[-1]
    assert (last.event, last.type, last.applied) == (7, "text-delta", False)
    assert last.payload == {"type": "text-delta", "id": "a", "textDelta": "old name"}
    assert "`delta`" in last.problem


def test_the_frame_mends_nothing_and_invents_no_times():
    path = INPUTS / "tolerated-faults.sse"
    frame = Recording.load(path).to_dataframe()
    assert "".join(f"data: {data}\n\n" for data in frame.data) == path.read_text()
    assert frame.payload[5] == {"type": "tool-output-available", "toolCallId": "c"}
    assert frame.applied.all()
    assert frame.time.isna().all()


@pytest.mark.parametrize(
    ("fatal", "type", "problem"),
    [
        (b"data: {oops\n\n", "invalid", "not JSON"),
        (b"data: [1]\n\n", "invalid", "object"),
        (output("unknown"), "tool-output-available", "unknown"),
    ],
)
def test_all_that_follows_a_fatal_event_is_kept(fatal, type, problem):
    frame = Recording.from_bytes(sse(START, fatal, *text("a"), FINISH)).to_dataframe()
    assert frame.applied.tolist() == [True, *[False] * 5]
    assert frame.type[1] == type
    assert problem in frame.problem[1]
    assert set(frame.problem[2:]) == {"the response had failed"}


def test_parts_after_the_servers_error_are_not_applied():
    body = sse(START, {"type": "error", "errorText": "Down"}, *text("a"), FINISH)
    frame = Recording.from_bytes(body).to_dataframe()
    assert frame.type[frame.applied].tolist() == ["start", "error", "finish"]


def test_an_event_past_a_limit_or_a_stop_is_kept():
    chunks = [START, *text("a" * 200), FINISH]
    limited = timed(*((1, [chunk]) for chunk in chunks), notes={"maxEventBytes": 100})
    stopped = timed((2, chunks), ending="stopped", notes={"stoppedAfter": 2})
    frame = Recording((limited, stopped)).to_dataframe()
    assert frame.applied.tolist() == [True, True, False, False, False] * 2
    assert frame.problem.iloc[-1] == "the chat had been stopped"


def test_what_a_resume_repeats_is_listed_but_not_applied():
    chunks = [start("m"), *text("a", "b", "c"), FINISH]
    cut = timed((1, chunks[:3]), ending="broken", notes={"sameTurn": False})
    resumed = timed((3, chunks), time=2, is_resume=True, notes={"sameTurn": True})
    recording = Recording((cut, resumed))
    frame = recording.to_dataframe()
    assert (frame.request.tolist(), set(frame.turn)) == ([1] * 3 + [2] * 7, {1})
    assert frame[frame.applied].payload.tolist() == chunks
    assert [event.to_json() for event in collect(recording.events())] == chunks


def test_the_frame_takes_half_an_emoji():
    frame = Recording.from_bytes(
        sse({"type": "data-\ud83d", "id": "\ud83d", "data": 1})
    ).to_dataframe()
    assert (frame.type[0], frame.id[0], frame.payload[0]["id"]) == (
        "data-\ufffd",
        "\ufffd",
        "\ud83d",
    )


def test_the_frame_names_each_chat():
    frame = Recording.load(INPUTS / "two-chats.jsonl").to_dataframe()
    assert frame.groupby("request").chat.first().tolist() == [
        *("alice-chat", "bob-chat", "bob-chat", "alice-chat")
    ]
    empty = Recording(()).to_dataframe()
    assert list(empty[empty.applied].columns) == list(frame.columns)


def test_paced_playback_hangs_as_long_as_the_server_did():
    scheduler, recording = TestScheduler(), Recording.load(INPUTS / "hang-then-cut.jsonl")
    notes = scheduler.start(lambda: recording.events(scheduler=scheduler)).messages
    assert [note.time - 200 for note in notes[-2:]] == pytest.approx([0.127, 2.161], abs=0.001)


def test_a_response_that_firefox_cut_is_not_the_servers_fault():
    recording = Recording.load(INPUTS / "firefox-response-cut.har")
    *_, last, error = collect(recording.snapshots())
    assert texts(last) == ["Write at length.", "One "]
    assert isinstance(error, RecordingError)
    (finding,) = check_stream(recording).findings
    assert (finding.severity, finding.problem) == ("warning", str(error))
    assert "the browser saved only a part" in finding.problem


def test_a_large_response_is_cut_if_its_size_says_so():
    body = said(START, *text("a" * 2**20))[:-10]
    cut, whole = (har(entry({}, body, size=len(body) + more)) for more in (1, 0))
    assert Recording.from_bytes(cut).exchanges[0].ending == "missing"
    assert Recording.from_bytes(whole).exchanges[0].ending == "closed"


def test_faults_in_the_saved_part_are_still_found():
    content = har(entry({}, said(START, output("unknown")) + "data: {\0\0"))
    assert [f.event for f in check_stream(Recording.from_bytes(content)).errors] == [2]


def test_a_request_that_firefox_cut_keeps_its_chat_and_its_question():
    recording = Recording.load(INPUTS / "firefox-request-cut.har", chat="photo")
    assert texts(snapshot := final(recording)) == ["What is this?", "A boat."]
    assert len(snapshot.messages[0].parts) == 1
    (finding,) = check_stream(recording).findings
    assert "the browser cut this request, and saved 300 of its 800 bytes" in finding.problem


def test_a_request_may_be_cut_anywhere_and_earlier_turns_stand():
    first = entry({"id": "c", "messages": [user("u1")]}, said(start("a1"), *text("a1"), FINISH))
    messages = [user("u1"), user("a1") | {"role": "assistant"}, user("u2", "Two")]
    second = entry({"id": "c", "messages": messages}, said(start("a2"), *text("a2"), FINISH))
    posted = second["request"]["postData"]["text"]
    second["request"]["bodySize"] = len(posted)
    for end in range(len('{"id": "c"'), len(posted), 3):
        second["request"]["postData"]["text"] = posted[:end]
        recording = Recording.from_bytes(har(first, second))
        assert recording.exchanges[1].request_warning
        *earlier, question, answer = texts(final(recording))
        assert (earlier, answer) == (["u1", "a1"], "a2"), posted[:end]
        assert "Two".startswith(question)


def test_a_result_whose_call_was_cut_from_the_request_is_no_fault():
    cut = entry({}, said(*ANSWERED))
    cut["request"] |= {"postData": {"text": '{"id":"c","messages":[{"id"'}, "bodySize": 99}
    recording = Recording.from_bytes(har(cut))
    assert check_stream(recording).ok
    assert final(recording).reply.text == "Done"


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        ("check firefox-response-cut.har", 0, "accepts what the file has of this stream"),
        ("check firefox-request-cut.har", 0, "warning: the browser cut this request"),
        ("replay firefox-response-cut.har", 1, "One \nError: the browser saved only a part"),
        ("replay firefox-request-cut.har", 0, "request 1: the browser cut this request"),
        ("replay --events invalid-event.jsonl", 1, '"textDelta":"old name"}  not applied: '),
    ],
)
async def test_the_commands_say_what_is_wrong_with_whom(words, status, expected):
    *command, name = words.split()
    found, out, err = await run(*command, INPUTS / name)
    assert (found, expected in out + err) == (status, True), out + err


def test_a_body_is_kept_as_it_was_posted():
    body = {"id": "c", "message": user("u"), "model": "small"}
    form = entry({}, said(*reply("b")))
    form["request"] |= {"postData": {"text": "q=1"}, "bodySize": 3}
    exchanges = Recording.from_bytes(har(entry(body, said(*reply("a"))), form)).exchanges
    assert [(each.posted, each.request_warning) for each in exchanges] == [
        (body, None),
        ("q=1", None),
    ]


def test_an_exchange_from_an_older_pickle_has_the_later_fields():
    exchange = Exchange.__new__(Exchange)
    exchange.__setstate__({"time": 2.0})
    assert pickle.loads(pickle.dumps(exchange)) == Exchange(time=2.0)
