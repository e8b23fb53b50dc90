"""Saving: whatever checkpoint is the last, the chat can go on from it."""

import asyncio
import json

import pytest

from rxaisdk import ApprovalDecision, ChatController, ChatError, dump_messages, load_messages

from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    START,
    STEP,
    USER,
    Wire,
    ask,
    call,
    calls,
    collect,
    delta,
    output,
    reply,
    scripted,
    settle,
    text,
)

pytestmark = pytest.mark.timeout(30)

ASKING_TWICE = [START, STEP, call(), ask(), call("d"), ask("d"), FINISH]
BOTH_DONE = [START, output(), output("d"), STEP, *text(*"Done"), FINISH]


def outline(messages):
    return [message.text for message in messages], [part.state[:11] for part in calls(messages)]


async def test_there_is_a_checkpoint_for_each_change_that_is_worth_saving():
    chat, _ = scripted(ASKING_TWICE, BOTH_DONE, [delta("a"), ConnectionResetError()])
    saved = collect(chat.checkpoints.map(outline))
    first, second = (await chat.send_text("Hi")).pending_approvals
    for approval in first, first, second:
        chat.approve(approval)
    await chat.idle()
    chat.seed_messages([USER])
    await chat.regenerate()
    chat.stop()
    chat.remove_last_exchange()
    asked, answered, done = "approval-re", "approval-re", "output-avai"
    assert saved == [
        (["Hi"], []),
        (["Hi", ""], [asked, asked]),
        (["Hi", ""], [answered, asked]),
        (["Hi", ""], [answered, answered]),
        (["Hi", ""], [done, answered]),
        (["Hi", ""], [done, done]),
        (["Hi", "Done"], [done, done]),
        (["Hi", "a"], []),
        ([], []),
    ]


async def test_a_stop_is_saved_and_a_seed_is_not():
    wire = Wire()
    async with ChatController(wire) as chat:
        saved = collect(chat.checkpoints.map(lambda messages: messages[-1].text))
        for word, interrupt in ("1", chat.stop), ("2", lambda: chat.seed_messages([USER])):
            async with chat.send_text(word):
                await wire.write(delta("a"))
                interrupt()
    assert saved == ["1", "a", "2"]


async def test_a_chat_loaded_from_any_checkpoint_asks_only_what_was_not_answered():
    stored = []
    chat, _ = scripted(
        ASKING_TWICE, BOTH_DONE, on_checkpoint=lambda m: stored.append(dump_messages(m))
    )
    for approval in (await chat.send_text("Hi")).pending_approvals:
        await chat.respond_to_approvals([ApprovalDecision(approval.approval_id, True)])
    for saved, open_count in zip(stored[1:4], [2, 1, 0], strict=True):
        loaded, transport = scripted(BOTH_DONE, messages=load_messages(saved))
        decisions = [ApprovalDecision(a.approval_id, True) for a in loaded.pending_approvals]
        assert len(decisions) == open_count
        await (loaded.respond_to_approvals(decisions) if decisions else loaded.continue_turn())
        assert all(part.approval.approved for part in calls(transport.requests[0].messages))
        assert json.loads(dump_messages(loaded.snapshot.messages)) == json.loads(stored[-1])


async def test_async_saves_come_in_order_alone_and_before_anything_is_done_about_an_answer():
    log = []

    async def save(messages):
        log.append("begin")
        await settle()
        log.append(calls(messages)[0].state if calls(messages) else "question")

    async def tool():
        log.append("tool")

    turns = [call(), ask(), FINISH], reply("a")
    chat, transport = scripted(*turns, on_checkpoint=save, tools={"tool": tool})
    chat.events.filter(lambda event: event.type == "start").subscribe(lambda _: log.append("post"))
    await chat.send_text("Hi")
    assert log == ["begin", "question", "begin", "approval-requested"]
    await chat.respond_to_approvals([ApprovalDecision("ok-c", True)])
    assert [entry for entry in log[4:] if entry != "begin"] == [
        "approval-responded",
        "tool",
        "output-available",
        "post",
        "output-available",
    ]
    chat.remove_last_exchange()
    await chat.aclose()
    assert (log[-2:], len(transport.requests)) == (["begin", "question"], 2)


@pytest.mark.parametrize("failing", [1, 2])
async def test_a_failed_save_is_raised_unless_a_later_one_made_up_for_it(failing, caplog):
    def save(messages):
        if len(messages) == failing:
            raise OSError("disk full")

    chat, _ = scripted(reply("a"), on_checkpoint=save)
    (outcome,) = await asyncio.gather(chat.send_text("Hi"), return_exceptions=True)
    assert isinstance(outcome, ChatError) == (failing == 2) == ("disk full" in str(outcome))
    assert (chat.snapshot.reply.text, "disk full" in caplog.text) == ("a", True)


@pytest.mark.parametrize("user_text", [None, "And then?"])
@pytest.mark.parametrize("is_client_tool", [False, True])
async def test_nothing_acts_on_an_answer_until_it_is_saved(is_client_tool, user_text):
    stored, runs, is_full = [], [], False

    async def save(messages):
        if is_full:
            raise OSError("disk full")
        stored.append(calls(messages)[0].state if calls(messages) else "question")

    tools = {"tool": lambda: runs.append(stored[-1])} if is_client_tool else {}
    chat, transport = scripted([call(), ask(), FINISH], reply("a"), on_checkpoint=save, tools=tools)
    await chat.send_text("Hi")
    is_full = True
    approving = chat.respond_to_approvals([ApprovalDecision("ok-c", True)], user_text=user_text)
    with pytest.raises(ChatError, match="disk full"):
        await approving
    with pytest.raises(ChatError, match="disk full"):
        await chat.continue_turn()
    assert (chat.snapshot.status, runs, len(transport.requests)) == ("error", [], 1)
    is_full = False
    assert (await chat.continue_turn()).raise_for_error().reply.text == "a"
    assert (runs, len(transport.requests)) == (["approval-responded"] * is_client_tool, 2)
    assert transport.requests[1].messages[-1].text == (user_text or "")


async def test_a_save_that_waits_for_its_own_chat_fails():
    async def save(messages):
        await chat.idle()

    chat, _ = scripted(reply("a"), on_checkpoint=save)
    with pytest.raises(ChatError, match="own chat"):
        await chat.send_text("Hi")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [OSError, pytest.fail.Exception])
async def test_one_continue_turn_mends_a_save_that_nobody_awaited(kind, is_async):
    failures = []

    def save(messages):
        if failures:
            raise kind("no")

    async def save_later(messages):
        save(messages)

    chat, transport = scripted(ASKING, ANSWERED, on_checkpoint=save_later if is_async else save)
    await chat.send_text("Hi")
    failures.append(kind)
    if kind is OSError:
        chat.approve(chat.pending_approvals[0])
    else:
        with pytest.raises(kind):
            await chat.respond_to_approvals([ApprovalDecision("ok-c", True)])
    await chat.idle()
    assert len(transport.requests) == 1
    failures.clear()
    assert (await chat.continue_turn()).raise_for_error().reply.text == "Done"


@pytest.mark.parametrize("steps", range(12))
def test_idle_returns_only_after_the_last_async_save(steps):
    saved = []

    async def save(messages):
        for _ in range(steps):
            await asyncio.sleep(0)
        saved.append(messages[-1].text)

    async def run():
        chat, _ = scripted(ASKING, ANSWERED, on_checkpoint=save)
        await chat.send_text("Hi")
        chat.approve(*chat.pending_approvals)
        await chat.idle()
        return saved[-1]

    assert asyncio.run(run()) == "Done"
