"""`ChatController(operators=...)`: the chat sees what the operators emit, and works as without."""

import asyncio
import threading

import pytest
import reactivex as rx
from reactivex import operators as ops

from rxaisdk import AiStreamError, ChatController, Reconnect, Retry, TextUIPart
from rxaisdk import operators as ai
from rxaisdk.recording import Recording, RecordingTransport
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.har import final
from ..support.sockets import RawServer, response
from ..support.streams import (
    ASKING,
    FINISH,
    REAL_SERVERS,
    START,
    STEP,
    Wire,
    collect,
    reply,
    run_in_virtual_time,
    scripted,
    sse,
    start,
    text,
    until,
)

pytestmark = pytest.mark.timeout(30)

NO_REASONING = ops.filter(lambda event: not event.type.startswith("reasoning"))
SHOUT = ai.map_text(str.upper)
UNCHANGED = ops.map(lambda event: event)
WHOLE = [start("m"), STEP, *text("hm", kind="reasoning"), *text("one t", "wo thr", "ee"), FINISH]


async def test_observables_and_the_transcript_have_their_output():
    chat, transport = scripted(WHOLE, reply("a"), operators=[NO_REASONING, SHOUT])
    pieces = collect(chat.events.pipe(ai.text_deltas()))
    await chat.send_text("Hi")
    assert (pieces, (await chat.send_text("More")).reply.text) == (
        ["ONE ", "TWO ", "THREE", "A"],
        "A",
    )
    assert [part.type for part in transport.requests[1].messages[1].parts] == ["step-start", "text"]


@pytest.mark.parametrize("sample", REAL_SERVERS, ids=range(len(REAL_SERVERS)))
async def test_an_operator_that_changes_nothing_changes_nothing(sample):
    async def outcome(**options):
        body = [sample["body"].encode(), *[ConnectionResetError()] * sample["cut"]]
        chat, _ = scripted(body, messages=sample["messages"], id_generator=lambda: "x", **options)
        snapshot = await chat.continue_turn()
        return snapshot.messages, snapshot.status, type(snapshot.error), snapshot.finish_reason

    assert await outcome(operators=[UNCHANGED]) == await outcome()


@pytest.mark.parametrize("cut_at", range(len(WHOLE)))
async def test_reconnect_completes_the_reply_wherever_it_is_cut(cut_at):
    transport = ScriptedTransport(
        [[*WHOLE[:cut_at], ConnectionResetError()]],
        resumes=lambda request: WHOLE[request.events_received :],
    )
    chat = ChatController(transport, operators=[NO_REASONING, SHOUT], reconnect=Reconnect(delay=0))
    pieces = collect(chat.events.pipe(ai.text_deltas()))
    assert (await chat.send_text("Hi")).raise_for_error().reply.text == "ONE TWO THREE"
    assert "".join(pieces) == "ONE TWO THREE"


async def test_a_resume_that_is_no_replay_asks_for_the_servers_own_index():
    def rest(request):
        return [*WHOLE[request.events_received :][:2], OSError()]

    transport = ScriptedTransport([[*WHOLE[:6], ConnectionResetError()]], resumes=rest)
    options = {"reconnect": Reconnect(delay=0), "resume_is_replay": False}
    chat = ChatController(transport, operators=[NO_REASONING], **options)
    assert (await chat.send_text("Hi")).raise_for_error().reply.text == "one two three"
    assert [request.events_received for request in transport.resume_requests] == [6, 8, 10]


async def test_retry_works_and_an_error_status_reaches_no_operator():
    async with RawServer.answering(response(b"Busy", 429, {})) as server:
        chat = ChatController(
            HttpChatTransport(server.url), operators=[SHOUT], retry=Retry(delay=0)
        )
        assert (await chat.send_text("Hi")).reply.text == "FINE"


async def test_a_recording_has_the_stream_as_it_came_up_to_a_stop(tmp_path):
    transport = RecordingTransport(ScriptedTransport([sse(*WHOLE)]), tmp_path / "r")
    chat = ChatController(transport, operators=[NO_REASONING])
    chat.events.pipe(ai.text_deltas()).subscribe(lambda _: chat.stop())
    assert (await chat.send_text("Hi")).reply.text == "one t"
    played = final(Recording.load(tmp_path / "r"))
    assert [part.text for part in played.reply.parts[1:]] == ["hm", "one t"]


async def test_one_that_completes_early_ends_the_turn_well_and_closes_the_connection():
    wire = Wire()
    chat = ChatController(wire, operators=[ops.take(3)], reconnect=Reconnect())
    turn = asyncio.create_task(chat.send_text("Hi"))
    await wire.write(START, *text("a", "b")[:-1])
    snapshot = (await turn).raise_for_error()
    assert (snapshot.reply.parts, wire.open) == ((TextUIPart("a", "done"),), [])


@pytest.mark.parametrize(
    ("raised", "kind", "words"),
    [
        (OSError("no disk"), "OperatorError", "an operator raised OSError"),
        (AiStreamError("No"), "AiStreamError", "No"),
    ],
)
async def test_one_that_fails_ends_the_turn_and_is_not_resumed(raised, kind, words):
    def refuse(word):
        if word == "b":
            raise raised
        return word

    chat, transport = scripted(reply("a b"), operators=[ai.map_text(refuse)], reconnect=Reconnect())
    snapshot = await chat.send_text("Hi")
    assert (type(snapshot.error).__name__, words in str(snapshot.error)) == (kind, True)
    assert (snapshot.reply.text, transport.resume_requests) == ("a ", [])


async def test_one_may_emit_later_and_from_another_thread():
    chat, _ = scripted(WHOLE, operators=[ops.delay(0.001)])
    threads = collect(chat.events.map(lambda _: threading.current_thread()))
    assert (await chat.send_text("Hi")).raise_for_error().reply.text == "one two three"
    assert set(threads) == {threading.current_thread()}


async def test_a_stop_ends_a_turn_whose_operator_never_does():
    chat, _ = scripted(WHOLE, operators=[ops.concat(rx.never())])
    async with chat.send_text("Hi") as turn:
        await until(turn.events, lambda event: event.type == "finish")
    assert turn.snapshot.last_turn_aborted


async def test_what_is_no_list_of_operators_is_refused():
    with pytest.raises(TypeError, match="list of functions"):
        ChatController(Wire(), operators=SHOUT)


async def test_a_call_does_not_run_if_an_operator_has_cut_off_its_approval():
    ran, guard = [], lambda events: events.take_while(lambda e: e.type != "tool-approval-request")
    chat, transport = scripted(ASKING, operators=[guard], tools={"tool": ran.append})
    snapshot = await chat.send_text("Hi")
    assert (ran, len(transport.requests), snapshot.error) == ([], 1, None)


@pytest.mark.parametrize("kept", [{"text-delta"}, {"start", "finish", "text-delta", "text-end"}])
def test_a_reconnect_goes_by_the_events_that_the_server_sent(kept):
    whole = [START, STEP, *text(*"thinking", kind="reasoning"), *text("a ", "b ", "c"), FINISH]
    cuts = [[*whole[:count], ConnectionResetError()] for count in range(3, len(whole))]

    async def run():
        options = {"operators": [lambda events: events.filter(lambda e: e.type in kept)]}
        chat, _ = scripted(cuts[0], resumes=[*cuts[1:], whole], reconnect=Reconnect(2), **options)
        return await chat.send_text("Hi")

    assert run_in_virtual_time(run())[0].raise_for_error().reply.text == "a b c"


@pytest.mark.parametrize(
    ("wrong", "cause"), [(ai.map_text, "return an Observable"), (ai.text_deltas(), "emit events")]
)
async def test_what_is_no_operator_on_events_is_named(wrong, cause):
    snapshot = await scripted(reply("Hi"), operators=[wrong])[0].send_text("Hi")
    assert cause in str(snapshot.error)
