"""Recording, loading and playing back."""

import asyncio
import base64
import json
import subprocess
import sys

import pytest
from reactivex.testing import TestScheduler

from rxaisdk import (
    ChatConnectionError,
    ChatController,
    ChatResponse,
    Reconnect,
    iterate,
    read_message,
)
from rxaisdk import operators as ai
from rxaisdk.recording import Recording, RecordingError, RecordingTransport, ReplayTransport
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import RawServer, response
from ..support.streams import (
    ANSWERED,
    ASKING,
    DATA,
    DONE,
    HEADERS,
    START,
    USER,
    calls,
    collect,
    delta,
    events,
    reply,
    run_in_virtual_time,
    sse,
    start,
    text,
    texts,
)

SAMPLE = DATA / "recording-v1.jsonl"
BODY = sse(*reply("Hé", "llo"), DONE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


def test_the_version_1_sample_opens_whole():
    recording = Recording.load(SAMPLE)
    assert len(collect(recording.events())) == 121
    user, answer = collect(recording.snapshots())[-1].raise_for_error().messages
    assert user.text == "Book me the cheapest train from Oslo to Bergen."
    assert answer.text.endswith("so do not go to the station.")
    assert calls([answer])[-1].output == {"ticket": "DEMO-940", "seat": "12A"}


async def test_a_conversation_with_faults_plays_back_as_it_happened(path):
    async def refusal():
        yield b"Slow down"

    whole = [start("m"), *reply("a", "é")[1:]]
    split = sse(start("n")) + 'data: {"type":"text-delta","id":"t","delta":"é"}\n\n'.encode()
    turns = [
        [*whole[:4], ConnectionResetError()],
        ChatResponse(429, {}, refusal()),
        [split[:-5], split[-5:], *ASKING[2:]],
        ANSWERED,
    ]

    async def converse(transport):
        async with ChatController(transport, reconnect=Reconnect(delay=0)) as chat:
            heard = collect(chat.events)
            chat.approvals.subscribe(chat.approve)
            ends = [await chat.send_text(word) for word in "123"]
            return heard, [(texts(end), str(end.error)) for end in ends]

    heard, ends = await converse(
        RecordingTransport(ScriptedTransport(turns, resumes=[whole]), path)
    )
    assert ends[-1] == (["1", "aé", "2", "3", "é\n\nDone"], "None")
    assert await converse(ReplayTransport(path)) == (heard, ends)
    recording = Recording.load(path)
    assert collect(recording.events()) == heard
    played = collect(recording.snapshots().filter(lambda snapshot: not snapshot.is_streaming))
    assert [(texts(end), str(end.error)) for end in (*played[:2], played[-1])] == ends


async def test_no_credential_is_stored(path):
    answers = (
        response(b"bad key SECRET-token", 401, {"set-cookie": "a=SECRET", "x-token": "SECRET"}),
        b"",
    )
    async with RawServer.answering(*answers) as server:
        inner = HttpChatTransport(
            server.url + "?key=SECRET", headers={"authorization": "Bearer SECRET-token"}
        )
        chat = ChatController(RecordingTransport(inner, path))
        for _ in range(3):
            await chat.send_text(
                "Hi", extra_body={"apiKey": "SECRET"}, extra_headers={"x-key": "SECRET"}
            )
    assert "SECRET" not in path.read_text()
    assert len(Recording.load(path).exchanges) == 3


def test_a_file_is_overwritten_only_when_asked(path):
    path.write_text("precious")
    with pytest.raises(FileExistsError):
        RecordingTransport(ScriptedTransport([]), path)
    assert path.read_text() == "precious"
    RecordingTransport(ScriptedTransport([]), path, overwrite=True)
    assert Recording.load(path).exchanges == ()


KILLED = """
import asyncio, os, sys
from rxaisdk import ChatController, TextDeltaEvent
from rxaisdk.recording import RecordingTransport
from rxaisdk.testing import ScriptedTransport

script = ScriptedTransport([[TextDeltaEvent("t", word) for word in "abc"]])
chat = ChatController(RecordingTransport(script, sys.argv[1]))
chat.events.skip(1).subscribe(lambda _: os._exit(9))
asyncio.run(chat.send_text("Hi"))
"""


@pytest.mark.process
def test_a_killed_process_leaves_a_file_that_loads(path):
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == 9
    for content, kept in (path.read_bytes(), "ab"), (path.read_bytes()[:-9], "a"):
        *_, last, error = collect(Recording.from_bytes(content).snapshots())
        assert (texts(last), type(error)) == (["Hi", kept], ChatConnectionError)


async def test_a_stopped_turn_plays_back_as_stopped(path):
    chat = ChatController(RecordingTransport(ScriptedTransport([reply("a", "b")]), path))
    chat.events.pipe(ai.text_deltas()).subscribe(lambda _: chat.stop())
    stopped = await chat.send_text("Hi")
    played = collect(Recording.load(path).snapshots())[-1]
    assert (texts(played), played.status, played.last_turn_aborted) == (
        texts(stopped),
        "ready",
        True,
    )


def har(*entries):
    return json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=1).encode()


def entry(content, headers=HEADERS, **more):
    request = {"method": "POST", "postData": {"text": json.dumps({"id": "c", "messages": [USER]})}}
    fields = [{"name": name.title(), "value": value} for name, value in headers.items()]
    answer = {"status": 200, "headers": fields, "content": content}
    return {
        "startedDateTime": "2026-01-02T03:04:05.678Z",
        "request": request,
        "response": answer,
        **more,
    }


HEAD = (
    b"HTTP/2 200 \r\ncontent-type: text/event-stream\r\nx-vercel-ai-ui-message-stream: v1\r\n\r\n"
)
CAPTURES = {
    "raw": BODY,
    "curl -i": HEAD + BODY,
    "through a proxy": b"HTTP/1.1 200 Connection established\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n"
    + HEAD
    + BODY,
    "har": har(
        entry({"text": "<html>"}, {"content-type": "text/html"}), entry({"text": BODY.decode()})
    ),
    "har in base64": har(entry({"text": base64.b64encode(BODY).decode(), "encoding": "base64"})),
    "har of Chrome": har(
        entry({}, _eventSourceMessages=[{"data": e[6:]} for e in BODY.decode().split("\n\n")[:-1]])
    ),
    "recording": SAMPLE.read_bytes(),
}
SAVINGS = {
    "as is": lambda content: content,
    "CRLF": lambda content: content.replace(b"\n", b"\r\n"),
    "CR": lambda content: content.replace(b"\r\n", b"\n").replace(b"\n", b"\r"),
    "BOM": lambda content: b"\xef\xbb\xbf" + content,
    "no last newline": bytes.rstrip,
    "blank lines": lambda content: b"\n" + content + b"\n\n",
}


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_gives_the_same_events_however_it_was_saved(capture, saving):
    expected = collect(Recording.load(SAMPLE).events()) if capture == "recording" else events(BODY)
    assert collect(Recording.from_bytes(SAVINGS[saving](CAPTURES[capture])).events()) == expected


LINES = SAMPLE.read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (BODY.decode().encode("utf-16"), "UTF-16"),
        (LINES[0].replace(b"1", b"2"), "version 2"),
        (b"".join([*LINES[:3], b"junk\n", *LINES[3:]]), "line 4"),
        (b"".join(LINES[1:]), "header"),
        (b"".join(LINES * 2), "second recording"),
        (b"".join(LINES).replace(b'"data"', b'"DATA"', 1), "not a kind"),
        (har(), "none of the 0 requests"),
        (CAPTURES["har"][:-20], "damaged"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_why(path, content, named):
    path.write_bytes(content)
    with pytest.raises(RecordingError, match=f"saved: .*{named}"):
        Recording.load(path)


def test_a_captured_continuation_takes_its_transcript():
    recording = Recording.from_bytes(sse(*ANSWERED), messages=[USER, read_message(sse(*ASKING))])
    assert texts(collect(recording.snapshots())[-1]) == ["Hi", "Done"]


def timed():
    lines = [
        {"format": "rxaisdk-recording", "version": 1},
        {"kind": "send", "exchange": 1, "time": 0, "body": {"messages": [USER]}},
    ]
    for time, chunks in (10, [START]), (20, text("a")[:2]), (40, [delta("b"), {"type": "finish"}]):
        lines.append({"kind": "data", "exchange": 1, "time": time, "text": sse(*chunks).decode()})
    return Recording.from_bytes("\n".join(map(json.dumps, lines)).encode())


def test_events_keep_their_pace_on_a_scheduler_and_on_the_loop():
    scheduler = TestScheduler()
    notes = scheduler.start(lambda: timed().events(scheduler=scheduler)).messages
    assert [note.time for note in notes] == [210, 220, 220, 240, 240, 240]

    async def main():
        metrics = timed().events(speed=2).pipe(ai.turn_metrics())
        return [each async for each in iterate(metrics)]

    assert run_in_virtual_time(main()) == ([ai.TurnMetrics(10, (10,), 20, {})], 20)
    assert (
        run_in_virtual_time(ChatController(ReplayTransport(timed(), speed=4)).send_text("Hi"))[1]
        == 10
    )


def test_the_dataframe_has_a_row_for_each_event():
    frame = timed().to_dataframe()
    assert list(frame.columns[:6]) == ["time", "turn", "type", "id", "size", "payload"]
    assert len(frame) == 5
    assert frame.iloc[2, :6].tolist() == [
        20,
        1,
        "text-delta",
        "t",
        len(json.dumps(delta("a"))),
        delta("a"),
    ]


async def test_events_at_once_can_be_awaited():
    assert (await Recording.load(SAMPLE).events().count()) == 121
    assert len(await asyncio.wait_for(Recording.load(SAMPLE).events().take(3).to_list(), 10)) == 3
