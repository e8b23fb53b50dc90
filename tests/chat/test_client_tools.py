"""Client tools and `send_automatically_when`: nothing runs twice, early or unapproved."""

import asyncio
import threading
from dataclasses import dataclass

import pytest

from rxaisdk import (
    ApprovalDecision,
    ChatController,
    ChatLimitError,
    last_assistant_message_is_complete_with_approval_responses,
    last_assistant_message_is_complete_with_tool_calls,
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
    ask,
    call,
    calls,
    collect,
    delta,
    output,
    reply,
    scripted,
    settle,
    sse,
    streamed_input,
    text,
    texts,
    until,
)

CALLING = [START, STEP, call(), FINISH]
BAD_ENDS = {
    "cut": [ConnectionResetError()],
    "truncated": [START, b""],
    "abort": [{"type": "abort"}],
    "error": [{"type": "error", "errorText": "x"}, FINISH],
    "interrupted": [FINISH | {"finishReason": "interrupted"}],
}


@dataclass
class City:
    name: str


async def test_tools_of_every_kind_run_together_and_one_request_follows():
    meeting = threading.Barrier(10, timeout=30)

    def blocking(city: "City"):
        meeting.wait()
        return city

    async def waiting(arguments):
        await asyncio.to_thread(meeting.wait)
        return arguments

    async def counting():
        yield 1
        yield 2

    turn = [call(f"b{n}", "blocking", {"name": "Oslo"}) for n in range(9)]
    turn += [call("w", "waiting", [1]), call("n", "counting"), FINISH]
    finishes = []
    tools = {"blocking": blocking, "waiting": waiting, "counting": counting}
    chat, transport = scripted(turn, reply("a"), tools=tools, on_finish=finishes.append)
    counted = collect(chat.snapshots.pipe(ai.tool_calls("counting")))
    statuses = collect(chat.snapshots.pipe(ai.statuses()))
    assert texts(await chat.send_text("Hi", extra_body={"a": 1})) == ["Hi", "a"]
    assert [c.output for c in calls(transport.requests[1].messages)] == [
        *[{"name": "Oslo"}] * 9,
        [1],
        2,
    ]
    assert [(c.output, c.preliminary) for c in counted[1:]] == [(1, True), (2, True), (2, None)]
    assert (statuses, len(finishes)) == (["ready", "submitted", "streaming", "ready"], 1)
    assert transport.requests[1].extra_body == {"a": 1}


async def test_an_exception_bad_input_or_bad_output_becomes_output_error():
    def typed(city: City):
        return city

    tools = {
        "raises": lambda: 1 / 0,
        "typed": typed,
        "odd": object,
        "empty": lambda: next(iter(())),
    }
    turn = [call(name, name, {"name": 1}) for name in tools]
    chat, _ = scripted([*turn, FINISH], reply("a"), tools=tools | {"odd": lambda: object()})
    errors = [c.error_text for c in calls((await chat.send_text("Hi")).raise_for_error().messages)]
    for error, named in zip(
        errors, ["division by zero", "$.name", "JSON", "StopIteration"], strict=True
    ):
        assert named in error


@pytest.mark.parametrize("ending", BAD_ENDS.values(), ids=BAD_ENDS)
async def test_nothing_runs_or_resends_after_a_bad_end_nor_after_a_later_good_one(ending):
    runs = []
    chat, transport = scripted(
        [call(), *ending],
        reply("a"),
        tools={"tool": runs.append},
        send_automatically_when=lambda m: True,
    )
    await chat.send_text("Hi")
    assert len(transport.requests) == 1
    await chat.continue_turn()
    assert (runs, len(transport.requests)) == ([], 2)


@pytest.mark.parametrize(
    "chunks",
    [
        streamed_input("{}"),
        [call(), output()],
        [call(providerExecuted=True)],
        [call(), ask()],
        [call(name="other")],
    ],
)
async def test_a_tool_runs_only_for_an_open_client_call(chunks):
    runs = []
    chat, transport = scripted([*chunks, FINISH], tools={"tool": runs.append})
    await chat.send_text("Hi")
    assert (runs, len(transport.requests)) == ([], 1)


async def test_loading_history_runs_nothing():
    runs, history = [], [USER, read_message(sse(*CALLING))]
    chat, _ = scripted(reply("a"), messages=history, tools={"tool": runs.append})
    chat.seed_messages(history)
    await chat.continue_turn()
    assert runs == []


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("inferred", [True, False])
async def test_a_tool_that_needs_approval_runs_once_it_is_granted(approved, inferred):
    runs = []
    chat, transport = scripted(
        CALLING if inferred else ASKING,
        reply("a"),
        tools={"tool": runs.append},
        infer_approval_on_finish=inferred,
    )
    (approval,) = (await chat.send_text("Hi")).pending_approvals
    assert runs == []
    await chat.respond_to_approvals([ApprovalDecision(approval.approval_id, approved)])
    assert runs == [{}] * approved
    assert calls(transport.requests[1].messages)[0].state == (
        "output-available" if approved else "approval-responded"
    )


async def test_stop_cancels_a_tool_and_it_does_not_run_again():
    started, log = asyncio.Event(), []

    async def tool():
        started.set()
        try:
            await asyncio.Future()
        finally:
            log.append("cancelled")

    chat, transport = scripted(CALLING, reply("a"), tools={"tool": tool}, resumes=[CALLING])
    turn = asyncio.create_task(chat.send_text("Hi"))
    await started.wait()
    chat.stop()
    stopped = await turn
    await settle()
    assert (log, chat.snapshot, len(transport.requests)) == (["cancelled"], stopped, 1)
    await chat.resume_stream()
    await chat.continue_turn()
    assert log == ["cancelled"]


@pytest.mark.parametrize(
    "options", [{"tools": {"tool": lambda: 1}}, {"send_automatically_when": bool}]
)
async def test_automatic_requests_stop_at_25(options):
    turn = CALLING if "tools" in options else reply("a")
    transport = ScriptedTransport(lambda request: turn)
    chat = ChatController(transport, **options)
    assert isinstance((await chat.send_text("Hi")).error, ChatLimitError)
    assert len(transport.requests) == 26
    await chat.send_text("Again")
    assert len(transport.requests) == 52


async def test_recording_an_output_sends_only_when_a_predicate_asks():
    for predicate, stop in (
        (None, False),
        (bool, True),
        (last_assistant_message_is_complete_with_tool_calls, False),
    ):
        chat, transport = scripted(
            [call(), call("d"), FINISH], reply("a"), send_automatically_when=predicate
        )
        await chat.send_text("Hi")
        chat.add_tool_output("c", City("Oslo"))
        assert chat.snapshot.status == "ready"
        if stop:
            chat.stop()
        chat.add_tool_output_error("d", "failed")
        assert chat.snapshot.is_streaming == bool(predicate and not stop)
    await until(chat.finishes)
    assert [(c.output, c.error_text) for c in calls(transport.requests[1].messages)] == [
        ({"name": "Oslo"}, None),
        (None, "failed"),
    ]


async def test_recording_an_answer_sends_when_a_predicate_asks():
    chat, _ = scripted(
        ASKING,
        ANSWERED,
        send_automatically_when=last_assistant_message_is_complete_with_approval_responses,
    )
    await chat.send_text("Hi")
    chat.add_tool_approval_response("ok-c", True)
    assert (await until(chat.finishes)).message.text == "Done"


GRANTED = {"type": "tool-approval-response", "approvalId": "ok-c", "approved": True}


@pytest.mark.parametrize(
    ("chunks", "tool_calls", "approvals"),
    [
        ([call(), output()], True, False),
        ([call(), output(), *text("a")], True, False),
        ([call(), output(), delta("a")], False, False),
        ([call(), output(preliminary=True)], False, False),
        ([call(), output(), STEP], False, False),
        ([call(providerExecuted=True), output()], False, False),
        ([call(), ask(), GRANTED, call("d"), output("d")], False, True),
        ([call(), ask(), GRANTED, call("d")], False, False),
    ],
)
def test_the_two_predicates(chunks, tool_calls, approvals):
    messages = [read_message(sse(*chunks, FINISH))]
    assert last_assistant_message_is_complete_with_tool_calls(messages) == tool_calls
    assert last_assistant_message_is_complete_with_approval_responses(messages) == approvals


def test_a_tool_that_cannot_be_called_with_one_input_is_refused_at_once():
    def unresolved(city: "Nowhere"):  # noqa: F821
        pass

    for tool in unresolved, lambda city, unit: None:
        with pytest.raises(TypeError, match="'weather'"):
            scripted(tools={"weather": tool})


async def test_a_tools_exception_is_logged_with_its_traceback_and_named(caplog):
    chat, _ = scripted([START, call(), FINISH], reply("Sorry"), tools={"tool": lambda i: i["city"]})
    assert calls((await chat.send_text("Hi")).messages)[0].error_text == "KeyError: 'city'"
    (record,) = caplog.records
    assert "'tool'" in record.message and record.exc_info[0] is KeyError
