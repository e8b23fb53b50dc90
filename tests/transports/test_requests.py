"""What goes out for a request."""

import json

from rxaisdk import ChatController, ChatRequest
from rxaisdk.transports import HttpChatTransport, WebSocketChatTransport

from ..support.sockets import RawServer, send_reply, serving, socket_route
from ..support.streams import USER


async def test_equal_requests_post_equal_bodies():
    posted = ChatRequest.from_json({"id": "c", "messages": [USER], "model": "huge"})
    alone = ChatRequest.from_json({"id": "c", "message": USER})
    requests = [posted, alone]
    requests += [ChatRequest("c", [USER], extra_body=each.extra_body) for each in (posted, alone)]
    async with RawServer.answering() as server:
        async with HttpChatTransport(server.url, body={"model": "small"}) as transport:
            for request in requests:
                await (await transport.send(request)).body.aclose()
    bodies = [request.body for request in server.requests]
    assert [[a == b for a in requests] for b in requests] == [
        [a == b for a in bodies] for b in bodies
    ]


async def test_a_body_function_that_can_take_the_request_gets_it_on_each_transport():
    def body(request=None):
        return {"chat": request and request.conversation_id}

    frames = []

    async def answer(socket, frame, request):
        frames.append(frame)
        await send_reply(socket, frame)

    async with RawServer.answering() as server, serving([socket_route(answer)]) as origin:
        await ChatController(HttpChatTransport(server.url, body=body), id="c").send_text("Hi")
        socket = WebSocketChatTransport(f"{origin}/socket", body=body)
        await ChatController(socket, id="c").send_text("Hi")
    assert json.loads(server.requests[0].body) == frames[0]["body"] == {"chat": "c"}
