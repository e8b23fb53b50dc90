"""Clients that leave, upstreams that are cut, and responses that end out of order."""

import asyncio

import pytest

from rxaisdk import ChatRequest, ChatResponse, Reconnect, Retry, read_message
from rxaisdk import operators as ai
from rxaisdk.relay import Relay
from rxaisdk.testing import ScriptedTransport, check_stream
from rxaisdk.transports import HttpChatTransport

from ..support.relay import REQUEST, read, redact, relayed, stalling
from ..support.sockets import RawServer, response
from ..support.streams import (
    FINISH,
    HEADERS,
    STEP,
    USER,
    call,
    data,
    output,
    reply,
    run_in_virtual_time,
    settle,
    sse,
    start,
    text,
    texts,
)

WHOLE = [start("m"), STEP, call(), output(), data("n", 1), *text("a se", "cret ", "end"), FINISH]
HALF = WHOLE[:7]
AT_ONCE = Reconnect(delay=0)


async def leave(relay, request=REQUEST):
    body = (await relay.send(request)).body
    await anext(body)
    await body.aclose()


def refusal(status):
    return ChatResponse(status, {}, ChatResponse.from_chunks([b"Busy"]).body)


def reports(finishes):
    return [(finish.message.text, finish.is_abort, finish.is_error) for finish in finishes]


# The client leaves


@pytest.mark.parametrize("replays", [True, False])
async def test_a_run_that_goes_on_is_followed_and_reported_whole(replays):
    def resume(request):
        return WHOLE[0 if replays else request.events_received :]

    finishes, upstream = [], ScriptedTransport([stalling(*HALF)], resumes=resume)
    async with Relay(upstream, ai.map_text(redact), on_finish=finishes.append) as relay:
        await leave(relay, ChatRequest("chat", [USER], extra_headers={"cookie": "a=b"}))
    assert reports(finishes) == [("a ", True, False), ("a *** end", False, False)]
    assert (texts(finishes[1]), finishes[1].message.id) == (["Hi", "a *** end"], "m")
    assert [request.extra_headers for request in upstream.resume_requests] == [{"cookie": "a=b"}]


@pytest.mark.parametrize(
    "answer",
    [lambda: None, lambda: refusal(404), lambda: [start("next"), *text("Other"), FINISH]],
    ids=["204", "404", "another reply"],
)
async def test_a_run_that_has_stopped_is_reported_once(answer, caplog):
    finishes, upstream = [], ScriptedTransport([stalling(*HALF)], resumes=lambda _: answer())
    async with Relay(upstream, on_finish=finishes.append) as relay:
        await leave(relay)
    assert reports(finishes) == [("a se", True, False)]
    assert (len(upstream.resume_requests), caplog.text) == (1, "")


async def test_nothing_is_followed_if_nothing_is_stored():
    upstream = ScriptedTransport([stalling(*HALF)], resumes=[WHOLE])
    async with Relay(upstream, reconnect=AT_ONCE) as relay:
        await leave(relay)
    assert upstream.resume_requests == []


def test_a_shutdown_reports_a_followed_run_as_it_stands():
    async def main():
        finishes = []
        upstream = ScriptedTransport([stalling(*HALF)], resumes=[stalling(*WHOLE[:8])])
        async with Relay(upstream, on_finish=finishes.append) as relay:
            await leave(relay)
        return reports(finishes)

    assert run_in_virtual_time(main()) == ([("a se", True, False), ("a secret ", True, False)], 5)


# Responses that end out of order


@pytest.mark.parametrize("how", ["fails", "finishes", "is followed", "has no head yet"])
async def test_an_old_response_does_not_roll_the_store_back(how):
    finishes, late = [], asyncio.Event()
    ending = [ConnectionResetError()] if how == "fails" else WHOLE[7:]

    async def answer(request):
        if len(upstream.requests) > 1:
            return reply("New")
        if how == "has no head yet":
            await late.wait()
        return stalling(*HALF, until=late, then=ending)

    upstream = ScriptedTransport(answer, resumes=[stalling(*HALF, until=late, then=ending)])
    async with Relay(upstream, on_finish=finishes.append) as relay:
        old = asyncio.ensure_future(leave(relay) if how == "is followed" else relayed(relay))
        await settle()
        await relayed(relay)
        await relayed(relay, ChatRequest("chat", [*finishes[-1].messages, USER | {"id": "2"}]))
        late.set()
        await old
    assert texts(finishes[-1]) == ["Hi", "New", "Hi", "New"]


async def test_a_request_that_is_refused_does_not_keep_an_older_reply_from_the_store():
    finishes, late = [], asyncio.Event()
    upstream = ScriptedTransport([stalling(*HALF, until=late, then=WHOLE[7:]), refusal(400)])
    relay = Relay(upstream, on_finish=finishes.append)
    old = await relay.send(REQUEST)
    assert (await relay.send(REQUEST)).status_code == 400
    late.set()
    await read(old)
    assert reports(finishes) == [("a secret end", False, False)]


# What is remembered


async def remembers(relay, finishes, chat_id):
    finishes.clear()
    await read(await relay.reconnect(ChatRequest(chat_id)))
    return bool(finishes)


def cut_relay(finishes):
    upstream = ScriptedTransport(lambda _: [sse(*HALF)], resumes=lambda _: WHOLE)
    return Relay(upstream, on_finish=finishes.append)


async def test_unfinished_chats_are_bounded_by_their_bytes(monkeypatch):
    monkeypatch.setattr("rxaisdk.relay.cache._MOST_BYTES", 25_000)
    relay = cut_relay(finishes := [])
    for chat_id, size in zip("abcd", [10_000, 10_000, 10_000, 30_000], strict=True):
        await relayed(relay, ChatRequest(chat_id, [USER | {"metadata": "x" * size}]))
    await settle()
    assert [await remembers(relay, finishes, id) for id in "abcd"] == [False, True, True, False]


def test_an_unfinished_chat_is_forgotten_after_a_quarter_of_an_hour():
    async def main():
        relay = cut_relay(finishes := [])
        for chat_id in "ab":
            await relayed(relay, ChatRequest(chat_id, [USER]))
        await asyncio.sleep(899)
        before = await remembers(relay, finishes, "a")
        await asyncio.sleep(2)
        return before, await remembers(relay, finishes, "b")

    assert run_in_virtual_time(main())[0] == (True, False)


# retry and reconnect


@pytest.mark.parametrize("replays", [True, False])
async def test_a_cut_at_any_event_is_hidden_from_the_operators_and_the_client(replays):
    def resume(request):
        return WHOLE[0 if replays else request.events_received :]

    expected = await relayed(Relay(ScriptedTransport([WHOLE]), ai.map_text(redact)))
    for count in range(len(WHOLE)):
        upstream = ScriptedTransport([[*WHOLE[:count], ConnectionResetError()]], resumes=resume)
        finishes = []
        relay = Relay(upstream, ai.map_text(redact), reconnect=AT_ONCE, on_finish=finishes.append)
        assert await relayed(relay) == expected
        assert (reports(finishes), len(upstream.requests)) == ([("a *** end", False, False)], 1)


async def test_a_replay_that_merges_its_deltas_repeats_nothing():
    merged = [*WHOLE[:5], *text("a secret end"), FINISH]
    relay = Relay(ScriptedTransport([[sse(*HALF)]], resumes=[merged]), reconnect=AT_ONCE)
    body = await read(await relay.send(REQUEST))
    assert (read_message(body), check_stream(body).findings) == (read_message(WHOLE), ())


@pytest.mark.parametrize(
    "resumed",
    [
        None,
        [start("other"), *text("Not for this question"), FINISH],
        [*WHOLE[:5], *text("Written anew"), FINISH],
    ],
    ids=["nothing", "another reply", "another text"],
)
async def test_a_resume_that_does_not_fit_leaves_the_cut_an_error(resumed):
    relay = Relay(ScriptedTransport([[sse(*HALF)]], resumes=[resumed]), reconnect=AT_ONCE)
    *got, last = await relayed(relay)
    assert (got, last["type"]) == (HALF, "error")


def test_the_tries_are_paced_and_counted_as_a_chats_are():
    async def main():
        turns = [refusal(503), refusal(429), [sse(*HALF)]]
        upstream = ScriptedTransport(turns, resumes=lambda _: refusal(502))
        relay = Relay(upstream, retry=Retry(delay=1), reconnect=Reconnect(attempts=3, delay=10))
        last = (await relayed(relay))[-1]
        return last["errorText"], len(upstream.requests), len(upstream.resume_requests)

    result, seconds = run_in_virtual_time(main())
    assert (result, 36.5 <= seconds <= 73) == (
        ("The upstream's response was cut short.", 3, 3),
        True,
    )


@pytest.mark.parametrize(("status", "posts"), [(503, 3), (500, 1)])
async def test_only_a_post_that_was_not_acted_on_is_repeated(status, posts):
    upstream = ScriptedTransport(lambda _: refusal(status))
    got = await Relay(upstream, retry=Retry(2, 0), reconnect=AT_ONCE).send(REQUEST)
    assert (got.status_code, await read(got), len(upstream.requests)) == (status, b"Busy", posts)


async def test_an_upstream_that_restarts_is_resumed_at_its_own_url():
    cut = response(sse(*HALF), headers=HEADERS | {"x-run-id": "7"})
    async with RawServer.answering(
        cut, b"", response(b"", 502), response(sse(*WHOLE[7:]))
    ) as server:

        def resume_url(request):
            return f"/runs/{request.response_headers['x-run-id']}?at={request.events_received}"

        relay = Relay(HttpChatTransport(server.url, resume_url=resume_url), reconnect=AT_ONCE)
        assert await relayed(relay) == WHOLE
    assert {request.target for request in server.requests[1:]} == {"/runs/7?at=7"}


@pytest.mark.parametrize("is_stale", [False, True])
async def test_a_post_with_no_response_is_resumed_but_not_with_the_reply_before(is_stale):
    earlier = [start("old"), *text("Before"), FINISH]
    request = ChatRequest("chat", [USER, read_message(earlier), USER | {"id": "2"}])
    async with RawServer.answering(b"", response(sse(*(earlier if is_stale else WHOLE)))) as server:
        got = await relayed(Relay(HttpChatTransport(server.url), reconnect=AT_ONCE), request)
    assert [chunk["type"] for chunk in got] == ["error"] if is_stale else got == WHOLE
    assert [request.method for request in server.requests] == ["POST", "GET"]


async def test_a_reply_that_ends_with_no_finish_is_not_given_one():
    finishes, unfinished = [], [start("m"), *text("So far")]
    relay = Relay(ScriptedTransport([unfinished]), on_finish=finishes.append)
    assert (await relayed(relay), reports(finishes)) == (unfinished, [("So far", False, False)])
