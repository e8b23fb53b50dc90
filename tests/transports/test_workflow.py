"""Workflow ends a response that ran out of time with [DONE] and no `finish`."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from rxaisdk import ChatController, Reconnect, read_message
from rxaisdk import operators as ai
from rxaisdk.recording import Recording, RecordingTransport
from rxaisdk.transports import HttpChatTransport

from ..support.har import INPUTS, final
from ..support.sockets import RawServer, response, serving
from ..support.streams import (
    DONE,
    FINISH,
    HEADERS,
    START,
    STEP,
    call,
    collect,
    output,
    reply,
    scripted,
    sse,
    start,
    streamed_input,
    text,
)

END_STEP = {"type": "finish-step"}
RUN = [
    start("reply"),
    *[STEP, *text("Looking."), *streamed_input("{}"), call(), output(), END_STEP],
    *[STEP, *text("Nine ", "pages."), END_STEP, FINISH],
]
WHOLE = read_message(RUN)
CUTS = range(len(RUN))
AT_ONCE = Reconnect(delay=0)
NAMED = HEADERS | {"x-workflow-run-id": "run"}


def resume_url(request):
    if run := request.response_headers.get("x-workflow-run-id"):
        return f"chat/{run}/stream?startIndex={request.events_received}"


@asynccontextmanager
async def workflow():
    """At `/{ends}/chat`, the responses stop at those indexes in turn, and then run to the end."""
    left = {}

    async def handle(request):
        ends = request.match_info["ends"]
        if request.method == "POST":
            left[ends] = map(int, ends.split("-"))
        chunks = RUN[int(request.query.get("startIndex", 0)) : next(left[ends], None)]
        return web.Response(
            body=sse(*chunks, DONE), headers=NAMED if request.body_exists else HEADERS
        )

    routes = [web.post("/{ends}/chat", handle), web.get("/{ends}/chat/run/stream", handle)]
    async with serving(routes) as origin:
        yield lambda *ends: f"{origin}/{'-'.join(map(str, ends))}/chat"


async def ask(url, **options):
    chat = ChatController(
        HttpChatTransport(url, resume_url=resume_url), reconnect=AT_ONCE, **options
    )
    events = collect(chat.events)
    return await chat.send_text("Hi"), [e.to_json() for e in events if e.type != "[DONE]"]


@pytest.mark.parametrize("operators", [[], [ai.map_text(str)]], ids=["plain", "operators"])
async def test_the_reply_is_whole_wherever_time_runs_out(operators):
    async with workflow() as url:
        for cut in CUTS:
            # The second response brings nothing, and the third brings one chunk.
            for ends in [cut], [cut, cut, cut + 1]:
                snapshot, events = await ask(url(*ends), operators=operators)
                assert snapshot.raise_for_error().reply == WHOLE, ends
                assert operators or events == RUN, ends


async def test_workflows_own_client_agrees(node):
    async with workflow() as url:
        urls = [url(*ends) for cut in CUTS for ends in ([cut], [cut, cut, cut + 1])]
        urls.append(url(*[8] * 20))
        for each, theirs in zip(
            urls, await asyncio.to_thread(node.run, "workflow.mjs", urls), strict=True
        ):
            ours, _ = await ask(each)
            assert {"parts": ours.reply.to_json()["parts"], "failed": bool(ours.error)} == theirs


async def test_the_captured_run_is_resumed_and_its_recording_plays_the_same(tmp_path):
    post, get = ((INPUTS / f"workflow-{name}.sse").read_bytes() for name in ("post", "get"))
    async with RawServer.answering(response(post, headers=NAMED), response(get)) as server:
        route = HttpChatTransport(server.url, resume_url=resume_url)
        recorder = RecordingTransport(route, tmp_path / "run.jsonl")
        snapshot = await ChatController(recorder, reconnect=AT_ONCE).send_text("Hi")
    assert server.requests[1].target == "/chat/run/stream?startIndex=3"
    assert (snapshot.reply.tool_calls()[0].output, snapshot.reply.text) == (
        {"pages": 9},
        "Nine pages.",
    )
    assert final(Recording.load(recorder.path)).messages == snapshot.messages


@pytest.mark.parametrize("statuses", [[204], [404], [405], [503, 204]])
async def test_with_nothing_to_resume_it_has_ended_cleanly_and_client_tools_run(statuses):
    answers = [
        response(b"", status).removesuffix(b"0\r\n\r\n" * (status == 204)) for status in statuses
    ]
    async with RawServer.answering(response(sse(START, call(), DONE)), *answers) as server:
        tools = {"tool": lambda input: "ran"}
        chat = ChatController(HttpChatTransport(server.url), reconnect=AT_ONCE, tools=tools)
        reply = (await chat.send_text("Hi")).raise_for_error().reply
    assert (reply.tool_calls()[0].output, reply.text) == ("ran", "Fine")
    assert [each.method for each in server.requests] == ["POST", *["GET"] * len(statuses), "POST"]


@pytest.mark.parametrize(
    ("answer", "tries", "problem"),
    [
        (response(b"", 503), 5, "503"),
        (response(b"", 401), 1, "401"),
        (response(DONE), 5, "no `finish`"),
        (response(sse(START, STEP, call(), DONE)), 5, "no `finish`"),
    ],
    ids=["busy", "refused", "empty", "replayed"],
)
async def test_a_run_that_cannot_be_followed_to_its_end_is_no_success(answer, tries, problem):
    async with RawServer.answering(
        response(sse(START, STEP, call(), DONE)), *[answer] * 9
    ) as server:
        snapshot = await ChatController(HttpChatTransport(server.url), reconnect=AT_ONCE).send_text(
            "Hi"
        )
    assert (problem in str(snapshot.error), len(server.requests)) == (True, 1 + tries)


async def test_a_server_that_never_sends_finish_and_replays_is_not_asked_for_ever():
    whole = response(sse(START, *text("All"), DONE))
    async with RawServer.answering(*[whole] * 9) as server:
        snapshot = await ChatController(HttpChatTransport(server.url), reconnect=AT_ONCE).send_text(
            "Hi"
        )
    assert (snapshot.raise_for_error().reply.text, len(server.requests)) == ("All", 6)


@pytest.mark.parametrize(
    ("chunks", "reconnect"),
    [([START, *text("a")], None), (text("a"), AT_ONCE), (reply("a"), AT_ONCE)],
    ids=["off", "no start", "finished"],
)
async def test_other_responses_are_not_resumed(chunks, reconnect):
    async with RawServer.answering(response(sse(*chunks, DONE))) as server:
        snapshot = await ChatController(
            HttpChatTransport(server.url), reconnect=reconnect
        ).send_text("Hi")
    assert (snapshot.raise_for_error().reply.text, len(server.requests)) == ("a", 1)


@pytest.mark.parametrize(("resumes", "asked"), [([[output(), FINISH]], 0), ([], 1)])
async def test_an_approval_is_inferred_only_once_the_run_is_over(resumes, asked):
    options = {"reconnect": AT_ONCE, "infer_approval_on_finish": True}
    chat, _ = scripted([START, call(), DONE], resumes=resumes, **options)
    approvals = collect(chat.approvals)
    snapshot = (await chat.send_text("Hi")).raise_for_error()
    assert len(approvals) == len(snapshot.pending_approvals) == asked
