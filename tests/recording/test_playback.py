"""Every reader of a response sees what the chat saw."""

import asyncio
import json
from itertools import groupby
from random import Random

import pytest
import reactivex as rx
from reactivex import operators as ops

from rxaisdk import (
    ChatController,
    ChatError,
    ChatResponse,
    Limits,
    Reconnect,
    Retry,
    read_message,
)
from rxaisdk import operators as ai
from rxaisdk.recording import Recording, RecordingTransport, ReplayTransport
from rxaisdk.relay import Relay
from rxaisdk.testing import ScriptedTransport

from ..support.generate import mutated, valid_turn
from ..support.har import final
from ..support.streams import (
    ANSWERED,
    ASKING,
    DATA,
    DONE,
    FINISH,
    START,
    STEP,
    Wire,
    call,
    collect,
    delta,
    reply,
    run_in_virtual_time,
    settle,
    sse,
    start,
    text,
    texts,
)

CUT = ConnectionResetError()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


async def body(*reads):
    for read in reads:
        yield read


def statuses(snapshots):
    return [status for status, _ in groupby(snapshot.status for snapshot in snapshots)]


def problem(error):
    return error and (type(error), str(error))


def played(recording):
    return [each for each in collect(recording.snapshots()) if not isinstance(each, Exception)]


async def live_and_played(path, turns, resumes=(), script=None, **options):
    """The chat's snapshots and events, once playback has been found to give the same."""
    transport = RecordingTransport(ScriptedTransport(turns, resumes=resumes), path, overwrite=True)
    async with ChatController(transport, **options) as chat:
        live, heard = collect(chat.snapshots.skip(1)), collect(chat.events)
        await (script(chat) if script else chat.send_text("Hi"))
    recording = Recording.load(path)
    again = played(recording)
    assert (statuses(again), again[-1]) == (statuses(live), live[-1])
    assert [e for e in collect(recording.events()) if not isinstance(e, Exception)] == heard
    return live


async def test_the_chat_playback_read_message_and_scan_snapshots_agree(path):
    for random in map(Random, range(300)):
        chunks = valid_turn(random)
        whole = sse(*mutated(random, chunks) if random.random() < 0.4 else chunks, DONE)
        content = whole[: random.randrange(len(whole))] if random.random() < 0.3 else whole
        strict = {"require_finish": random.random() < 0.3}
        live = await live_and_played(path, [content], **strict)
        parts, error = live[-1].reply.parts if live[-1].reply else (), problem(live[-1].error)
        try:
            assert (read_message(content, **strict).parts, None) == (parts, error)
        except ChatError as raised:
            assert (raised.partial_message.parts, problem(raised)) == (parts, error)
        pipeline = ai.sse_lines(), ai.parse_events(), ai.scan_snapshots(**strict)
        *scanned, last = collect(rx.just(content).pipe(*pipeline))
        if isinstance(last, ChatError):
            assert (last.partial_message.parts, problem(last)) == (parts, error)
            assert [*statuses(scanned), "error"][-2:] in (statuses(live)[-2:], ["error"])
        else:
            assert (last.reply.parts if last.reply else (), problem(last.error)) == (parts, error)
            assert statuses([*scanned, last])[-1] == live[-1].status


@pytest.mark.parametrize("replays", [True, False])
async def test_cuts_and_resumes_play_back(path, replays):
    for random in map(Random, range(60)):
        turn = valid_turn(random)
        cut = random.randrange(len(turn))
        rest = turn if replays else [START, *turn[cut:]]
        options = {"reconnect": Reconnect(delay=0), "resume_is_replay": replays}
        await live_and_played(path, [[*turn[:cut], CUT]], [rest], **options)


async def test_a_client_tools_requests_are_one_turn(path):
    turns = [[START, STEP, call(), FINISH], reply("a")]
    live = await live_and_played(path, turns, tools={"tool": lambda: 1})
    assert statuses(live) == ["submitted", "streaming", "ready"]


@pytest.mark.parametrize("infers", [True, False])
async def test_an_approval_that_the_user_answers_later_is_two(path, infers):
    async def script(chat):
        await chat.send_text("Hi")
        chat.approve(*chat.pending_approvals)
        await chat.idle()

    turns = [[call(), FINISH] if infers else ASKING, ANSWERED]
    live = await live_and_played(path, turns, script=script, infer_approval_on_finish=infers)
    assert statuses(live) == ["submitted", "streaming", "ready"] * 2


async def test_a_stop_in_the_middle_of_a_read_plays_back_there(path):
    def script(chat):
        chat.events.pipe(ai.text_deltas()).subscribe(lambda _: chat.stop())
        return chat.send_text("Hi")

    live = await live_and_played(path, [sse(*reply("a", "b"))], script=script)
    assert (texts(live[-1]), live[-1].last_turn_aborted) == (["Hi", "a"], True)


async def test_retries_and_reconnects_that_give_up_play_back(path):
    busy = [ChatResponse(503, {}, body(b"Busy")) for _ in range(3)]
    options = {"retry": Retry(delay=0), "reconnect": Reconnect(2, delay=0)}
    live = await live_and_played(path, [busy[0], [START, delta("a"), CUT]], busy[1:], **options)
    assert "ConnectionResetError" in str(live[-1].error)


@pytest.mark.parametrize(
    "options", [{"require_protocol_header": True}, {"limits": Limits(max_event_bytes=10)}]
)
async def test_a_refused_response_plays_back_as_refused(path, options):
    turn = ChatResponse(200, {}, body(sse(START), sse(*text("a"), FINISH)))
    assert (await live_and_played(path, [turn], **options))[-1].status == "error"


async def test_a_resume_joins_its_own_chat_in_a_shared_recording(path):
    first = [start("m"), *text("One", " two"), FINISH]
    script = ScriptedTransport([[*first[:3], CUT], reply("Other")], resumes=[first[3:]])
    transport = RecordingTransport(script, path)
    one, other = ChatController(transport), ChatController(transport)
    await one.send_text("1")
    await other.send_text("2")
    assert await one.resume_stream() == played(Recording.load(path))[-1]
    assert texts(one.snapshot) == ["1", "One two"]


def without_notes(path):
    """The file as the first release would have written it."""
    records = [json.loads(line) for line in path.read_text().splitlines()]
    lines = [json.dumps({k: v for k, v in record.items() if k != "chat"}) for record in records]
    return Recording.from_bytes("\n".join(lines).encode())


async def test_a_recording_without_notes_plays_back_by_what_it_shows(path):
    await live_and_played(path, [[START, call(), FINISH], reply("a")], tools={"tool": lambda: 1})
    assert statuses(played(without_notes(path))) == ["submitted", "streaming", "ready"]
    page = ChatResponse(200, {"content-type": "text/plain"}, body(sse(START), sse(FINISH)))
    await live_and_played(path, [page], require_protocol_header=True)
    assert "text/plain" in str(played(without_notes(path))[-1].error)


async def stop_when_the_response_has_closed(chat):
    async with chat.send_text("Hi"):
        await settle()


async def never():
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("turn", "options"),
    [
        (lambda: [START, call(), FINISH], {"tools": {"tool": never}}),
        (lambda: [START, delta("a"), CUT], {"reconnect": Reconnect(delay=60)}),
        (lambda: ChatResponse(503, {}, body()), {"retry": Retry(delay=60)}),
    ],
)
async def test_a_stop_between_requests_is_played(path, turn, options):
    live = await live_and_played(
        path, [turn()], script=stop_when_the_response_has_closed, **options
    )
    assert (live[-1].status, live[-1].last_turn_aborted) == ("ready", True)


@pytest.mark.parametrize("predicate", [lambda _: True, lambda _: 1 / 0])
async def test_a_failure_in_the_client_is_played(path, predicate):
    options = {"send_automatically_when": predicate, "limits": Limits(max_automatic_requests=1)}
    assert (await live_and_played(path, [reply("a"), reply("b")], **options))[-1].error


async def test_a_recording_behind_a_relay_keeps_its_text_after_a_stop(tmp_path):
    wire, path = Wire(), tmp_path / "r.jsonl"
    no_reasoning = ops.filter(lambda event: not event.type.startswith("reasoning"))
    async with ChatController(Relay(RecordingTransport(wire, path), no_reasoning)) as chat:
        async with chat.send_text("Hi"):
            await wire.write(START, *text(*"thinking", kind="reasoning"), *text("So far")[:-1])
    played = final(Recording.load(path))
    assert (played.reply.text, played.last_turn_aborted) == ("So far", True)


def test_a_paced_replay_hangs_before_a_cut_for_as_long_as_the_server_did():
    async def run():
        transport = ReplayTransport(DATA / "inputs" / "hang-then-cut.jsonl", speed=1)
        return await ChatController(transport).send_text("Hi")

    snapshot, seconds = run_in_virtual_time(run())
    assert snapshot.error and seconds > 2
