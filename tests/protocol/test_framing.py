"""Bytes to events: every legal spelling, every split, and what is refused."""

import json
import subprocess
import sys
from random import Random

import pytest
import reactivex as rx
from hypothesis import given
from hypothesis import strategies as st

from rxaisdk import (
    AiStreamError,
    ChatConnectionError,
    ChatError,
    ChatLimitError,
    ChatProtocolError,
    Limits,
    UnknownStreamEvent,
    read_message,
)
from rxaisdk import operators as ai

from ..support.generate import valid_turn
from ..support.streams import (
    DONE,
    EVERY_CHUNK,
    FINISH,
    START,
    call,
    collect,
    data,
    delta,
    events,
    output,
    parse,
    sse,
    streamed_input,
    text,
)

seeds = st.integers(0, 10**6).map(Random)


def split(random, body):
    cuts = sorted(random.choices(range(len(body) + 1), k=random.choice([1, 9, len(body)])))
    return [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]


def respell(random, chunks):
    lines = []
    for chunk in chunks:
        lines += random.sample(
            [": note", "event: x", "id: 1", "retry: 5", "other", ""], k=random.randrange(3)
        )
        spelled = json.dumps(
            chunk, indent=random.choice([None, 1]), ensure_ascii=random.random() < 0.5
        )
        lines += [random.choice(["data:", "data: "]) + line for line in spelled.split("\n")] + [""]
    newline = random.choice(["\n", "\r", "\r\n"])
    body = random.choice(["", "\ufeff"]) + newline.join(lines[:-1]) + newline * random.randrange(3)
    return body.encode()


@given(seeds)
def test_any_spelling_cut_anywhere_gives_the_same_events(random):
    chunks = valid_turn(random)
    assert parse(*split(random, respell(random, chunks))) == events(*chunks)


@given(seeds)
def test_events_go_back_to_the_chunks_they_came_from(random):
    chunks = valid_turn(random)
    parsed = events(*chunks, DONE)
    assert parse(*collect(rx.from_iterable(parsed).pipe(ai.to_sse()))) == parsed
    for chunk, event in zip(chunks, parsed, strict=False):
        nullable = ("messageMetadata", "approvalDescriptor")
        assert event.to_json() == {
            k: v for k, v in chunk.items() if v is not None or k not in nullable
        }


def test_one_byte_at_a_time_is_the_same_as_all_at_once():
    assert parse(*(bytes([byte]) for byte in EVERY_CHUNK)) == parse(EVERY_CHUNK)


@given(
    st.lists(
        st.binary() | st.sampled_from([b"data: ", b"\n\n", b'{"type":', b'"text-delta"', b"}"])
    )
)
def test_arbitrary_bytes_raise_only_chat_errors(reads):
    with pytest.raises(ChatError):
        read_message(reads)


def test_only_cr_and_lf_end_a_line():
    body = 'data: {"type":"text-delta","id":"t","delta":"a\u2028b\u2029c\u0085d"}\n\n'.encode()
    assert parse(body)[0].delta == "a\u2028b\u2029c\u0085d"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"<!DOCTYPE html>\n<html>", "HTML"),
        (b'{"type":"start"}\n{"type":"finish"}\n', "NDJSON"),
        (b'f:{"messageId":"m"}\n0:"Hi"\n', "v4"),
        (b'data: {"choices":[{"delta":{}}]}\n\n', "OpenAI"),
        (b'event: x\ndata: {"type":"response.created"}\n\n', "OpenAI"),
        (b'data: {"type":"start"}\ndata: {"type":"finish"}\n', "no blank line"),
        (b"Just some text", "no `data:` lines"),
        ("data: {}\n\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_another_format_is_named(body, named):
    with pytest.raises(ChatProtocolError, match=named):
        read_message(body)


@pytest.mark.parametrize(
    ("chunk", "named"),
    [
        (b"data: {oops\n\n", "not JSON"),
        (b"data: [1]\n\n", "not an object"),
        (delta(None), "`delta`: expected a string, found null"),
        (delta(5), "`delta`: expected a string, found an integer"),
        ({"type": "text-delta"}, "`id`: missing; `delta`: missing"),
        (data("a", 1, transient="false"), "`transient`: expected a boolean"),
        ({"type": "text-end", "id": "t", "citations": [{"source": 1}]}, r"`citations\[0\].source`"),
        (output("nowhere"), 'tool call "nowhere"'),
        (delta(["x" * 50_000]), "found an array"),
    ],
)
def test_a_bad_chunk_gets_a_short_error_and_nothing_is_lost(chunk, named):
    with pytest.raises(ChatProtocolError, match=f"^Event 4: .*{named}") as caught:
        read_message(sse(START, *text("Kept")[:2], chunk, FINISH))
    assert len(str(caught.value)) < 200
    assert caught.value.partial_message.text == "Kept"


def test_what_has_one_meaning_is_accepted():
    message = read_message(
        sse(
            {"type": "start", "messageId": None, "new": 1},
            {"type": "text-end", "id": "never-opened"},
            delta("opens"),
            {"type": "hologram"},
            {"type": "tool-input-available", "toolCallId": "a", "toolName": "t"},
            {"type": "tool-output-available", "toolCallId": "a"},
            call("b", input=[float("nan"), float("-inf")]),
            {"type": "tool-output-error", "toolCallId": "b", "error": "failed"},
            {"type": "finish", "finishReason": "novel"},
        )
    )
    opened, empty, failed = message.to_json()["parts"]
    assert opened["text"] == "opens"
    assert (empty["input"], empty["output"]) == (None, None)
    assert (failed["input"], failed["errorText"]) == ([None, None], "failed")
    assert events({"type": "hologram", "a": 1}) == [UnknownStreamEvent("hologram", extra={"a": 1})]


@pytest.mark.parametrize(
    ("chunks", "is_clean"),
    [
        ([START, FINISH], True),
        ([START, *text("a")[:2], {"type": "abort"}], True),
        ([*text("a"), DONE], True),
        ([START, FINISH, b'data: {"type":"data-cut'], True),
        ([START, *text("a")], False),
        ([*text("a")[:2], DONE], False),
        ([*streamed_input("{"), DONE], False),
        ([START, FINISH, START], False),
        ([START, b'data: {"type":"fini'], False),
        ([], False),
    ],
)
def test_the_end_of_stream_rule(chunks, is_clean):
    last = collect(
        rx.just(sse(*chunks)).pipe(ai.sse_lines(), ai.parse_events(), ai.scan_snapshots())
    )[-1]
    assert last.status == "ready" if is_clean else isinstance(last, ChatProtocolError)


def test_a_connection_that_breaks_under_read_message_keeps_the_partial_message():
    def reads(*chunks):
        yield sse(*chunks)
        raise ConnectionResetError

    with pytest.raises(ChatConnectionError, match="After event 1") as caught:
        read_message(reads(delta("a")))
    assert caught.value.partial_message.text == read_message(reads(delta("a"), FINISH)).text == "a"


def test_a_servers_error_ends_the_message_and_is_raised_with_it():
    with pytest.raises(AiStreamError, match=r"^over\ufffd\[2Jloaded$") as caught:
        read_message(
            sse(delta("a"), {"type": "error", "errorText": "over\x1b[2Jloaded"}, delta("b"))
        )
    assert caught.value.partial_message.text == "a"


@pytest.mark.parametrize(
    ("chunk", "limits", "named"),
    [
        (delta("x" * 200), Limits(max_event_bytes=100), "max_event_bytes"),
        (b"data: [\n" + b"data: 1,\n" * 99, Limits(max_event_bytes=100), "max_event_bytes"),
        (b": ping\n" * 99, Limits(max_response_bytes=200), "max_response_bytes"),
        (data("a", [[[[1]]]]), Limits(max_depth=4), "max_depth"),
        (b"data: " + b"[" * 500_000 + b"\n\n", Limits(), "max_depth"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("size", [7, 10**6])
def test_input_past_a_limit_is_refused(chunk, limits, named, size):
    body = sse(delta("Kept"), chunk, FINISH)
    with pytest.raises(ChatLimitError, match=named) as caught:
        read_message((body[at : at + size] for at in range(0, len(body), size)), limits=limits)
    assert caught.value.partial_message.text == "Kept"


def test_input_at_the_default_depth_limit_is_read_and_sent_back():
    nested = json.loads("[" * 199 + "]" * 199)
    assert read_message(sse(call(input=nested), FINISH)).to_json()["parts"][0]["input"] == nested
    with pytest.raises(ChatLimitError):
        read_message(sse(call(input=[nested]), FINISH))


ENDLESS = """
import itertools, resource, rxaisdk
resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20, 400 * 2**20))
for opening, piece in (b"data: ", b"x" * 2**16), (b"", b":" + b"x" * 2**20 + b"\\n"):
    try:
        rxaisdk.read_message(itertools.chain([opening], itertools.repeat(piece)))
    except rxaisdk.ChatLimitError as error:
        print(error)
"""


@pytest.mark.process
@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced RLIMIT_AS")
def test_endless_input_is_refused_under_a_memory_cap():
    printed = subprocess.run(
        [sys.executable, "-c", ENDLESS], capture_output=True, text=True, check=True
    )
    assert "max_event_bytes" in printed.stdout
    assert "max_response_bytes" in printed.stdout


def test_a_10_mb_event_in_1_kb_reads_arrives_whole():
    body = sse(*text("x" * 10**7), FINISH)
    assert len(read_message(body[at : at + 1024] for at in range(0, len(body), 1024)).text) == 10**7
