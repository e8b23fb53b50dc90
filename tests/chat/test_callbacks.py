"""The user's code, when it calls back into the chat, raises, or has no loop to run on."""

import asyncio
from itertools import count

import pytest

from rxaisdk import ChatController, ChatResponse, read_message

from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    START,
    STEP,
    USER,
    Wire,
    call,
    calls,
    collect,
    delta,
    reply,
    run_in_virtual_time,
    scripted,
    settle,
    sse,
    texts,
)

pytestmark = pytest.mark.timeout(20)

CALLING = [START, STEP, call(), FINISH]


async def test_a_stop_inside_the_predicate_takes_effect():
    chat, transport = scripted(reply("a"), send_automatically_when=lambda _: chat.stop() or True)
    finishes = collect(chat.finishes)
    assert (await chat.send_text("Hi")).last_turn_aborted
    await settle()
    assert (len(finishes), len(transport.requests)) == (1, 1)


@pytest.mark.parametrize("answers_at_once", [True, False])
async def test_an_output_added_inside_the_predicate_goes_out(answers_at_once):
    def predicate(messages):
        if messages[-1].text:
            return False
        if calls(messages)[0].output is None:
            chat.add_tool_output("c", "mine")
            return answers_at_once
        return True

    chat, transport = scripted(CALLING, reply("a"), send_automatically_when=predicate)
    assert texts(await chat.send_text("Hi")) == ["Hi", "a"]
    assert calls(transport.requests[1].messages)[0].output == "mine"


@pytest.mark.parametrize("wrapped", [True, False])
async def test_an_async_predicate_is_awaited(wrapped):
    async def is_short(messages):
        await settle()
        return len(messages[-1].text) < 2

    predicate = (lambda messages: is_short(messages)) if wrapped else is_short
    chat, transport = scripted(reply("a"), reply("b"), send_automatically_when=predicate)
    assert (await chat.send_text("Hi")).status == "ready"
    assert len(transport.requests) == 2


async def test_a_failure_names_the_callback_that_raised():
    chat, _ = scripted(reply("a"), send_automatically_when=lambda _: 1 / 0)
    assert "send_automatically_when raised ZeroDivisionError" in str(
        (await chat.send_text("Hi")).error
    )
    twice = [{"type": kind, "messageMetadata": {"a": 1}} for kind in ("start", "finish")]
    chat, _ = scripted(twice, merge_metadata=lambda *_: 1 / 0)
    assert "merge_metadata raised ZeroDivisionError" in str((await chat.send_text("Hi")).error)


async def test_a_stop_inside_merge_metadata_takes_effect():
    wire = Wire()
    chat = ChatController(wire, merge_metadata=lambda old, new: chat.stop() or new)
    finishes = collect(chat.finishes)
    turn = asyncio.create_task(chat.send_text("Hi"))
    await wire.write(*[{"type": "message-metadata", "messageMetadata": {"a": n}} for n in (1, 2)])
    assert ((await turn).last_turn_aborted, len(finishes)) == (True, 1)
    assert chat.snapshot.status == "ready"


async def test_a_cancelled_error_from_on_finish_holds_up_nothing():
    def cancelled(details):
        raise asyncio.CancelledError

    chat, _ = scripted(reply("a"), reply("b"), on_finish=cancelled)
    _, second = await asyncio.gather(chat.send_text("1"), chat.send_text("2"))
    assert texts(second) == ["1", "a", "2", "b"]


@pytest.mark.parametrize("fails_at", range(3, 5))
async def test_an_id_generator_that_raises_fails_that_send_alone(fails_at):
    def new_id(numbers=count()):  # noqa: B008
        if (number := next(numbers)) == fails_at:
            raise LookupError
        return str(number)

    chat, _ = scripted(reply("a"), reply("b"), id_generator=new_id)
    sends = [chat.send_text(word) for word in "123"]
    _, failure, last = await asyncio.gather(*sends, return_exceptions=True)
    assert (type(failure), texts(last)) == (LookupError, ["1", "a", "3", "b"])


class Rerun(BaseException):
    pass


@pytest.mark.parametrize("source", ["events", "snapshots", "finishes"])
async def test_a_base_exception_in_a_subscriber_reaches_the_await(source):
    def interrupt(_):
        raise Rerun

    chat, _ = scripted(reply("a", "b"), reply("c"))
    getattr(chat, source).skip(2 * (source != "finishes")).take(1).subscribe(interrupt)
    others = collect(chat.snapshots)
    with pytest.raises(Rerun):
        await chat.send_text("1")
    assert (others[-1], chat.snapshot.status) == (chat.snapshot, "ready")
    assert texts(await chat.send_text("2"))[-1] == "c"


@pytest.mark.parametrize("how", ["await", "task", "thread"])
async def test_a_tool_that_awaits_its_own_chat_fails(how):
    async def direct():
        await chat.send_text("Inner")

    async def through_a_task():
        await asyncio.gather(chat.continue_turn())

    def on_a_thread():
        asyncio.run(chat.send_text("Inner"))

    tool = {"await": direct, "task": through_a_task, "thread": on_a_thread}[how]
    chat, _ = scripted(CALLING, reply("a"), tools={"tool": tool})
    snapshot = await chat.send_text("Hi")
    assert texts(snapshot) == ["Hi", "a"]
    assert "own chat" in calls(snapshot.messages)[0].error_text


async def test_a_tool_may_queue_a_message():
    tools = {"tool": lambda: chat.turn("Later").subscribe() and None}
    chat, _ = scripted(CALLING, reply("a"), reply("b"), tools=tools)
    await chat.send_text("Hi")
    assert texts(await chat.idle()) == ["Hi", "a", "Later", "b"]


async def test_a_result_that_the_user_gives_while_the_tool_runs_stands():
    async def tool():
        yield "working"
        chat.add_tool_output_error("c", "Cancelled by the user")
        yield "too late"

    chat, transport = scripted(CALLING, reply("a"), tools={"tool": tool})
    await chat.send_text("Hi")
    (sent,) = calls(transport.requests[1].messages)
    assert (sent.state, sent.error_text) == ("output-error", "Cancelled by the user")


def test_approving_with_no_loop_raises_and_changes_nothing():
    chat, transport = scripted(ASKING, ANSWERED)
    asked = asyncio.run(chat.send_text("Hi"))
    for answer in chat.approve, chat.deny:
        with pytest.raises(RuntimeError, match="respond_to_approvals"):
            answer(*asked.pending_approvals)
    assert (chat.snapshot, len(transport.requests)) == (asked, 1)


def test_recording_with_no_loop_only_records():
    history = [USER, read_message(sse(*CALLING))]
    chat, transport = scripted(reply("a"), messages=history, send_automatically_when=bool)
    chat.add_tool_output("c", 1)
    assert (chat.snapshot.status, transport.requests) == ("ready", [])
    assert calls(chat.snapshot.messages)[0].output == 1


async def nothing():
    yield b""


@pytest.mark.parametrize("answer", [ChatResponse(500, {}, nothing()), [ConnectionResetError()]])
async def test_a_failed_resume_is_an_error_and_no_finished_message(answer):
    errors, finishes = [], []
    chat, _ = scripted(
        resumes=[answer], messages=[USER], on_error=errors.append, on_finish=finishes.append
    )
    snapshot = await chat.resume_stream()
    assert (snapshot.status, errors, finishes) == ("error", [snapshot.error], [])


async def test_a_resume_that_fails_after_some_text_finishes_with_that_text():
    chat, _ = scripted(resumes=[[delta("a"), ConnectionResetError()]], messages=[USER])
    finishes = collect(chat.finishes)
    snapshot = await chat.resume_stream()
    assert [details.message for details in finishes] == [snapshot.messages[-1]]


async def test_a_base_exception_in_a_tool_reaches_the_await():
    async def tool():
        raise Rerun

    chat, _ = scripted(CALLING, tools={"tool": tool})
    with pytest.raises(Rerun):
        await chat.send_text("Hi")
    assert chat.snapshot.last_turn_aborted


async def test_a_resume_that_found_nothing_has_no_bearing_on_the_next_turn():
    async def tool():
        chat.stop()

    chat, _ = scripted(ASKING, tools={"tool": tool})
    await chat.send_text("Hi")
    await chat.resume_stream()
    finishes = collect(chat.finishes)
    chat.approve(*chat.pending_approvals)
    await chat.idle()
    assert [details.is_abort for details in finishes] == [True]


async def test_callbacks_that_each_await_idle_do_not_wait_for_each_other():
    seen = []

    async def watch(_):
        seen.append((await asyncio.wait_for(chat.idle(), 10)).status)

    chat, _ = scripted(reply("a"), [ConnectionResetError()], on_finish=watch, on_error=watch)
    await asyncio.gather(chat.send_text("1"), chat.send_text("2"))
    await chat.idle()
    assert seen == ["error"] * 3


@pytest.mark.parametrize("name", ["on_finish", "on_error"])
def test_an_async_callback_is_done_when_the_await_returns(name):
    done = []

    async def callback(_):
        await settle()
        done.append(name)

    chat, _ = scripted([ConnectionResetError()], **{name: callback})
    asyncio.run(chat.send_text("Hi"))
    assert done == [name]


async def test_an_async_on_finish_can_send_the_next_message():
    async def go_on(details):
        if len(details.messages) < 6:
            await chat.send_text("More")

    chat, _ = scripted(*map(reply, "abc"), on_finish=go_on)
    await chat.send_text("Hi")
    assert texts(chat.snapshot)[1::2] == ["a", "b", "c"]


def test_a_cancellation_does_not_wait_for_a_slow_callback():
    async def run():
        chat = ChatController(Wire(), on_stop=lambda: asyncio.sleep(100))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(chat.send_text("Hi"), 1)
        waited = asyncio.get_running_loop().time()
        await chat.idle()
        return waited

    assert run_in_virtual_time(run()) == (1, 101)
