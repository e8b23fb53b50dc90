"""`timeout=`, `tracer=`, the metrics of `finishes` and the DEBUG log."""

import asyncio
import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rxaisdk import ChatController, ChatResponse, ChatTimeoutError, Reconnect, Retry
from rxaisdk.operators import TurnMetrics
from rxaisdk.recording import Recording, RecordingTransport
from rxaisdk.testing import ScriptedTransport

from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    START,
    call,
    collect,
    delta,
    reply,
    run_in_virtual_time,
    scripted,
    text,
)


async def paced(*items):
    """Chunks, with the seconds to wait between them."""
    for item in items:
        if isinstance(item, (int, float)):
            await asyncio.sleep(item)
        else:
            yield item


def busy():
    return ChatResponse(503, {"retry-after": "4"}, paced(b"secret body"))


def test_a_timeout_keeps_what_has_arrived_and_each_turn_has_its_own():
    heard = []

    async def run():
        chat, _ = scripted(
            paced(8, *reply("One")),
            paced(START, 8, delta("Tw"), 8, delta("o")),
            timeout=10,
            on_stop=lambda: heard.append("stop"),
            on_error=heard.append,
            on_checkpoint=lambda messages: heard.append(messages[-1].text),
        )
        return await asyncio.gather(chat.send_text("1"), chat.send_text("2"))

    (first, second), seconds = run_in_virtual_time(run())
    assert (first.error, seconds, second.reply.text, second.can_retry) == (None, 18, "Tw", True)
    assert isinstance(second.error, ChatTimeoutError) and "10 s" in str(second.error)
    assert heard[-3:] == ["stop", "Tw", second.error]


@pytest.mark.parametrize("stage", ["retries", "tool", "predicate", "resume"])
def test_a_timeout_covers_the_whole_turn(stage):
    async def hang(_):
        await asyncio.sleep(1000)

    async def run():
        options = {
            "tool": {"tools": {"tool": hang}},
            "predicate": {"send_automatically_when": hang},
        }
        script = ScriptedTransport(
            lambda _: busy() if stage == "retries" else [START, call(), FINISH], resumes=hang
        )
        chat = ChatController(script, retry=Retry(), timeout=10, **options.get(stage, {}))
        return await (chat.resume_stream() if stage == "resume" else chat.send_text("Hi"))

    snapshot, seconds = run_in_virtual_time(run())
    assert (type(snapshot.error), seconds) == (ChatTimeoutError, 10)


def test_waiting_for_a_decision_is_no_part_of_a_turn_and_an_edit_begins_anew():
    async def run():
        chat, _ = scripted(paced(100), paced(8, *ASKING), paced(8, *ANSWERED), timeout=10)
        async with chat.send_text("Hi"):
            await asyncio.sleep(8)
            await chat.send_text("Book", message_id=chat.snapshot.messages[0].id)
        await asyncio.sleep(100)
        chat.approve(*chat.pending_approvals)
        return await chat.idle()

    assert run_in_virtual_time(run())[0].raise_for_error().reply.text == "Done"


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": "60"}, {"tracer": "app"}])
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} must be"):
        scripted(**options)


def test_finishes_have_the_turns_metrics():
    async def run():
        second = paced(START, 1, delta("a"), 2, delta("b"), FINISH)
        options = {"retry": Retry(), "tools": {"tool": slow_tool}}
        chat, _ = scripted(busy(), paced(START, call(), FINISH), second, reply("c"), **options)
        finishes = collect(chat.finishes)
        async with chat.send_text("Hi") as turn:
            await turn
        await chat.send_text("More")
        return turn.metrics, *(details.metrics for details in finishes)

    async def slow_tool():
        await asyncio.sleep(3)

    own, first, second = run_in_virtual_time(run())[0]
    assert first == own == TurnMetrics(4, (2,), 6, {"c": 3}, requests=3)
    assert second == TurnMetrics(0, (), 0, {}, requests=1)


async def test_a_turn_is_a_span_under_its_senders_with_its_requests_and_tools():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("app")

    def tool(input):
        with tracer.start_as_current_span("query"):
            pass
        raise KeyError("secret")

    failing = [START, {"type": "error", "errorText": "secret"}]
    turns = [START, call(input={"q": "secret"}), FINISH], reply("secret"), failing
    chat, transport = scripted(*turns, id="trip", tools={"tool": tool}, tracer=tracer)

    async def send(name):
        with tracer.start_as_current_span(name):
            await chat.send_text("secret")

    await asyncio.gather(send("first"), send("queued"))
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [
        (span.name, names[span.parent.span_id], span.attributes.get("error.type"))
        for span in spans
        if span.parent
    ] == [
        ("request", "invoke_agent", None),
        ("query", "execute_tool tool", None),
        ("execute_tool tool", "invoke_agent", "KeyError"),
        ("request", "invoke_agent", None),
        ("invoke_agent", "first", None),
        ("request", "invoke_agent", None),
        ("invoke_agent", "queued", "AiStreamError"),
    ]
    assert [
        request.extra_headers["traceparent"].split("-")[1:3] for request in transport.requests
    ] == [
        [f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"]
        for span in spans
        if span.name == "request"
    ]
    assert spans[4].attributes["gen_ai.conversation.id"] == "trip"
    assert not any("secret" in span.to_json() for span in spans)


def test_the_debug_log_has_each_request_and_end_and_no_content(caplog):
    caplog.set_level(logging.DEBUG, "rxaisdk")
    cut = [START, *text("secret")[:2], ConnectionResetError("secret")]

    async def run():
        options = {"retry": Retry(), "reconnect": Reconnect(), "id": "trip"}
        chat, _ = scripted(busy(), cut, resumes=[[*cut[:3], FINISH]], **options)
        await chat.send_text("secret", extra_headers={"authorization": "secret"})

    run_in_virtual_time(run())
    assert [message.removeprefix("chat 'trip': ") for message in caplog.messages] == [
        "request, submit-message, 1 messages",
        "response ChatHttpError, status 503",
        "retry 1, submit-message, 1 messages",
        "response ChatConnectionError, status 200",
        "resume after 3 events",
        "response closed, status 200",
        "turn ended, ready",
    ]


def test_a_timeout_plays_back_as_a_timeout(tmp_path):
    async def run():
        script = ScriptedTransport([paced(START, delta("Hal"), 100)])
        recorder = RecordingTransport(script, tmp_path / "tape")
        await ChatController(recorder, timeout=10).send_text("Hi")

    run_in_virtual_time(run())
    last = [
        s
        for s in collect(Recording.load(tmp_path / "tape").snapshots())
        if not isinstance(s, Exception)
    ][-1]
    assert (type(last.error), last.reply.text) == (ChatTimeoutError, "Hal")
