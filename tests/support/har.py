"""HAR files to load."""

import json

from .streams import (
    DATA,
    FINISH,
    HEADERS,
    collect,
    start,
    text,
)

INPUTS = DATA / "inputs"
TEXT = "Blåbær \u2013 it\u2019s 4°C 😀"


def final(recording):
    return collect(recording.snapshots())[-1].raise_for_error()


def har(*entries):
    return json.dumps({"log": {"entries": entries}}).encode()


def entry(posted, body="", *, status=200, headers=HEADERS, url="/api/chat", **content):
    request = {"method": "POST", "url": url, "postData": {"text": json.dumps(posted)}}
    fields = [{"name": name, "value": value} for name, value in headers.items()]
    return {
        "request": request if posted is not None else {"method": "GET", "url": url},
        "response": {"status": status, "headers": fields, "content": {"text": body, **content}},
    }


def said(*chunks):
    return "".join(f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in chunks)


def user(id, words=None):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": words or id}]}


def turn(question, answer, chat="c"):
    return entry(
        {"id": chat, "message": user(question)}, said(start(answer), *text(answer), FINISH)
    )
