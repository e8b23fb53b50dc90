"""Calls that a later message has left behind."""

import pickle

import pytest

from rxaisdk import ApprovalDecision, ChatController, read_message
from rxaisdk.transports import HttpChatTransport

from ..support.streams import (
    ASKING,
    FINISH,
    STEP,
    USER,
    ask,
    call,
    calls,
    output,
    reply,
    scripted,
    sse,
    start,
    streamed_input,
    text,
    texts,
)

YES = [ApprovalDecision("ok-c", True)]
GRANTED = {"type": "tool-approval-response", "approvalId": "ok-c", "approved": True}
CONCLUDED = [start("a1"), output(), STEP, *text("Paid"), FINISH]


def history(*chunks):
    first = read_message(sse(start("a1"), STEP, call(), ask(), *chunks, FINISH))
    return [
        USER,
        first,
        USER | {"id": "u2"},
        read_message(sse(start("a2"), *text("Later"), FINISH)),
    ]


@pytest.mark.parametrize("granted", [True, False])
async def test_an_approval_in_an_earlier_message_continues_that_message(granted):
    before = history(*[GRANTED] * granted)
    chat, transport = scripted(CONCLUDED, reply("Next"), messages=before)
    snapshot = await (chat.continue_turn() if granted else chat.respond_to_approvals(YES))
    (request,) = transport.requests
    assert (request.message_id, len(request.messages)) == ("a1", 4)
    assert calls(request.messages)[0].approval.approved
    assert (texts(snapshot), snapshot.messages[3]) == (["Hi", "Paid", "Hi", "Later"], before[3])
    assert pickle.loads(pickle.dumps(snapshot)) == snapshot
    assert texts(await chat.send_text("More")) == ["Hi", "Paid", "Hi", "Later", "More", "Next"]


async def test_an_earlier_message_waits_for_all_of_its_answers_and_may_ask_again():
    again = [start("a1"), output(), output("d"), STEP, call("e"), ask("e"), FINISH]
    chat, transport = scripted(again, messages=history(call("d"), ask("d")))
    await chat.respond_to_approvals(YES)
    assert transport.requests == []
    snapshot = await chat.respond_to_approvals([ApprovalDecision("ok-d", True)])
    assert [approval.tool_call_id for approval in snapshot.pending_approvals] == ["e"]


async def test_continue_turn_repeats_a_failed_request_that_had_user_text():
    chat, transport = scripted(ASKING, [ConnectionResetError()], [output(), *text("Done"), FINISH])
    await chat.send_text("Hi")
    await chat.respond_to_approvals(YES, user_text="Go on")
    assert texts(await chat.continue_turn()) == ["Hi", "", "Go on", "Done"]
    assert transport.requests[1].messages == transport.requests[2].messages


@pytest.mark.parametrize("package", ["ai", "ai6"])
async def test_a_send_works_after_user_text_has_failed_on_a_stock_route(node, package):
    with node.serve("route.mjs", package) as url:
        async with ChatController(HttpChatTransport(url)) as chat:
            (approval,) = (await chat.send_text("pay")).pending_approvals
            decisions = [ApprovalDecision(approval.approval_id, True)]
            await chat.respond_to_approvals(decisions, user_text="Go on")
            snapshot = await chat.send_text("Hello")
    assert snapshot.raise_for_error().messages[-1].text.startswith("Saw")
    assert calls(snapshot.messages)[0].state in ("output-error", "output-available")


async def test_a_new_message_settles_the_whole_transcript():
    chat, transport = scripted(reply("a"), messages=history(call("d")))
    await chat.send_text("More")
    states = [part.state for part in calls(transport.requests[0].messages)]
    assert states == ["output-denied", "output-error"]


async def test_an_inferred_approval_is_closed_in_a_state_that_ai_5_knows():
    chat, transport = scripted([call(), FINISH], reply("a"), infer_approval_on_finish=True)
    await chat.send_text("Hi")
    await chat.send_text("Never mind")
    (closed,) = calls(transport.requests[1].messages)
    assert (closed.state, closed.approval) == ("output-error", None)


async def test_an_output_for_a_call_that_was_cut_before_its_input_has_an_input():
    chat, transport = scripted([*streamed_input(), ConnectionResetError()], reply("a"))
    await chat.send_text("Hi")
    chat.add_tool_output("c", 1)
    await chat.continue_turn()
    assert transport.requests[1].to_json()["messages"][1]["parts"][0]["input"] == {}


async def test_an_id_that_two_messages_share_is_refused():
    chat, _ = scripted(messages=[*history()[:2], *history()[:2]])
    for turn in chat.regenerate("a1"), chat.send_text("Edited", message_id="u"):
        with pytest.raises(ValueError, match="2 messages"):
            await turn
    assert len(chat.snapshot.messages) == 4
