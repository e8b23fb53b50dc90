"""Whole conversations with real server packages on loopback. Each refuses an invalid request."""

import asyncio
import json
import subprocess
import sys

import pytest
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from starlette.applications import Starlette
from starlette.routing import Route

from rxaisdk import ApprovalDecision, ChatController, FileUIPart, ToolState, UIMessage
from rxaisdk.transports import HttpChatTransport, TextStreamChatTransport

from ..support.asgi import under_uvicorn
from ..support.clock import hasten_silence
from ..support.streams import calls

# Fixtures that are looked up by name, so that their need of Node does not show.
NODE_SERVERS = [pytest.param(name, marks=pytest.mark.node) for name in ("ai7", "ai6")]


def pydantic_app():
    async def model(messages, info):
        last = messages[-1].parts[-1]
        if isinstance(last, UserPromptPart) and last.content in ("pay", "weather"):
            id = f"call-{len(messages)}"
            yield {0: DeltaToolCall(last.content, '{"to": "bob"}', tool_call_id=id)}
        else:
            parts = [part for message in messages for part in message.parts]
            yield "Saw "
            yield json.dumps([part.content for part in parts if isinstance(part, ToolReturnPart)])

    agent = Agent(FunctionModel(stream_function=model), output_type=[str, DeferredToolRequests])

    @agent.tool_plain(requires_approval=True)
    def pay(to: str):
        return "paid"

    @agent.tool_plain
    def weather(to: str):
        return None

    async def route(request):
        return await VercelAIAdapter.dispatch_request(request, agent=agent, sdk_version=6)

    return Starlette(routes=[Route("/", route, methods=["POST"])])


@pytest.fixture(scope="module")
def ai7(node):
    with node.serve("route.mjs", "ai") as url:
        yield url


@pytest.fixture(scope="module")
def ai6(node):
    with node.serve("route.mjs", "ai6") as url:
        yield url


@pytest.fixture(params=[*NODE_SERVERS, "pydantic-ai"])
def node_url(request):
    return None if request.param == "pydantic-ai" else request.getfixturevalue(request.param)


@pytest.fixture
async def url(node_url, monkeypatch):
    if node_url:
        yield node_url
    else:
        hasten_silence(monkeypatch)  # uvicorn sleeps as it shuts down.
        async with under_uvicorn(pydantic_app()) as url:
            yield url


@pytest.fixture
async def chat(url):
    async with ChatController(HttpChatTransport(url)) as chat:
        yield chat


async def test_two_turns_with_a_tool_that_returns_nothing(chat):
    first = (await chat.send_text("weather")).raise_for_error()
    assert calls(first.messages)[0].to_json()["output"] is None
    second = (await chat.send_text("thanks")).raise_for_error()
    assert [message.role for message in second.messages] == ["user", "assistant"] * 2
    assert second.messages[-1].text.startswith("Saw ")


@pytest.mark.parametrize("approved", [True, False])
async def test_an_answered_approval_completes_the_same_message(chat, approved):
    (approval,) = (await chat.send_text("pay")).raise_for_error().pending_approvals
    approval.input["to"] = "mallory"
    decision = ApprovalDecision(approval.approval_id, approved, "because")
    snapshot = (await chat.respond_to_approvals([decision])).raise_for_error()
    (call,) = calls(snapshot.messages)
    assert call.state is (ToolState.OUTPUT_AVAILABLE if approved else ToolState.OUTPUT_DENIED)
    assert ("paid" in snapshot.messages[1].text) == approved
    assert len((await chat.send_text("thanks")).raise_for_error().messages) == 4


@pytest.mark.parametrize("recorded", [None, True, False])
async def test_a_new_message_in_place_of_an_answer_runs_nothing(chat, recorded):
    (approval,) = (await chat.send_text("pay")).pending_approvals
    if recorded is not None:
        chat.add_tool_approval_response(approval.approval_id, recorded)
    snapshot = (await chat.send_text("never mind")).raise_for_error()
    assert calls(snapshot.messages)[0].state == ("output-error" if recorded else "output-denied")
    assert snapshot.messages[-1].text.startswith("Saw ")
    assert "paid" not in snapshot.messages[-1].text


async def test_a_message_after_a_stop_in_the_middle_of_a_call_is_accepted(chat):
    stopper = chat.events.filter(lambda event: event.type == "tool-input-start").take(1)
    stopper.subscribe(lambda _: chat.stop())
    assert (await chat.send_text("pay")).last_turn_aborted
    assert (await chat.send_text("again")).raise_for_error().messages[-1].text.startswith("Saw ")


@pytest.mark.parametrize("server", NODE_SERVERS)
def test_a_client_tools_output_reaches_the_model(request, server):
    transport = HttpChatTransport(request.getfixturevalue(server))
    by_hand = ChatController(transport)
    (call,) = calls(asyncio.run(by_hand.send_text("locate")).messages)
    by_hand.add_tool_output(call.tool_call_id, "Oslo")
    assert asyncio.run(by_hand.continue_turn()).messages[-1].text == 'Saw ["Oslo"]'
    by_itself = ChatController(transport, tools={"locate": lambda: "Bergen"})
    assert asyncio.run(by_itself.send_text("locate")).messages[-1].text == 'Saw ["Bergen"]'


async def test_the_server_refuses_an_approval_whose_input_was_changed(ai7):
    chat = ChatController(HttpChatTransport(ai7))
    stored = [message.to_json() for message in (await chat.send_text("pay")).messages]
    stored[-1]["parts"][-1]["input"]["to"] = "mallory"
    chat.seed_messages(map(UIMessage.from_json, stored))
    decision = ApprovalDecision(chat.pending_approvals[0].approval_id, True)
    assert "signature" in str((await chat.respond_to_approvals([decision])).error).lower()


NEW_PROCESS = """
import asyncio, json, sys
from rxaisdk import ApprovalDecision, ChatController, UIMessage
from rxaisdk.transports import HttpChatTransport

messages = [UIMessage.from_json(message) for message in json.load(sys.stdin)]
chat = ChatController(HttpChatTransport(sys.argv[1]), messages=messages)
(approval,) = chat.pending_approvals
done = asyncio.run(chat.respond_to_approvals([ApprovalDecision(approval.approval_id, True)]))
print(done.raise_for_error().messages[-1].text)
"""


@pytest.mark.process
def test_a_transcript_saved_at_an_approval_completes_in_a_new_process(ai7):
    snapshot = asyncio.run(ChatController(HttpChatTransport(ai7)).send_text("pay"))
    saved = json.dumps([message.to_json() for message in snapshot.messages])
    command = [sys.executable, "-X", "dev", "-c", NEW_PROCESS, ai7]
    done = subprocess.run(command, input=saved, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ('Saw ["paid"]\n', "")


async def test_attachments_edits_and_regeneration_are_accepted(ai7):
    chat = ChatController(HttpChatTransport(ai7))
    first = await chat.send_text("look", files=[FileUIPart.from_bytes(b"hi", "text/plain")])
    await chat.send_text("weather", message_id=first.raise_for_error().messages[0].id)
    assert (await chat.regenerate()).raise_for_error().messages[-1].text == 'Saw ["json"]'


async def test_a_plain_text_route_gives_one_text_part(ai7):
    snapshot = await ChatController(TextStreamChatTransport(f"{ai7}/text")).send_text("hello")
    assert snapshot.raise_for_error().messages[-1].to_json()["parts"] == [
        {"type": "step-start"},
        {"type": "text", "text": "Saw []", "state": "done"},
    ]
