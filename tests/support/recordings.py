"""Recordings with known times."""

from rxaisdk import ChatRequest, TextUIPart, UIMessage
from rxaisdk.recording import Exchange, Recording

from .streams import FINISH, HEADERS, START, call, delta, sse


def timed(*reads, question="To Bergen", **fields):
    """An exchange in which each read is a time and its chunks."""
    request = ChatRequest("chat", [UIMessage(question, "user", [TextUIPart(question)])])
    fields = {"status_code": 200, "headers": HEADERS, "is_timed": True} | fields
    return Exchange(request, reads=[(time, sse(*chunks)) for time, chunks in reads], **fields)


def failed_call(id):
    return {"type": "tool-output-error", "toolCallId": id, "errorText": "Sold out"}


def troubled():
    """A refused request, and its retry with two long waits and a failed call."""
    refused = timed((0.1, [b"Try later"]), status_code=503, notes={"sameTurn": False})
    retried = timed(
        (1.1, [START, {"type": "text-start", "id": "t"}, delta("One mo")]),
        (2, [delta("ment"), {"type": "text-end", "id": "t"}, call("c", "book")]),
        (5, [failed_call("c"), FINISH]),
        time=1,
        notes={"sameTurn": True},
    )
    return Recording((refused, retried))
