"""Approvals, and the one gate that resends."""

import asyncio

import pytest

from rxaisdk import ApprovalDecision, ChatController, ChatLimitError, Limits, PendingApproval
from rxaisdk.testing import ScriptedTransport

from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    START,
    STEP,
    Wire,
    ask,
    call,
    calls,
    collect,
    output,
    reply,
    scripted,
    settle,
    start,
    streamed_input,
    texts,
    until,
)

YES = [ApprovalDecision("ok-c", True)]


async def test_a_continuation_keeps_the_message_the_extras_and_the_signature():
    asking = [start("m"), call(input={"n": 1}), ask(signature="sig", reason="Why"), FINISH]
    chat, transport = scripted(asking, [start("new"), *ANSWERED[1:]])
    early = collect(chat.approvals)
    await chat.send_text("Hi", extra_body={"model": "m"}, extra_headers={"X-A": "1"})
    assert (
        early == collect(chat.approvals) == [PendingApproval("ok-c", "c", "tool", {"n": 1}, "Why")]
    )
    snapshot = await chat.respond_to_approvals(YES, extra_body={"more": 1})
    request = transport.requests[1]
    assert (request.message_id, request.extra_body, request.extra_headers) == (
        "m",
        {"model": "m", "more": 1},
        {"x-a": "1"},
    )
    approval = {"id": "ok-c", "approved": True, "requestReason": "Why", "signature": "sig"}
    assert request.to_json()["messages"][1]["parts"][0]["approval"] == approval
    assert (texts(snapshot), len(early), collect(chat.approvals)) == (["Hi", "Done"], 1, [])


async def test_a_subscriber_answers_within_the_turn_after_the_stream_has_ended():
    finishes = []
    chat, transport = scripted(
        [*ASKING[:-1], call("d"), ask("d"), FINISH], ANSWERED, on_finish=finishes.append
    )
    chat.approvals.subscribe(
        lambda a: chat.approve(a) if a.tool_call_id == "c" else chat.deny(a, "No")
    )
    statuses = collect(chat.snapshots.map(lambda s: s.status).distinct_until_changed())
    await chat.send_text("Hi")
    sent = [(c.approval.approved, c.approval.reason) for c in calls(transport.requests[1].messages)]
    assert sent == [(True, None), (False, "No")]
    assert (len(finishes), statuses) == (1, ["ready", "submitted", "streaming", "ready"])


async def test_a_partial_empty_or_repeated_answer_sends_nothing():
    chat, transport = scripted([call(), ask(), call("d"), ask("d"), FINISH], ANSWERED)
    first, second = (await chat.send_text("Hi")).pending_approvals
    await chat.respond_to_approvals([])
    assert (await chat.respond_to_approvals(YES)).pending_approvals == (second,)
    with pytest.raises(ValueError, match="nope"):
        await chat.respond_to_approvals(
            [ApprovalDecision("ok-d", True), ApprovalDecision("nope", True)]
        )
    with pytest.raises(ValueError, match="no longer open"):
        chat.deny(first)
    assert (chat.pending_approvals, len(transport.requests)) == ((second,), 1)
    chat.approve(second)
    await until(chat.finishes)
    chat.approve(second)
    await settle()
    assert len(transport.requests) == 2


async def test_automatic_approvals_are_left_out():
    granted = {"type": "tool-approval-response", "approvalId": "ok-c", "approved": True}
    chat, transport = scripted([call(), ask(isAutomatic=True), granted, output(), FINISH])
    approvals = collect(chat.approvals)
    await chat.send_text("Hi")
    assert (approvals, len(transport.requests)) == ([], 1)


async def test_a_failed_continuation_is_repeated_only_by_continue_turn():
    chat, transport = scripted(ASKING, [ConnectionResetError()], ANSWERED)
    await chat.send_text("Hi")
    assert (await chat.respond_to_approvals(YES)).status == "error"
    chat.clear_error()
    await chat.respond_to_approvals(YES)
    assert len(transport.requests) == 2
    assert texts(await chat.continue_turn()) == ["Hi", "Done"]
    assert transport.requests[1].messages == transport.requests[2].messages


async def test_the_gate_is_shut_after_a_cut_and_while_a_client_call_is_open():
    for ending in [ConnectionResetError()], [call("d"), FINISH]:
        chat, transport = scripted([*ASKING[:-1], *ending])
        await chat.send_text("Hi")
        assert (await chat.respond_to_approvals(YES)).pending_approvals == ()
        assert len(transport.requests) == 1


async def test_user_text_goes_with_the_last_answer_and_settles_nothing():
    chat, transport = scripted([call(), ask(), call("d"), ask("d"), FINISH], ANSWERED)
    await chat.send_text("Hi")
    await chat.respond_to_approvals(YES, user_text="Go on")
    snapshot = await chat.respond_to_approvals([ApprovalDecision("ok-d", False)])
    assert [c.state for c in calls(transport.requests[1].messages)] == ["approval-responded"] * 2
    assert texts(snapshot) == ["Hi", "", "Go on", "Done"]
    assert calls(snapshot.messages)[0].output == "done"


async def test_an_approval_can_be_inferred_at_the_finish():
    chat, _transport = scripted(
        [call(), call("p", providerExecuted=True), FINISH], ANSWERED, infer_approval_on_finish=True
    )
    (approval,) = (await chat.send_text("Hi")).pending_approvals
    assert approval.approval_id == "c"
    assert texts(await chat.respond_to_approvals([ApprovalDecision("c", True)])) == ["Hi", "Done"]


async def test_a_new_message_settles_the_open_calls():
    running = {
        "type": "tool-result",
        "toolCallId": "r",
        "toolName": "tool",
        "output": {"type": "text", "value": "on"},
    }
    turn = [
        STEP,
        call(),
        ask(),
        call("open"),
        *streamed_input(id="half"),
        call("early"),
        output("early", preliminary=True),
        call("p", providerExecuted=True),
        call("r"),
        {"type": "finish-step", "runningToolResults": [running]},
        FINISH,
    ]
    chat, transport = scripted(turn, reply("a"))
    await chat.send_text("Hi")
    assert (await chat.send_text("Never mind")).pending_approvals == ()
    sent = calls(transport.requests[1].messages)
    assert [c.state for c in sent] == [
        "output-denied",
        *["output-error"] * 3,
        *["input-available"] * 2,
    ]
    assert (sent[0].approval.approved, sent[2].input, sent[3].output) == (False, {}, None)


@pytest.mark.parametrize("only_recorded", [False, True])
async def test_a_queued_message_waits_for_the_answer_to_reach_the_server(only_recorded):
    wire = Wire()
    async with ChatController(wire) as chat:
        turns = asyncio.gather(chat.send_text("1"), chat.send_text("2"))
        await wire.write(*ASKING, end=True)
        await turns
        if only_recorded:
            chat.add_tool_approval_response("ok-c", True)
            await settle()
            assert len(wire.requests) == 1
        going_on = asyncio.create_task(
            chat.continue_turn() if only_recorded else chat.respond_to_approvals(YES)
        )
        await wire.write(*ANSWERED, end=True)
        await wire.write(*reply("b"), end=True)
        assert texts(await going_on) == ["1", "Done"]
        assert texts(chat.snapshot) == ["1", "Done", "2", "b"]


async def test_a_queued_message_goes_out_when_the_open_client_call_gets_its_output():
    chat, transport = scripted([call(), FINISH], reply("b"))
    await asyncio.gather(chat.send_text("1"), chat.send_text("2"))
    assert len(transport.requests) == 1
    chat.add_tool_output("c", "mine")
    assert (await until(chat.finishes)).message.text == "b"
    assert calls(transport.requests[1].messages)[0].output == "mine"


async def test_a_thinking_signature_with_no_text_is_in_the_next_request():
    signed = {"type": "reasoning-end", "id": "r", "providerMetadata": {"acme": {"signature": "s"}}}
    chat, transport = scripted(
        [{"type": "reasoning-start", "id": "r"}, signed, *ASKING[2:]], ANSWERED
    )
    await chat.send_text("Hi")
    await chat.respond_to_approvals(YES)
    part = transport.requests[1].to_json()["messages"][1]["parts"][0]
    assert (part["text"], part["providerMetadata"]) == ("", signed["providerMetadata"])


async def test_a_server_that_asks_forever_meets_the_cap():
    transport = ScriptedTransport(lambda request: [START, STEP, call(), ask(), FINISH])
    chat = ChatController(transport, limits=Limits(max_automatic_requests=3))
    chat.approvals.subscribe(chat.approve)
    assert isinstance((await chat.send_text("Hi")).error, ChatLimitError)
    assert len(transport.requests) == 4
