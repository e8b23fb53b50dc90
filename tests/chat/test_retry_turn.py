"""`retry_turn` gets a failed, stopped or killed turn its reply, and runs no tool twice."""

import asyncio

import pytest

from rxaisdk import ChatError, ChatSnapshot, dump_messages, load_messages

from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    START,
    STEP,
    call,
    calls,
    data,
    delta,
    output,
    reply,
    scripted,
    text,
    texts,
)

pytestmark = pytest.mark.timeout(30)

CUT = ConnectionResetError()


async def test_a_reply_with_no_result_is_regenerated_with_the_same_extras():
    chat, transport = scripted([START, delta("Hal"), CUT], reply("Whole"))
    assert not chat.snapshot.can_retry
    assert (await chat.send_text("Hi", extra_body={"model": "small"})).can_retry
    done = await chat.retry_turn()
    assert (texts(done), done.can_retry) == (["Hi", "Whole"], False)
    assert transport.requests[1].extra_body == {"model": "small"}
    with pytest.raises(ValueError, match="no turn to retry"):
        await chat.retry_turn()


async def test_a_decision_whose_request_failed_is_sent_again_also_after_a_load():
    chat, _ = scripted(ASKING, [CUT])
    assert not (await chat.send_text("Hi")).can_retry
    chat.approve(*chat.pending_approvals)
    failed = await chat.idle()
    loaded, transport = scripted(ANSWERED, messages=load_messages(dump_messages(failed.messages)))
    assert failed.can_retry and loaded.snapshot.can_retry
    assert (await loaded.retry_turn()).reply.text == "Done"
    assert calls(transport.requests[0].messages)[0].approval.approved


async def test_a_call_that_was_cut_is_closed_and_one_with_a_result_is_kept():
    chat, transport = scripted([START, STEP, call(), call("d"), output(), CUT], reply("Done"))
    await chat.send_text("Hi")
    await chat.retry_turn()
    sent = calls(transport.requests[1].messages)
    assert [call.state for call in sent] == ["output-available", "output-error"]


async def test_a_second_retry_waits_for_the_first():
    chat, transport = scripted([CUT], reply("Done"))
    await chat.send_text("Hi")
    await asyncio.gather(chat.retry_turn(), chat.retry_turn())
    assert len(transport.requests) == 2


@pytest.mark.parametrize(
    ("chunks", "live", "loaded"),
    [
        (reply("Done"), False, False),
        ([START, STEP, *text("Done"), data("x", 1), FINISH], False, False),
        ([START, STEP, call(), output(), FINISH], False, True),
        ([START, STEP, *text("Done"), STEP, CUT], True, True),
        ([START, STEP, *text("Hal")[:-1], CUT], True, True),
        ([CUT], True, True),
        ([START, data("progress", 1), CUT], True, True),
        (ASKING, False, False),
    ],
)
async def test_when_a_retry_is_offered(chunks, live, loaded):
    snapshot = await scripted(chunks)[0].send_text("Hi")
    assert (snapshot.can_retry, ChatSnapshot(snapshot.messages).can_retry) == (live, loaded)
    if loaded:
        with pytest.raises(ChatError, match="no finished reply"):
            ChatSnapshot(snapshot.messages).require_reply()


@pytest.mark.parametrize("is_loaded", [False, True])
async def test_a_client_tool_that_has_begun_does_not_run_again(is_loaded):
    runs = []

    async def tool(_):
        runs.append(chat.stop())

    chat, transport = scripted([START, call(), FINISH], reply("Sorry"), tools={"tool": tool})
    messages = (await chat.send_text("Hi")).messages
    if is_loaded:
        chat, transport = scripted(reply("Sorry"), messages=messages, tools={"tool": tool})
    await chat.retry_turn()
    assert (len(runs), calls(transport.requests[-1].messages)[0].state) == (1, "output-error")
