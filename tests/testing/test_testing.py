"""The helpers for a backend's tests: the ASGI transport, the script, and the check."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from rxaisdk import ChatController, DoneEvent, FinishEvent, TextDeltaEvent, read_message
from rxaisdk.testing import AsgiTransport, ScriptedTransport, check_stream, check_transport

from ..support.streams import (
    ANSWERED,
    ASKING,
    DONE,
    EVERY_CHUNK,
    FINISH,
    HEADERS,
    START,
    USER,
    collect,
    delta,
    output,
    reply,
    run_in_virtual_time,
    scripted,
    sse,
    text,
    texts,
    until,
)


def backend(stream, log=None):
    @asynccontextmanager
    async def lifespan(app):
        log.append("up")
        yield {"greeting": "Hello"}
        log.append("down")

    app = FastAPI(lifespan=None if log is None else lifespan)

    @app.post("/api/chat")
    async def chat(request: Request):
        return StreamingResponse(stream(request, await request.json()), headers=HEADERS)

    @app.get("/api/chat/{id}/stream")
    def resume(id: str):
        return Response(status_code=204)

    return app


async def test_an_asgi_app_really_streams_and_sees_a_stop():
    log = []

    async def stream(request, body):
        try:
            yield sse(delta(f"{request.state.greeting} {body['name']} {request.query_params['q']}"))
            await asyncio.Future()
        finally:
            log.append("cancelled")

    async with ChatController(AsgiTransport(backend(stream, log), "/api/chat?q=1")) as chat:
        assert (await chat.resume_stream()).messages == ()
        turn = asyncio.create_task(chat.send_text("Hi", extra_body={"name": "Ada"}))
        await until(chat.snapshots, lambda snapshot: "Hello Ada 1" in texts(snapshot))
        chat.stop()
        await turn
    assert log == ["up", "cancelled", "down"]


async def test_an_apps_exception_is_the_cause_of_the_turns_error():
    async def midway(request, body):
        yield sse(delta("a"))
        raise LookupError("no such user")

    for stream, kept in (midway, ["a"]), (lambda request, body: body["missing"], []):
        snapshot = await ChatController(AsgiTransport(backend(stream))).send_text("Hi")
        assert isinstance(snapshot.error.__cause__, LookupError)
        assert texts(snapshot)[1:] == kept
    assert (
        await ChatController(AsgiTransport(backend(midway), "/wrong")).send_text("Hi")
    ).error.status_code == 404


async def test_a_script_can_be_a_function_and_says_when_it_has_run_out():
    echo = ScriptedTransport(
        lambda request: [TextDeltaEvent("t", request.messages[-1].text), FINISH]
    )
    assert texts(await ChatController(echo).send_text("Hi")) == ["Hi", "Hi"]
    assert "no response for request 1" in str(
        (await ChatController(ScriptedTransport([])).send_text("Hi")).error
    )


def summary(report):
    assert all(finding.fix for finding in report.findings)
    return [(finding.severity, finding.event) for finding in report.findings]


def test_a_good_stream_has_no_findings():
    assert check_stream(EVERY_CHUNK, headers=HEADERS, status_code=200).findings == ()


def test_every_fault_is_listed_with_its_event():
    body = sse(
        START | {"messageId": None},
        delta("a"),
        b"data: {\n\n",
        {"type": "new"},
        output("x"),
        delta(1),
        FINISH | {"finishReason": "x"},
        DONE,
    )
    report = check_stream(body, headers={"Content-Type": "text/plain"})
    assert summary(report) == [("warning", None)] * 2 + [("error", n) for n in range(1, 8)] + [
        ("warning", None)
    ]
    assert not report
    assert "7 errors" in repr(report)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (sse(*text("a"), DONE), "no `finish`"),
        (sse(*text("a")[:2], FINISH), "never closed"),
        (sse({"type": "error", "errorText": "x"}, delta("unread")), "reports an error"),
        (sse(FINISH, b"stray\n\n"), "not SSE"),
        (sse(FINISH) + b'data: {"type":"new"}', "no blank line"),
    ],
)
def test_a_likely_mistake_is_a_warning(body, named):
    report = check_stream(body)
    assert report.ok
    assert named in repr(report)


def test_a_page_or_an_http_error_is_an_error():
    assert "HTML" in check_stream(b"<html>\n<body>").errors[0].problem
    assert "HTTP 401" in check_stream(b"No", status_code=401).errors[0].problem


def test_a_continuation_needs_its_transcript():
    assert not check_stream(sse(*ANSWERED))
    assert check_stream(sse(*ANSWERED), messages=[USER, read_message(sse(*ASKING))])


def test_a_body_that_arrives_at_once_is_a_warning():
    async def paced(request):
        for chunk in reply("a"):
            await asyncio.sleep(1)
            yield chunk

    assert run_in_virtual_time(check_transport(ScriptedTransport(paced)))[0].findings == ()
    assert "at once" in repr(
        run_in_virtual_time(check_transport(ScriptedTransport([sse(*reply("a"))])))[0]
    )


@pytest.mark.parametrize("done", [{"type": "[DONE]"}, DoneEvent(), DONE])
async def test_a_script_that_ends_with_done_gets_no_second(done):
    chat, _ = scripted([FINISH, done])
    seen = collect(chat.events)
    await chat.send_text("Hi")
    assert seen == [FinishEvent(), DoneEvent()]
