"""Which responses are read, and which requests are repeated."""

import asyncio
import time
import uuid
from email.utils import formatdate

import pytest

from rxaisdk import (
    AiStreamError,
    ChatController,
    ChatError,
    ChatHttpError,
    ChatResponse,
    FinishEvent,
    Reconnect,
    Retry,
    TextDeltaEvent,
    read_message,
)
from rxaisdk.recording import Exchange, Recording
from rxaisdk.testing import ScriptedTransport, check_stream, check_transport
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import (
    DATA,
    DONE,
    FINISH,
    HEADERS,
    START,
    STEP,
    collect,
    delta,
    reply,
    run_in_virtual_time,
    scripted,
    sse,
    text,
    texts,
)

CUT = ConnectionResetError()


def saved(name):
    return (DATA / "responses" / name).read_bytes()


async def body(*reads):
    for read in reads:
        yield read


async def over_http(answer, **options):
    async with RawServer.answering(answer) as server:
        return await ChatController(HttpChatTransport(server.url), **options).send_text("Hello")


@pytest.mark.parametrize(
    ("name", "strictly"),
    [
        ("text-plain-with-header.http", "content-type is text/plain"),
        ("no-protocol-header.http", "lacks `x-vercel"),
        ("no-finish-no-done.http", "lacks `x-vercel"),
    ],
)
async def test_what_use_chat_reads_is_read_with_no_option(name, strictly):
    snapshot = await over_http(saved(name))
    assert (snapshot.status, snapshot.reply.text) == ("ready", "Hi")
    refused = await over_http(saved(name), require_protocol_header=True)
    assert (strictly in str(refused.error), refused.reply) == (True, None)
    report = check_stream(Recording.from_bytes(saved(name)))
    assert (report.ok, bool(report.warnings)) == (True, True)


@pytest.mark.parametrize(
    ("chunks", "is_clean"),
    [
        (text("a"), True),
        ([*text("a"), DONE], True),
        ([saved("done-between-steps.sse")], True),
        ([STEP, *text("a")], False),
        (text("a")[:2], False),
        ([], False),
    ],
)
def test_an_end_with_no_finish(chunks, is_clean):
    if is_clean:
        assert read_message(sse(*chunks)).parts
    with pytest.raises(ChatError, match=r"no `finish`|no event"):
        read_message(sse(*chunks), require_finish=is_clean)


async def test_a_bare_stream_whose_connection_breaks_is_cut():
    snapshot = await over_http(head() + chunked(sse(*text("a")), end=False))
    assert (snapshot.status, snapshot.reply.text) == ("error", "a")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"<html>", "HTML"),
        (b'{"error":1}', "JSON"),
        (b"Hello", "TextStreamChat"),
        (b"", "no event"),
    ],
)
@pytest.mark.parametrize("strict", [True, False])
async def test_the_body_decides(content, named, strict):
    answer = response(content, headers={"content-type": "text/plain"})
    error = (await over_http(answer, require_protocol_header=strict)).error
    assert named in str(error) or (strict and not content and "text/plain" in str(error))


async def test_done_with_a_part_open_is_resumed():
    chat, transport = scripted(
        saved("done-with-open-text.sse"),
        resumes=[[delta("lo"), FINISH]],
        reconnect=Reconnect(delay=0),
    )
    assert (await chat.send_text("Hi")).raise_for_error().reply.text == "Hello"
    assert transport.resume_requests[0].events_received == 3


def test_error_text_in_snake_case_is_accepted():
    with pytest.raises(AiStreamError, match="quota used up"):
        read_message(saved("error-text-snake-case.sse"))


async def test_a_resumed_tail_goes_on_without_a_call_that_it_never_saw():
    chat, transport = scripted(resumes=[saved("tail-resume.sse")])
    heard = collect(chat.events)
    snapshot = await chat.resume_stream()
    assert (snapshot.status, texts(snapshot), heard[0].output) == ("ready", ["Hi"], 1)
    (request,) = transport.resume_requests
    assert (request.events_received, request.response_headers) == (0, {})


async def test_a_resume_knows_the_cut_response_and_the_finish_the_last():
    first = ChatResponse(200, {"X-Run-Id": "7"}, body(sse(START, delta("a"))))
    second = ChatResponse(200, {"set-cookie": "a=SECRET"}, body(sse(delta("b"))))
    last = ChatResponse(200, {"set-cookie": "b=SECRET"}, body(sse(FINISH)))
    chat, transport = scripted(first, resumes=[second, last], reconnect=Reconnect(delay=0))
    finishes = collect(chat.finishes)
    await chat.send_text("Hi")
    seen = [(r.response_headers["x-run-id"], r.events_received) for r in transport.resume_requests]
    assert (seen, finishes[0].headers) == ([("7", 2), ("7", 3)], {"set-cookie": "b=SECRET"})
    assert "SECRET" not in repr([finishes, transport.resume_requests])


async def test_ids_are_uuids():
    chat, _ = scripted(reply("a"))
    ids = [chat.id, *(message.id for message in (await chat.send_text("Hi")).messages)]
    assert [str(uuid.UUID(id)) for id in ids] == ids


def test_chunks_and_events_are_read_as_a_body_is():
    chunks = [START, *text("Hi")]
    assert (
        read_message(chunks).text == read_message([TextDeltaEvent("t", "Hi"), FinishEvent()]).text
    )
    assert check_stream([*chunks, FINISH]).findings == ()
    assert [finding.event for finding in check_stream([START, delta("a"), FINISH]).errors] == [2]
    with pytest.raises(TypeError, match="not str"):
        read_message(["data: {}"])


def test_check_passes_no_file_without_an_event():
    missing = Exchange(status_code=200, ending="missing", error="the export lacks this body")
    whole = Exchange(reads=[(0, sse(*reply("a")))])
    for source in b"", Recording(()), Recording((missing,)):
        assert not check_stream(source)
    assert not check_stream(Recording((missing,))).is_judged
    report = check_stream(Recording((whole, missing)))
    assert [(f.severity, f.response, "export" in f.problem) for f in report.findings] == [
        ("warning", 2, True)
    ]


def test_check_says_that_a_4xx_is_a_refusal():
    report = check_stream(b"No", status_code=401)
    (finding,) = report.findings
    assert ("refused" in finding.problem, "cookie" in finding.fix) == (True, True)
    assert not report.is_judged


async def test_check_refuses_an_endless_event_as_it_streams():
    count = 0

    async def endless():
        nonlocal count
        yield b"data: "
        while count := count + 1:
            yield b"x" * 2**20

    report = await check_transport(ScriptedTransport([ChatResponse(200, HEADERS, endless())]))
    assert ("max_event_bytes" in report.errors[0].problem, count <= 65) == (True, True)


def retrying(*answers, retry=Retry(attempts=3, delay=1)):  # noqa: B008
    """The turn, and the times at which its requests went out."""
    times, left = [], iter(answers)

    def answer(request):
        times.append(asyncio.get_running_loop().time())
        status = next(left)
        if isinstance(status, list):
            return status
        return ChatResponse(*status if isinstance(status, tuple) else (status, {}), body(b"No"))

    turn = ChatController(ScriptedTransport(answer), retry=retry).send_text("Hi")
    run_in_virtual_time(turn)
    return turn, times


def test_retry_repeats_a_post_that_was_turned_away():
    turn, times = retrying(503, (429, {"Retry-After": "40"}), reply("a"))
    assert (texts(turn.snapshot), 0.5 <= times[1] < 1) == (["Hi", "a"], True)
    assert times[2] - times[1] == pytest.approx(40)
    assert (turn.metrics.requests, turn.metrics.duration) == (3, pytest.approx(0))


def test_retry_gives_up_with_the_last_error():
    turn, times = retrying(503, 503, 503, 429)
    assert (len(times), turn.snapshot.error.status_code) == (4, 429)


@pytest.mark.parametrize("answer", [500, 502, 400, [CUT], (429, {"retry-after": "601"})], ids=str)
def test_retry_never_repeats_what_the_server_may_have_acted_on(answer):
    turn, times = retrying(answer)
    assert (len(times), turn.snapshot.status) == (1, "error")


def test_retry_is_off_by_default():
    turn, times = retrying(503, retry=None)
    assert (len(times), type(turn.snapshot.error)) == (1, ChatHttpError)


async def test_retry_repeats_a_post_that_found_no_server():
    async with RawServer.answering() as server:
        pass
    turn = ChatController(HttpChatTransport(server.url), retry=Retry(2, 0)).send_text("Hi")
    assert ("cannot connect" in str((await turn).error), turn.metrics.requests) == (True, 3)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="sets the time zone")
@pytest.mark.parametrize("spell", [lambda t: time.asctime(time.gmtime(t)), formatdate])
def test_a_retry_after_date_is_in_gmt(spell, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XYZ+5")
        time.tzset()
        _, times = retrying((503, {"retry-after": spell(time.time() + 300)}), reply("a"))
    time.tzset()
    assert 240 < times[1] <= 300


async def test_a_body_that_never_waits_leaves_the_loop_to_others():
    async def flood():
        yield sse(delta("a"))
        while True:
            yield b": filler\n" * 10**5

    chat, _ = scripted(ChatResponse(200, HEADERS, flood()))
    chat.events.subscribe(lambda _: asyncio.get_running_loop().call_soon(chat.stop))
    snapshot = await chat.send_text("Hi")
    assert (snapshot.last_turn_aborted, snapshot.error) == (True, None)
