"""A FastAPI route in front of another: it hides email addresses and stores each chat.

    UPSTREAM=http://localhost:3000/api/chat uvicorn fastapi_relay:app

It has no login. Before it faces a network, check that the caller owns the chat's id.
"""

import os
import re
import sqlite3
from contextlib import asynccontextmanager, closing

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from rxaisdk import ChatProtocolError, ChatRequest, UIMessage, dump_messages, load_messages
from rxaisdk import operators as ai
from rxaisdk.relay import Relay, RelayFinishDetails
from rxaisdk.transports import HttpChatTransport

DATABASE = os.environ.get("DATABASE", "chats.db")
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)+")


def redact(word: str) -> str:
    return EMAIL.sub("[email]", word)


def query(sql: str, *values: str) -> list[tuple[str]]:
    with closing(sqlite3.connect(DATABASE)) as database, database:
        return database.execute(sql, values).fetchall()


def question(messages: tuple[UIMessage, ...]) -> str:
    return next((message.id for message in reversed(messages) if message.role == "user"), "")


def save_request(request: ChatRequest) -> None:
    messages = dump_messages(request.messages)
    query("REPLACE INTO chats VALUES (?, ?)", request.conversation_id, messages)


def save_reply(finish: RelayFinishDetails) -> None:
    chat_id, messages = finish.request.conversation_id, dump_messages(finish.messages)
    before = stored(chat_id)
    # Another worker may have stored a later question, which this reply must not replace.
    if question(load_messages(before)) == question(finish.messages):
        query(
            "UPDATE chats SET messages = ? WHERE id = ? AND messages = ?", messages, chat_id, before
        )


def stored(chat_id: str) -> str:
    rows = query("SELECT messages FROM chats WHERE id = ?", chat_id)
    return rows[0][0] if rows else "[]"


relay = Relay(
    HttpChatTransport(os.environ["UPSTREAM"]),
    ai.map_text(redact, reasoning=True),
    on_finish=save_reply,
    forward_headers=["retry-after"],
)


@asynccontextmanager
async def lifespan(app: FastAPI):
    query("CREATE TABLE IF NOT EXISTS chats (id TEXT PRIMARY KEY, messages TEXT)")
    async with relay:  # Reuse the connections to the upstream.
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/api/chat")
async def send(request: Request) -> Response:
    try:
        posted = ChatRequest.from_json(await request.body())
    except ChatProtocolError as error:
        raise HTTPException(400, str(error)) from None
    # A page may post its last message alone.
    posted = posted.with_history(load_messages(stored(posted.conversation_id)))
    response = await relay.send(posted)
    if response.status_code == 200:
        save_request(posted)  # For a page that is reloaded while the reply streams.
    return StreamingResponse(response.body, response.status_code, response.headers)


@app.get("/api/chat/{chat_id}/stream")
async def resume(chat_id: str, request: Request) -> Response:
    asked = ChatRequest(chat_id, load_messages(stored(chat_id)), query=request.query_params)
    response = await relay.reconnect(asked)
    if response is None:
        return Response(status_code=204)
    return StreamingResponse(response.body, response.status_code, response.headers)


@app.get("/api/chat/{chat_id}")
def history(chat_id: str) -> Response:
    return Response(stored(chat_id), media_type="application/json")
