"""Turns, commands, the queue, and what subscribers are promised."""

import asyncio
import gc
import threading
from functools import partial
from itertools import count, pairwise

import pytest
from reactivex import operators as ops
from reactivex.subject import Subject

from rxaisdk import (
    AiStreamError,
    ChatController,
    ChatError,
    ChatHttpError,
    Retry,
    TextUIPart,
    UIMessage,
)
from rxaisdk import operators as ai
from rxaisdk.batch import run_batch
from rxaisdk.testing import ScriptedTransport

from ..support.streams import (
    ASKING,
    DONE,
    FINISH,
    START,
    STEP,
    USER,
    Wire,
    collect,
    data,
    delta,
    reply,
    run_in_virtual_time,
    scripted,
    settle,
    start,
    text,
    texts,
)

FAILURE = {"type": "error", "errorText": "overloaded"}


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
async def chat(wire):
    async with ChatController(wire) as chat:
        yield chat


async def begin(coroutine):
    task = asyncio.create_task(coroutine)
    await settle()
    return task


async def test_a_turn_sends_the_transcript_and_reports_its_end():
    ids, finishes = count(), []
    chat, transport = scripted(
        [*reply("Hel", "lo")[:-1], FINISH | {"finishReason": "stop"}],
        id_generator=lambda: f"id{next(ids)}",
        on_finish=finishes.append,
    )
    statuses = collect(chat.snapshots.pipe(ai.statuses()))
    snapshot = await chat.send_text(
        "Hi", metadata={"a": 1}, extra_body={"model": "m", "id": "lost"}
    )
    user = {
        "id": "id1",
        "role": "user",
        "parts": [{"type": "text", "text": "Hi"}],
        "metadata": {"a": 1},
    }
    assert transport.requests[0].to_json() == {
        "model": "m",
        "id": "id0",
        "messages": [user],
        "trigger": "submit-message",
    }
    assert statuses == ["ready", "submitted", "streaming", "ready"]
    assert (snapshot.messages[1].id, snapshot.finish_reason) == ("id2", "stop")
    (details,) = finishes
    assert (details.message.text, details.messages, details.is_error) == (
        "Hello",
        snapshot.messages,
        False,
    )


async def test_status_turns_streaming_with_content_and_ready_only_when_the_body_ends(chat, wire):
    turn = await begin(chat.send_text("Hi"))
    await wire.write(start("m"), STEP, data("ping", 1, transient=True))
    assert chat.snapshot.status == "submitted"
    await wire.write(*text("a"), FINISH, data("title", "T"), DONE)
    assert chat.snapshot.status == "streaming"
    await wire.write(end=True)
    assert (await turn).messages[-1].parts[-1].data == "T"


@pytest.mark.parametrize(("last", "status"), [(DONE, "ready"), (FAILURE, "error")])
def test_a_server_that_stays_open_after_its_last_word_gets_two_seconds(last, status):
    async def main():
        wire = Wire()
        turn = asyncio.create_task(ChatController(wire).send_text("Hi"))
        await wire.write(*reply("a"), last)
        return (await turn).status, wire.open

    assert run_in_virtual_time(main()) == ((status, []), 2)


async def test_there_is_one_snapshot_for_each_change_and_every_event_is_delivered():
    pings = [data("ping", n, transient=True) for n in range(2)]
    chat, _ = scripted(
        [data("early", 1), start("m"), *pings, *text("a", "", "b"), {"type": "new"}, FINISH]
    )
    snapshots, events, data_events = map(collect, (chat.snapshots, chat.events, chat.data_events))
    await chat.send_text("Hi")
    assert all(before != after for before, after in pairwise(snapshots))
    assert [message.id for message in snapshots[-1].messages][1:] == ["m"]
    assert len(events) == 12
    assert [event.name for event in data_events] == ["early", "ping", "ping"]


async def test_a_failed_turn_is_returned_and_the_chat_goes_on():
    errors = []
    chat, _ = scripted([delta("a"), FAILURE], reply("b"), on_error=errors.append)
    seen = collect(chat.snapshots)
    failed = await chat.send_text("1")
    with pytest.raises(AiStreamError):
        failed.raise_for_error()
    assert errors == [failed.error]
    chat.clear_error()
    assert (chat.snapshot.status, chat.snapshot.error) == ("ready", None)
    assert texts(await chat.send_text("2")) == texts(seen[-1]) == ["1", "a", "2", "b"]


async def test_an_exception_in_a_transport_becomes_the_turns_error():
    def fail(request):
        raise KeyError("https://user:secret@host/path?key=secret")

    error = (await ChatController(ScriptedTransport(fail)).send_text("Hi")).error
    assert type(error) is ChatError
    assert isinstance(error.__cause__, KeyError)
    assert str(error) == "the transport raised KeyError: 'https://host/path'"


@pytest.mark.parametrize("how", ["stop", "cancel", "subscriber"])
async def test_stopping_keeps_what_arrived_and_closes_the_response(wire, how):
    stops, finishes = [], []
    chat = ChatController(wire, on_stop=lambda: stops.append(1), on_finish=finishes.append)
    if how == "subscriber":
        chat.snapshots.filter(lambda s: s.is_streaming and "a" in texts(s)).subscribe(
            lambda _: chat.stop()
        )
    turn = await begin(chat.send_text("Hi"))
    await wire.write(delta("a"), *[delta("late")] * (how == "subscriber"))
    turn.cancel() if how == "cancel" else chat.stop()
    await asyncio.wait([turn])
    assert (texts(chat.snapshot), chat.snapshot.status) == (["Hi", "a"], "ready")
    assert chat.snapshot.last_turn_aborted
    assert (wire.open, stops, [details.is_abort for details in finishes]) == ([], [1], [True])


async def test_regenerating_editing_and_removing_rewrite_history():
    chat, transport = scripted(*(reply(answer) for answer in "abcdef"))
    await chat.send_text("1")
    await chat.send_text("2")
    assert texts(await chat.regenerate()) == ["1", "a", "2", "c"]
    first, answer = (message.id for message in chat.snapshot.messages[:2])
    assert texts(await chat.regenerate(message_id=answer)) == ["1", "d"]
    assert texts(await chat.regenerate(message_id=first)) == ["1", "e"]
    assert texts(await chat.send_text("one", message_id=first)) == ["one", "f"]
    assert [(request.trigger[:3], request.message_id) for request in transport.requests[2:]] == [
        ("reg", None),
        ("reg", answer),
        ("reg", first),
        ("sub", first),
    ]
    chat.remove_last_exchange()
    assert chat.snapshot.messages == ()


async def test_misuse_raises_before_anything_changes(chat, wire):
    chat.seed_messages([UIMessage.from_json(USER)])
    await begin(chat.continue_turn())
    await wire.write(start("m"), delta("a"))
    before = chat.snapshot
    for coroutine in (
        chat.regenerate("nope"),
        chat.send_text("x", message_id="m"),
        chat.send_message(UIMessage.from_json(USER)),
        chat.send_message([]),
    ):
        with pytest.raises(ValueError, match="message"):
            await coroutine
    for method in (
        chat.remove_queued,
        lambda id: chat.add_tool_output(id, 1),
        lambda id: chat.add_tool_approval_response(id, True),
    ):
        with pytest.raises(ValueError, match="nope"):
            method("nope")
    with pytest.raises(TypeError, match="JSON"):
        await chat.send_text("x", extra_body={"a": object()})
    assert chat.snapshot is before
    assert len(wire.open) == 1


async def test_files_go_before_the_text(tmp_path):
    (tmp_path / "a.txt").write_text("hi")
    chat, _ = scripted(reply("a"))
    file, said = (await chat.send_text("Look", files=[tmp_path / "a.txt"])).messages[0].parts
    assert (file.media_type, said) == ("text/plain", TextUIPart("Look"))


async def test_messages_sent_during_a_turn_go_out_in_order(chat, wire):
    turns = [await begin(chat.send_text(word)) for word in "1234"]
    assert [message.text for message in chat.snapshot.queued] == ["2", "3", "4"]
    chat.remove_queued(chat.snapshot.queued[0].id)
    turns[2].cancel()
    await wire.write(*reply("a"), end=True)
    await wire.write(*reply("b"), end=True)
    assert texts(await turns[0]) == ["1", "a"]
    assert texts(await turns[1]) == ["1"]
    assert texts(await turns[3]) == ["1", "a", "4", "b"]


@pytest.mark.parametrize("cause", ["stop", "failure", "approval"])
async def test_the_queue_holds_and_moves_at_the_next_send(chat, wire, cause):
    _, queued = await begin(chat.send_text("1")), await begin(chat.send_text("2"))
    chat.stop() if cause == "stop" else await wire.write(
        *ASKING if cause == "approval" else [FAILURE], end=True
    )
    assert [message.text for message in (await queued).queued] == ["2"]
    assert len(wire.requests) == 1
    last = await begin(chat.send_text("3"))
    for answer in "bc":
        await wire.write(*reply(answer), end=True)
    assert texts(await last)[-4:] == ["2", "b", "3", "c"]


async def test_subscribers_see_one_order_though_one_raises_and_one_gives_commands(caplog):
    chat, _ = scripted(reply("a", "b"))
    first = collect(chat.snapshots)
    chat.snapshots.subscribe(lambda _: 1 / 0)
    late = []
    chat.snapshots.filter(lambda s: "a" in texts(s)).take(1).subscribe(
        lambda _: (chat.remove_last_exchange(), chat.snapshots.subscribe(late.append))
    )
    last = collect(chat.snapshots)
    await chat.send_text("Hi")
    assert first == last
    assert late == first[-2:]
    assert [texts(snapshot) for snapshot in late] == [["Hi", "a"], []]
    assert caplog.text.count("ZeroDivisionError") == len(first)


async def test_commands_and_subscriptions_from_another_thread_run_on_the_loop(chat, wire):
    threads, ended = set(), asyncio.Event()

    def note(_):
        threads.add(threading.current_thread())

    await asyncio.to_thread(chat.snapshots.subscribe, note)
    await asyncio.to_thread(chat.turn("Hi").subscribe, note, None, ended.set)
    await wire.write(delta("a"))
    await asyncio.to_thread(chat.stop)
    await ended.wait()
    assert threads == {threading.current_thread()}
    assert texts(chat.snapshot) == ["Hi", "a"]


async def test_turn_is_cold_and_switch_map_stops_the_one_before(chat, wire):
    chat.turn("never")
    prompts = Subject()
    seen = collect(prompts.pipe(ops.switch_map(chat.turn)))
    prompts.on_next("1")
    await wire.write(delta("a"))
    prompts.on_next("2")
    await wire.write(*reply("b"), end=True)
    assert texts(seen[0]) == ["1"]
    assert (texts(seen[-1]), seen[-1].status) == (["1", "a", "2", "b"], "ready")
    failing = collect(chat.turn("3"))
    await wire.write(FAILURE, end=True)
    assert failing[-1] is failing[-2].error


async def test_closing_ends_everything_and_the_last_user_closes_the_transport(wire):
    closes, completed = [], []

    async def aclose():
        closes.append(1)

    wire.aclose = aclose
    async with ChatController(wire) as other:
        async with ChatController(wire) as chat:
            for source in (
                chat.snapshots,
                chat.events,
                chat.data_events,
                chat.approvals,
                chat.finishes,
            ):
                source.subscribe(on_completed=lambda: completed.append(1))
            turns = [await begin(chat.send_text(word)) for word in "12"]
        assert (closes, len(completed), wire.open) == ([], 5, [])
        assert [snapshot.status for snapshot in await asyncio.gather(*turns)] == ["ready"] * 2
        with pytest.raises(RuntimeError, match="closed"):
            await chat.send_text("3")
        assert other.snapshot.status == "ready"
    assert closes == [1]


async def test_async_callbacks_are_awaited_by_the_close():
    saved = []

    async def save(details):
        await settle()
        saved.append(details.message.text)

    chat, _ = scripted(reply("a"), on_finish=save)
    async with chat:
        await chat.send_text("Hi")
    assert saved == ["a"]


async def test_a_chat_keeps_no_events_or_old_snapshots():
    def alive():
        gc.collect()
        return sum(str(type(item).__module__).startswith("rxaisdk") for item in gc.get_objects())

    chat = ChatController(ScriptedTransport(lambda request: [START, *text(*"abcdefgh"), FINISH]))
    await chat.send_text("Hi")
    before = alive()
    for _ in range(50):
        await chat.send_text("Hi")
    assert (
        alive() - before <= 50 * 6
    )  # Two messages, two parts, the script's request and its notes.


@pytest.mark.parametrize(
    "options",
    [{"retry": True}, {"retry": 3}, {"reconnect": False}, {"limits": None}, {"tools": [print]}],
)
def test_an_option_of_the_wrong_kind_is_refused_at_once(options):
    (name,) = options
    for make in partial(ChatController, Wire()), partial(run_batch, Wire(), []):
        with pytest.raises(TypeError, match=f"{name} must be"):
            make(**options)


async def test_a_failure_that_the_chat_cannot_take_in_ends_the_turn(caplog):
    class Odd(ChatHttpError):
        retry_after = "soon"

    def refuse(request):
        raise Odd("busy", status_code=429)

    snapshot = await ChatController(ScriptedTransport(refuse), retry=Retry()).send_text("Hi")
    assert (snapshot.is_streaming, "could not take in" in caplog.text) == (False, True)


async def test_a_message_that_is_held_in_the_queue_is_not_given_the_reply_to_another():
    chat, _ = scripted(ASKING)
    first, held = await asyncio.gather(chat.send_text("Pay"), chat.send_text("Later"))
    assert (held.reply, held.queued[0].text, held.messages) == (None, "Later", first.messages)
    assert first.reply == chat.snapshot.reply == first.messages[1]
