"""A credential that the server echoes is masked in errors, and nowhere else."""

import asyncio
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rxaisdk import ChatController, ChatRequest
from rxaisdk.testing import AsgiTransport
from rxaisdk.transports import HttpChatTransport, TextStreamChatTransport, WebSocketChatTransport

from ..support.sockets import RawServer, chunked, head, response, send_reply, serving, socket_route
from ..support.streams import HEADERS, START, data, delta, output, sse, texts, until

KEY = "sk-live/AbC+9é=SECRET"
AUTHORIZED = {"authorization": f"Bearer {KEY}"}
IN_JSON = json.dumps(KEY)[1:-1].replace("/", r"\/")
SPELLINGS = [
    KEY,
    IN_JSON,
    json.dumps(IN_JSON)[1:-1],
    IN_JSON.replace("+", r"\u002B").replace("=", r"\u003d"),
    quote(KEY, safe=""),
]


async def passed_on(reads, status=200):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": status})
        for read in reads:
            await send({"type": "http.response.body", "body": read, "more_body": True})
        await send({"type": "http.response.body"})

    answer = await AsgiTransport(app, headers=AUTHORIZED).send(ChatRequest("chat"))
    return b"".join([read async for read in answer.body])


def cut(body, places):
    ends = sorted(place % len(body) for place in places)
    return [body[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


cuts = st.lists(st.integers(0, 999), max_size=30) | st.just(range(999))


@settings(max_examples=60)
@given(st.sampled_from(SPELLINGS), cuts, st.sampled_from([200, 401]))
def test_an_error_body_is_masked_however_it_is_spelled_and_cut(spelling, places, status):
    body = f'{{"error":"bad key {spelling}"}}\nsk- {spelling}'.encode()
    masked = asyncio.run(passed_on(cut(body, places), status))
    assert masked == b'{"error":"bad key ***"}\nsk- ***'


@settings(max_examples=100)
@given(st.sampled_from(SPELLINGS), cuts, st.sampled_from(["\n", "\r\n", "\r"]))
def test_in_a_stream_only_errors_are_masked(spelling, places, newline):
    def stream(in_errors):
        lines = [
            f'\ufeffdata: {{"type":"text-delta","id":"t","delta":"{spelling}"}}\n',
            ": alive",
            f'data: {{"type":"data-log","data":{{"type":"error","errorText":"{spelling}"}}}}\n',
            f'data: {{\ndata:  "delta":"{spelling}",\ndata:  "type":"text-delta"}}\n',
            f'id: 4\ndata: {{"errorText":"bad {in_errors}", "type":"error"}}\n',
            f'data: {{"error":{{"message":"{in_errors}"}}}}\n',
            f'data: {{"type":"error","errorText":"{in_errors}"}}',
        ]
        return "\n".join(lines).replace("\n", newline).encode()

    assert asyncio.run(passed_on(cut(stream(spelling), places))) == stream("***")


async def test_a_huge_chunk_passes_whole_and_the_error_after_it_is_masked():
    def stream(in_error):
        blob = data("blob", ("x" * 50_000 + KEY) * 60)
        return sse(blob, output(value=KEY), {"type": "error", "errorText": in_error})

    body = stream(KEY)
    assert await passed_on(cut(body, range(0, len(body), 70_000))) == stream("***")


async def test_an_error_is_masked_to_its_end_however_long_it_is():
    def stream(in_error):
        return sse({"errorText": "x" * 2**21 + in_error, "type": "error"})

    body = stream(KEY)
    assert await passed_on(cut(body, range(0, len(body), 70_000))) == stream("***")


async def test_a_token_that_looks_like_the_start_of_a_secret_is_not_delayed():
    opening = head() + chunked(sse(delta("sk-live")) + b"data: {", end=False)
    async with RawServer.answering(opening, keep_open=True) as server:
        async with ChatController(HttpChatTransport(server.url, headers=AUTHORIZED)) as chat:
            turn = asyncio.create_task(chat.send_text("Hi"))
            await until(chat.snapshots, lambda snapshot: "sk-live" in texts(snapshot))
            chat.stop()
            assert (await turn).error is None


async def test_a_cookie_from_the_jar_is_masked_in_an_errors_text_and_headers():
    answers = [
        response(headers=HEADERS | {"set-cookie": "id=SECRET/1"}),
        response(sse(START, {"type": "error", "errorText": "expired: SECRET/1"})),
        response(rb'"SECRET\/1"', 401, {"www-authenticate": "Cookie SECRET/1"}),
    ]
    async with RawServer.answering(*answers) as server:
        chat = ChatController(HttpChatTransport(server.url, cookies={}))
        _, in_stream, refused = [(await chat.send_text("Hi")).error for _ in answers]
    assert in_stream.error_text == "expired: ***"
    assert (refused.body, refused.headers["www-authenticate"]) == ('"***"', "Cookie ***")


async def test_a_plain_text_reply_is_never_masked():
    answer = response(KEY.encode(), headers={"content-type": "text/plain"})
    async with RawServer.answering(answer) as server:
        transport = TextStreamChatTransport(server.url, headers=AUTHORIZED)
        assert texts(await ChatController(transport).send_text("Hi")) == ["Hi", KEY]


@pytest.mark.parametrize("option", ["headers", "handshake_headers", "params", "cookies"])
@pytest.mark.parametrize("place", ["frame", "chunk", "close", "junk"])
async def test_a_websockets_errors_are_masked(option, place):
    async def answer(socket, frame, request):
        if frame["type"] != "send":
            return
        error, address = {"type": "error", "errorText": f"bad {KEY}"}, frame["requestId"]
        if place == "chunk":
            return await send_reply(socket, frame, chunks=[delta(KEY), error])
        chunk = {"type": "chunk", "sequence": 0, "chunk": delta(KEY)}
        await socket.send_json(chunk | {"requestId": address})
        if place == "close":
            await socket.close(code=4401, message=f"bad {KEY}".encode())
        else:
            await socket.send_json(error | {"requestId": address if place == "frame" else None})

    async with serving([socket_route(answer)]) as origin:
        transport = WebSocketChatTransport(f"{origin}/socket", **{option: {"key": KEY}})
        snapshot = await ChatController(transport).send_text("Hi")
    assert texts(snapshot) == ["Hi", KEY]
    assert "bad ***" in str(snapshot.error)
