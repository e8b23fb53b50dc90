"""Transports of the user's own: `TransportWrapper` and `ChatResponse.from_chunks`."""

import asyncio
from contextlib import closing

import attrs
import pytest

from rxaisdk import ChatController, ChatResponse, Reconnect, TextDeltaEvent, TransportWrapper
from rxaisdk import operators as ai
from rxaisdk.recording import Recording, RecordingTransport
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.har import final
from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import (
    FINISH,
    HEADERS,
    START,
    STEP,
    Wire,
    call,
    collect,
    delta,
    reply,
    scripted,
    sse,
    text,
)

pytestmark = pytest.mark.timeout(30)


class Tracked:
    """A body that tells whether it was closed, even if it was never read."""

    def __init__(self, *chunks):
        self.is_closed, self._reads = False, iter([sse(*chunks)])

    def __aiter__(self):
        return self

    async def __anext__(self):
        assert not self.is_closed
        if data := next(self._reads, None):
            return data
        raise StopAsyncIteration

    async def aclose(self):
        self.is_closed = True


def wrapper(handle, inner):
    return type("Wrapper", (TransportWrapper,), {"handle": staticmethod(handle)})(inner)


async def test_a_token_is_refreshed_for_a_send_and_for_a_resume():
    tokens, kinds = ["old"], []

    async def refreshing(request, call_next):
        kinds.append(request.is_resume)
        response = await call_next(request)
        if response and response.status_code == 401:
            tokens.append(f"new-{len(tokens)}")
            response = await call_next(request)
        return response

    refused = head(401, {}) + chunked(b"Expired", end=False)
    cut = response(sse(START, *text("Fi")[:-1]))
    async with RawServer.answering(refused, cut, refused, keep_open=True) as server:
        inner = HttpChatTransport(server.url, headers=lambda: {"authorization": tokens[-1]})
        async with ChatController(wrapper(refreshing, inner), reconnect=Reconnect(delay=0)) as chat:
            assert (await chat.send_text("Hi")).raise_for_error().reply.text == "Fine"
    sent = [request.headers["authorization"] for request in server.requests]
    assert (sent, kinds) == (["old", "new-1", "new-1", "new-2"], [False, True])


@pytest.mark.parametrize("how", ["second", "first", "wrapped", "own", "raises"])
async def test_every_response_is_closed_whatever_handle_does_with_it(how):
    bodies = [Tracked(*reply(word)) for word in "ab"]

    async def handle(request, call_next):
        first, second = await call_next(request), await call_next(request)
        if how == "raises":
            raise LookupError
        wrapped = ChatResponse(200, {}, (data async for data in first.body))
        own = ChatResponse.from_chunks(reply("c"))
        return {"second": second, "first": first, "wrapped": wrapped, "own": own}[how]

    inner = ScriptedTransport([ChatResponse(200, {}, body) for body in bodies])
    snapshot = await ChatController(wrapper(handle, inner)).send_text("Hi")
    expected = {"second": "b", "first": "a", "wrapped": "a", "own": "c", "raises": None}[how]
    assert (snapshot.reply and snapshot.reply.text) == expected
    assert [body.is_closed for body in bodies] == [True, True]


async def test_the_inner_transport_closes_once_when_its_last_user_leaves():
    closed = []

    class Inner(Wire):
        async def aclose(self):
            closed.append("inner")

    class Outer(TransportWrapper):
        async def aclose(self):
            closed.append("outer")
            await super().aclose()

    inner = Inner()
    async with inner:
        async with Outer(inner):
            pass
        assert closed == ["outer"]
    async with Outer(inner):
        pass
    await Outer(inner).aclose()
    assert closed == ["outer", "inner"] * 3


async def test_a_recording_inside_a_wrapper_still_hears_of_a_stop(tmp_path):
    async def handle(request, call_next):
        response = await call_next(attrs.evolve(request, extra_headers={"a": "b"}))
        return ChatResponse(200, {}, (data async for data in response.body))

    recorder = RecordingTransport(ScriptedTransport([sse(*reply("a", "b"))]), tmp_path / "r")
    chat = ChatController(wrapper(handle, recorder))
    chat.events.pipe(ai.text_deltas()).subscribe(lambda _: chat.stop())
    live = await chat.send_text("Hi")
    assert final(Recording.load(tmp_path / "r")) == live


@pytest.mark.parametrize("is_async", [False, True])
async def test_chunks_may_be_dicts_or_events_and_are_closed_with_the_response(is_async):
    closed = []

    def chunks():
        try:
            yield from [START, TextDeltaEvent("t", "a"), delta("b"), delta("c")]
        finally:
            closed.append(True)

    async def later():
        with closing(chunks()) as items:
            for item in items:
                yield item

    response = ChatResponse.from_chunks(later() if is_async else chunks(), headers={"X-Run": "7"})
    chat, _ = scripted(response)
    finishes = collect(chat.finishes)
    chat.events.pipe(ai.text_deltas()).skip(1).subscribe(lambda _: chat.stop())
    assert (await chat.send_text("Hi")).reply.text == "ab"
    assert (closed, finishes[0].headers["x-run"]) == ([True], "7")


async def test_chunks_that_end_in_an_open_part_are_a_cut():
    chat, _ = scripted(ChatResponse.from_chunks([START, delta("a")]))
    assert "no `finish`" in str((await chat.send_text("Hi")).error)
    with pytest.raises(TypeError, match="a list of them"):
        ChatResponse.from_chunks(FINISH)


class Noted:
    """A body that notes its close."""

    def __init__(self):
        self.is_closed, self._reads = False, iter([sse(*reply("Hi"))])

    def __aiter__(self):
        return self

    async def __anext__(self):
        if read := next(self._reads, None):
            return read
        raise StopAsyncIteration

    async def aclose(self):
        self.is_closed = True


@pytest.mark.parametrize("way", ["from its body", "after its end", "and returns no response"])
async def test_each_response_is_closed_whenever_the_wrapper_asks(way):
    bodies, later = [], []

    def answer(request):
        bodies.append(Noted())
        return ChatResponse(200, HEADERS, bodies[-1])

    class Asking(TransportWrapper):
        async def handle(self, request, call_next):
            async def body():
                yield await anext((await call_next(request)).body)

            if way == "from its body":
                return ChatResponse(200, HEADERS, body())
            response = await call_next(request)
            later.append(asyncio.create_task(call_next(request)))
            return response if way == "after its end" else "text"

    snapshot = await ChatController(Asking(ScriptedTransport(answer))).send_text("Hi")
    await asyncio.gather(*later)
    assert bodies and all(body.is_closed for body in bodies)
    assert ("not a response" in str(snapshot.error)) == (way == "and returns no response")


@pytest.mark.parametrize("chunks", [[], [START, STEP, call()]])
async def test_chunks_that_end_before_finish_were_cut(chunks):
    ran = []
    chat, _ = scripted(ChatResponse.from_chunks(chunks), tools={"tool": ran.append})
    assert "ended early" in str((await chat.send_text("Hi")).error) and not ran
