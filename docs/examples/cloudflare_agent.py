"""A transport for a Cloudflare agent, an `AIChatAgent` of npm `@cloudflare/ai-chat`.

CHAT_URL=http://localhost:8787/agents/chat python cloudflare_agent.py CHAT TEXT
"""

import asyncio
import json
import os
import sys
import uuid
from contextlib import aclosing, asynccontextmanager, suppress
from urllib.parse import quote

import aiohttp
from yarl import URL

from rxaisdk import (
    ChatConnectionError,
    ChatController,
    ChatError,
    ChatHttpError,
    ChatResponse,
    ChatTransport,
    ToolUIPart,
    load_messages,
)

IDLE_SECONDS = 600


class CloudflareAgentTransport(ChatTransport):
    """Opens a WebSocket for each request, to the instance of the agent that has the chat's id."""

    def __init__(self, url, headers=None):
        self._url, self._headers = URL(url), headers or {}

    async def load(self, chat_id):
        """The messages that the agent has stored."""
        async with self._session() as session:
            response = await session.get(self._url_of(chat_id, "get-messages"))
            return load_messages(await response.read())

    async def send(self, request):
        is_continued = request.messages[-1].role == "assistant"
        return await self._respond(request, self._continue if is_continued else self._post)

    async def reconnect(self, request):
        return await self._respond(request, self._resume)

    # Each of the next three asks for a response on `socket`, and returns the response's id.

    async def _post(self, socket, request):
        init = {"method": "POST", "body": json.dumps(request.to_json())}
        await send(socket, "use_chat_request", id=(response_id := str(uuid.uuid4())), init=init)
        return response_id

    async def _resume(self, socket, request):
        await send(socket, "stream_resume_request")
        if response_id := await announced_id(socket):
            await send(socket, "stream_resume_ack", id=response_id)
        return response_id

    async def _continue(self, socket, request):
        """Continue the last message, where a post would store a second one."""
        calls = [part for part in request.messages[-1].parts if isinstance(part, ToolUIPart)]
        if any(call.state in ("input-available", "approval-requested") for call in calls):
            raise ChatError("the agent goes on only once each call has its decision or result")
        call_id, approval = (calls[-1].tool_call_id, calls[-1].approval) if calls else ("", None)
        decision = {"toolCallId": call_id, "approved": bool(approval and approval.approved)}
        # The socket that asks gets no chunk until it has acknowledged the response, and misses a
        # quick one altogether. So a second socket asks, and `socket` only listens.
        async with self._connect(request) as asking:
            await send(asking, "stream_resume_request")
            earlier_id = await announced_id(asking)
            # The transcript has the decisions and results. The frame after it changes none of
            # them, and is sent for its `autoContinue`.
            await send(asking, "chat_messages", messages=request.to_json()["messages"])
            await send(asking, "tool_approval", **decision, autoContinue=True)
            while (response_id := await announced_id(asking)) in (earlier_id, None):
                pass
        return response_id

    async def _respond(self, request, ask):
        chunks = self._chunks(request, ask)
        # The generator is started here, so that closing the response always closes the socket.
        return ChatResponse.from_chunks(chunks) if await anext(chunks, None) else None

    async def _chunks(self, request, ask):
        """Yield the id of the response, if there is one, and then its chunks."""
        async with self._connect(request) as socket:
            if not (response_id := await ask(socket, request)):
                return
            try:
                yield response_id
                async with aclosing(read_response(socket, response_id)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except (GeneratorExit, asyncio.CancelledError):
                # The chat has stopped. The agent would go on if the socket were only closed.
                with suppress(OSError):
                    await send(socket, "chat_request_cancel", id=response_id)
                raise

    def _url_of(self, *names):
        path = "/".join([self._url.raw_path.rstrip("/"), *(quote(name, safe="") for name in names)])
        return self._url.with_path(path, encoded=True, keep_query=True)

    @asynccontextmanager
    async def _connect(self, request):
        url, headers = self._url_of(request.conversation_id), request.extra_headers
        async with (
            self._session() as session,
            session.ws_connect(url, headers=headers, heartbeat=30, max_msg_size=2**26) as socket,
        ):
            yield socket

    @asynccontextmanager
    async def _session(self):
        try:
            async with aiohttp.ClientSession(
                headers=self._headers, middlewares=[refuse]
            ) as session:
                yield session
        except aiohttp.ClientError as error:
            # The text of aiohttp's error may quote the URL, whose query may hold a token.
            raise ChatConnectionError(f"cannot reach the agent: {type(error).__name__}") from None


async def refuse(request, handler):
    """Fail on a redirect too, which aiohttp would follow to any host, with the headers."""
    response = await handler(request)
    if response.status >= 300:
        response.close()
        raise ChatHttpError(
            f"the agent answered HTTP {response.status}", status_code=response.status
        )
    return response


async def send(socket, kind, **fields):
    await socket.send_json({"type": f"cf_agent_{kind}", **fields})


async def receive(socket):
    """The next frame, with its type shortened. Frames that are not the chat's have no type."""
    try:
        async with asyncio.timeout(IDLE_SECONDS):
            message = await socket.receive()
    except TimeoutError:
        raise ChatConnectionError(f"the agent sent nothing for {IDLE_SECONDS} s") from None
    if message.type not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        raise ChatConnectionError(f"the agent's socket closed with code {socket.close_code}")
    with suppress(ValueError):
        match json.loads(message.data):
            case {"type": str(kind)} as frame if kind.startswith("cf_agent_"):
                return frame | {"type": kind.removeprefix("cf_agent_")}
    return {}


async def announced_id(socket):
    """The id of the response that the agent announces next, or None if it says that none runs."""
    while True:
        match await receive(socket):
            case {"type": "stream_resuming"} | {"continuation": True, "error": True} as frame:
                return frame["id"]
            case {"type": "stream_resume_none"}:
                return None


async def read_response(socket, response_id):
    """The chunks of one response. The agent sends every response to all its sockets."""
    finish, chunk = {"type": "finish"}, None  # A reply in plain text has no `finish` of its own.
    while True:
        frame = await receive(socket)
        if frame.get("type") != "use_chat_response" or frame["id"] != response_id:
            continue
        if frame.get("error") or frame["done"]:
            break
        if frame["body"]:
            chunk = json.loads(frame["body"])
            if chunk["type"] == "finish":
                finish = chunk  # It waits for the last frame, which says that the reply is stored.
            else:
                yield chunk

    outcome = frame.get("outcome", "completed")
    if outcome == "recovering":
        raise ChatConnectionError("the agent has lost its connection to the model")
    if outcome == "aborted":
        yield {"type": "abort"}
    elif frame.get("error") or frame["body"] or outcome != "completed":
        yield {"type": "error", "errorText": frame["body"] or f"the request ended as {outcome}"}
    elif chunk is None:
        raise ChatConnectionError("the response ended before any of it could be read")
    elif list(finish.get("messageMetadata") or ()) == ["finishReason"]:
        yield {"type": "finish", **finish["messageMetadata"]}  # The agent has moved it there.
    else:
        yield finish


async def main(chat_id, text):
    transport = CloudflareAgentTransport(os.environ["CHAT_URL"])
    messages = await transport.load(chat_id)
    async with ChatController(transport, id=chat_id, messages=messages) as chat:
        snapshot = await chat.send_text(text)
    print(json.dumps(snapshot.raise_for_error().reply.text, ensure_ascii=False))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
