"""A turn in hand."""

import asyncio
import threading
import weakref

import anyio
import pytest
from starlette.background import BackgroundTask

from rxaisdk import (
    AiStreamError,
    ApprovalDecision,
    ChatController,
    ChatError,
    ChatSnapshot,
    FileUIPart,
    read_message,
)
from rxaisdk import operators as ai
from rxaisdk.testing import ScriptedTransport

from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    START,
    STEP,
    USER,
    Wire,
    call,
    collect,
    data,
    delta,
    output,
    reply,
    run_in_virtual_time,
    scripted,
    settle,
    text,
    texts,
)

pytestmark = pytest.mark.timeout(30)

FAILURE = {"type": "error", "errorText": "overloaded"}
TWO_STEPS = [START, STEP, *text("Let me ", "pay."), STEP, STEP, *text("Paid."), STEP, FINISH]


def test_a_turn_is_the_coroutine_that_it_was():
    async def main():
        both = await asyncio.gather(chat.send_text("2"), asyncio.create_task(chat.send_text("3")))
        return await asyncio.wait_for(chat.regenerate(), 10), len(both)

    chat, _ = scripted(*map(reply, "abcd"))
    assert asyncio.run(chat.send_text("1")).reply.text == "a"
    last, count = asyncio.run(main())
    assert (last.reply.text, count) == ("d", 2)


async def test_hosts_that_look_at_a_function_or_its_coroutine_take_it_for_async():
    wire = Wire()
    chat = ChatController(wire)
    task = asyncio.create_task(BackgroundTask(chat.send_text, "1")())
    await wire.write(*reply("a"), end=True)
    await task
    async with anyio.create_task_group() as group:
        group.start_soon(chat.send_text, "2")
        await wire.write(delta("b"))
        group.cancel_scope.cancel()
    assert (texts(chat.snapshot), chat.snapshot.last_turn_aborted) == (["1", "a", "2", "b"], True)


async def test_the_text_adds_up_to_the_replys():
    chat, _ = scripted(TWO_STEPS)
    raw = collect(chat.events.pipe(ai.text_deltas()))
    async with chat.send_text("Hi") as turn:
        pieces = [piece async for piece in turn.text]
        assert await turn == turn.snapshot == chat.snapshot
    assert "".join(pieces) == turn.reply.text == "Let me pay.\n\nPaid."
    assert "".join(raw) == "Let me pay.Paid."


async def test_each_observable_covers_its_turn_alone_whenever_it_is_subscribed_to():
    chat, transport = scripted(*([data("n", n), *reply(str(n))] for n in range(3)))
    turns = [chat.send_text(word) for word in "abc"]
    early = [collect(source) for source in (turns[1].text, turns[1].snapshots)]
    await settle()
    assert transport.requests == []
    await asyncio.gather(*turns)
    assert early[0] == collect(turns[1].text) == ["1"]
    assert [event.data async for event in turns[1].data_events] == [1]
    assert {len(snapshot.messages) for snapshot in early[1]} == {3, 4}
    assert collect(turns[1].snapshots) == [early[1][-1]] == [turns[1].snapshot]
    assert (await turns[1].events.count(), turns[1].reply.text) == (8, "1")


async def test_a_turn_that_is_replaced_sees_nothing_of_the_next():
    wire = Wire()
    async with ChatController(wire) as chat, chat.send_text("Hi") as first:
        seen = collect(first.snapshots)
        await wire.write(delta("a"))
        async with chat.regenerate():
            await wire.write(delta("b"))
    assert (texts(seen[-1]), seen[-1].last_turn_aborted) == (["Hi", "a"], True)
    assert collect(first.text) == ["a"]


async def test_a_failure_is_raised_by_the_loop_and_not_by_the_await():
    chat, _ = scripted([delta("a"), FAILURE], [FAILURE])
    pieces = []
    with pytest.raises(AiStreamError):
        async with chat.send_text("1") as turn:
            async for piece in turn.text:
                pieces.append(piece)
    assert (pieces, turn.reply.text) == (["a"], "a")
    failed = await chat.send_text("2")
    assert (failed.status, failed.reply) == ("error", None)


@pytest.mark.parametrize("is_queued", [True, False])
async def test_leaving_the_block_stops_the_turn_or_drops_it_from_the_queue(is_queued):
    wire = Wire()
    async with ChatController(wire) as chat:
        running = is_queued and asyncio.create_task(chat.send_text("First"))
        await settle()
        async with chat.send_text("Hi") as turn:
            await wire.write(delta("a"))
        assert (len(wire.open), chat.snapshot.is_streaming) == (is_queued, is_queued)
        assert (chat.snapshot.queued, turn.reply is None) == ((), is_queued)
    assert not running or (await running).last_turn_aborted


async def test_misuse_is_raised_on_entering():
    chat, _ = scripted()
    with pytest.raises(ValueError, match="nothing to regenerate"):
        async with chat.regenerate():
            pytest.fail("entered")


async def test_a_turn_that_can_never_begin_says_so():
    chat, _ = scripted()
    with pytest.warns(RuntimeWarning), pytest.raises(RuntimeError, match="async with"):
        await anext(aiter(chat.send_text("Hi").text))


async def test_a_plain_await_keeps_no_events():
    wire = Wire()
    chat = ChatController(wire)
    heard = collect(chat.data_events.map(weakref.ref))

    async def send():
        await chat.send_text("Hi")

    task = asyncio.create_task(send())
    await wire.write(delta("a"), *[data("frame", n, transient=True) for n in range(9)], FINISH)
    assert [event() for event in heard] == [None] * 9
    await wire.write(end=True)
    await task


async def test_a_late_subscriber_gets_the_very_events():
    signed = delta("c") | {"providerMetadata": {"acme": {}}}
    chunks = [delta("a"), delta("b"), signed, delta("d"), delta("e", "u"), delta("f", "u"), FINISH]
    chat, _ = scripted(chunks)
    heard, turn = collect(chat.events), chat.send_text("Hi")
    await turn
    assert collect(turn.events) == heard


async def test_a_turn_works_from_another_loop():
    chat, _ = scripted(reply("a", "b"))
    threads = collect(chat.events.map(lambda _: threading.current_thread()))

    async def elsewhere():
        async with chat.send_text("Hi") as turn:
            return [piece async for piece in turn.text], (await chat.idle()).status

    assert await asyncio.to_thread(asyncio.run, elsewhere()) == (["a", "b"], "ready")
    assert set(threads) == {threading.current_thread()}


def test_metrics_and_metadata_cover_the_whole_turn():
    async def answer(request):
        is_first = len(request.messages) == 1
        usage = {"usage": {"total": 5 if is_first else 7}}
        for chunk in [call()] if is_first else [delta("a"), delta("b")]:
            await asyncio.sleep(2)
            yield chunk
        yield {"type": "message-metadata", "messageMetadata": {"usage": {"in": 1}}}
        yield FINISH | {"messageMetadata": usage}

    async def tool():
        await asyncio.sleep(10)

    turn = ChatController(ScriptedTransport(answer), tools={"tool": tool}).send_text("Hi")
    run_in_virtual_time(turn)
    assert turn.metrics == ai.TurnMetrics(14, (2,), 16, {"c": 10}, 2)
    assert turn.metadata == ({"usage": {"in": 1, "total": 5}}, {"usage": {"in": 1, "total": 7}})


async def test_idle_waits_for_what_subscribers_and_tasks_have_begun():
    chat, _ = scripted(ASKING, ANSWERED, reply("b"))
    assert await chat.idle() is chat.snapshot
    await chat.send_text("1")
    chat.approve(*chat.pending_approvals)
    later = asyncio.create_task(chat.send_text("2"))
    assert texts(await chat.idle()) == ["1", "Done", "2", "b"] == texts(await later)


async def test_a_partial_answer_has_the_reply_that_it_is_about():
    chat, _ = scripted(
        [*ASKING[:-1], call("d"), {**ASKING[3], "toolCallId": "d", "approvalId": "x"}, FINISH]
    )
    await chat.send_text("Hi")
    async with chat.respond_to_approvals([ApprovalDecision("x", True)]) as turn:
        assert [piece async for piece in turn.text] == []
    assert turn.reply == chat.snapshot.reply


async def test_the_cold_turn_takes_the_options_of_send_text():
    chat, transport = scripted(reply("a"), reply("b"))
    file = FileUIPart.from_bytes(b"1", "text/plain")
    first = await chat.turn("Hi", files=[file], metadata=1, extra_body={"a": 1})
    edited = await chat.turn("Ho", message_id=first.messages[0].id, extra_headers={"X": "1"})
    assert (first.messages[0].parts[0], first.messages[0].metadata) == (file, 1)
    assert (texts(edited), transport.requests[0].extra_body) == (["Ho", "b"], {"a": 1})
    assert transport.requests[1].extra_headers == {"x": "1"}


async def test_a_held_message_can_be_sent():
    chat, transport = scripted([FAILURE], reply("c"), reply("b"))
    await asyncio.gather(*(chat.send_text(word, extra_body={"n": word}) for word in "123"))
    chat.send_queued(chat.snapshot.queued[1].id)
    assert texts(await chat.idle()) == ["1", "3", "c", "2", "b"]
    assert transport.requests[1].extra_body == {"n": "3"}


def test_a_reply_is_the_answer_to_the_last_question():
    answer = read_message(
        [call(), output(), call("d", "other"), data("job", 1), data("job", 2), data("x", 3), FINISH]
    )
    note = USER | {"id": "s", "role": "system"}
    assert [ChatSnapshot(m).reply for m in ([], [answer, USER], [USER, answer, note])] == [
        None,
        None,
        answer,
    ]
    assert [part.tool_call_id for part in answer.tool_calls()] == ["c", "d"]
    assert (answer.tool_calls("tool")[0].output, answer.data("job")) == ("done", [1, 2])


@pytest.mark.parametrize(
    ("chunks", "problem"),
    [
        (ASKING, "the call of 'tool' waits for a decision"),
        ([START, delta("Hal"), {"type": "abort"}], "the turn was stopped"),
        ([START, call(), FINISH], "the call of 'tool' waits for its result"),
        ([FINISH], "nothing of it has come"),
        ([START, {"type": "error", "errorText": "Overloaded"}], "Overloaded"),
    ],
)
async def test_require_reply_gives_a_finished_reply_or_says_why_there_is_none(chunks, problem):
    chat, _ = scripted(chunks, reply("Fine"))
    with pytest.raises(ChatError, match=problem):
        (await chat.send_text("Hi")).require_reply()
    assert (await chat.send_text("Hi")).require_reply().text == "Fine"
