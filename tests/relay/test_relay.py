import asyncio
import gc
import json
from contextvars import ContextVar

import pytest
import reactivex as rx
from reactivex import operators as ops

from rxaisdk import (
    AiStreamError,
    ChatConnectionError,
    ChatController,
    ChatRequest,
    ChatResponse,
    DataEvent,
    Limits,
    ToolState,
    read_message,
)
from rxaisdk import operators as ai
from rxaisdk.relay import Relay
from rxaisdk.testing import ScriptedTransport, check_stream
from rxaisdk.transports import HttpChatTransport

from ..support.relay import REQUEST, chunks, read, redact, relayed
from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import (
    ANSWERED,
    ASKING,
    DONE,
    EVERY_CHUNK,
    FINISH,
    HEADERS,
    START,
    STEP,
    USER,
    Wire,
    call,
    data,
    delta,
    reply,
    run_in_virtual_time,
    settle,
    sse,
    start,
    streamed_input,
    text,
    texts,
    until,
)

OPEN = {"type": "text-start", "id": "t"}
CUT = {"type": "error", "errorText": "The upstream's response was cut short."}
UNSAVED = {"type": "error", "errorText": "The relay could not save the chat."}
FAILED = {"type": "error", "errorText": "The relay failed."}


def relay_of(turn, *operators, **options):
    return Relay(ScriptedTransport([turn]), *operators, **options)


async def test_every_chunk_passes_as_it_is():
    body = await read(await relay_of(EVERY_CHUNK).send(REQUEST))
    assert chunks(body) == chunks(EVERY_CHUNK)


async def test_on_finish_has_what_a_chat_has_through_an_approval():
    finishes, upstream = [], ScriptedTransport([ASKING, ANSWERED, reply("a se", "cret")])
    async with ChatController(
        Relay(upstream, ai.map_text(redact), on_finish=finishes.append), id="chat"
    ) as chat:
        asked = await chat.send_text("Pay")
        assert finishes[-1].messages == asked.messages
        chat.approve(asked.pending_approvals[0])
        await chat.idle()
        done = chat.snapshot
        assert finishes[-1].messages == done.messages
        assert finishes[-1].message.tool_calls()[0].state is ToolState.OUTPUT_AVAILABLE
        again = await chat.regenerate()
    assert (finishes[-1].messages, texts(again)) == (again.messages, ["Pay", "a ***"])
    assert [(f.request.conversation_id, f.is_abort, f.is_error) for f in finishes] == [
        ("chat", False, False)
    ] * 3


async def test_operators_and_on_finish_see_the_callers_context():
    user, seen = ContextVar("user"), []
    sign = ai.map_text(lambda word: user.get())
    relay = relay_of(reply("x"), sign, on_finish=lambda _: seen.append(user.get()))
    user.set("ada")
    assert (read_message(await relayed(relay)).text, seen) == ("ada", ["ada"])


async def test_operators_start_afresh_for_each_response():
    count = ops.map_indexed(lambda event, n: DataEvent("n", n) if n == 1 else event)
    relay = Relay(ScriptedTransport(lambda request: reply("x")), count)
    first, second = await asyncio.gather(relayed(relay), relayed(relay))
    assert first == second == [START, data("n", 1), *text("x"), FINISH]


# What the upstream does


@pytest.mark.parametrize("end", [[], [DONE], [ConnectionResetError()], [b'data: {"delta":"secret']])
async def test_a_cut_becomes_an_error_chunk(end):
    finishes = []
    turn = [sse(start("m"), OPEN, delta("a secre")), *end]
    got = await relayed(relay_of(turn, ai.map_text(redact), on_finish=finishes.append))
    assert got == [start("m"), OPEN, delta("a "), CUT]
    (finish,) = finishes
    assert (finish.message.text, finish.is_error, finish.is_disconnect) == ("a ", True, True)


@pytest.mark.parametrize(
    "body", [b"<html>secret</html>", b'{"error": "secret"}', b'0:"secret"\n', b"data: secret\n\n"]
)
async def test_another_format_is_an_error_that_quotes_nothing(body, caplog):
    (chunk,) = await relayed(relay_of(body))
    assert chunk["errorText"] == "The upstream's response is not a valid UI message stream."
    assert "secret" in caplog.text


async def test_an_empty_body_and_a_limit_are_errors():
    assert await relayed(relay_of(b"")) == [CUT]
    small = relay_of(reply("x" * 200), limits=Limits(max_event_bytes=100))
    assert "too large" in (await relayed(small))[-1]["errorText"]


async def test_what_use_chat_would_reject_is_mended():
    sloppy = [
        {"type": "start", "messageId": None},
        {"type": "made-up", "text": "secret"},
        delta("Hi"),
        {"type": "text-end", "id": "t"},
        {"type": "text-end", "id": "t"},
        call(),
        streamed_input("{}")[1],
        {"type": "tool-output-error", "toolCallId": "c", "error_text": "No"},
        b'data: {"type":"finish","finishReason":"tool_calls"}',
    ]
    assert not check_stream(sse(*sloppy))
    body = await read(await relay_of(sloppy).send(REQUEST))
    assert check_stream(body).findings == ()
    assert read_message(body) == read_message(sse(*sloppy))


async def test_the_upstreams_error_chunk_passes_without_its_address():
    failure = {"type": "error", "errorText": "connect ECONNREFUSED 127.0.0.1:9"}
    got = await relayed(relay_of([START, failure, *text("late")]))
    assert got == [START, failure | {"errorText": "connect ECONNREFUSED the server"}]


@pytest.mark.parametrize(
    ("kind", "body", "shown"),
    [
        ("text/plain", b"Too long", b"Too long"),
        ("text/plain", b"see http://a.test/x or inner.test:80.", b"see the server or the server."),
        ("application/json", b'{"a":"http://inner.test/x","b":1}', b'{"a":"the server","b":1}'),
        ("application/json", rb'["http:\/\/inner.test"]', b'["the server"]'),
        (
            "text/html",
            b"<p>Apache at inner.test Port 80",
            b"The upstream responded with the status 429.",
        ),
    ],
)
async def test_a_refusal_keeps_its_status_and_names_no_address(kind, body, shown):
    headers = {"content-type": kind, "retry-after": "3", "set-cookie": "a=b", "server": "inner"}
    finishes = []
    async with RawServer.answering(response(body, 429, headers)) as server:
        upstream = HttpChatTransport(server.url)
        relay = Relay(upstream, forward_headers=["Retry-After"], on_finish=finishes.append)
        got = await relay.send(REQUEST)
    assert (got.status_code, await read(got), finishes) == (429, shown, [])
    assert got.headers.keys() == {"content-type", "retry-after"}


async def test_a_redirect_or_no_connection_is_a_502_that_names_no_address():
    away = response(b"Go to /inner", 302, {"location": "/inner/login"})
    followed = response(b"", 307, {"location": "/inner/chat"})
    async with RawServer.answering(away, followed, response(b"No", 403, {})) as server:
        relay = Relay(HttpChatTransport(server.url))
        answers = [await relay.send(REQUEST), await relay.send(REQUEST)]
    answers.append(await relay.send(REQUEST))
    assert [(each.status_code, await read(each), list(each.headers)) for each in answers] == [
        (502, b"The upstream responded with the status 302.", ["content-type"]),
        (403, b"No", ["content-type"]),
        (502, b"The upstream cannot be reached.", ["content-type"]),
    ]


async def test_only_named_headers_come_back():
    answer = response(headers=HEADERS | {"set-cookie": "a=b", "x-run-id": "7", "x-pod": "inner"})
    async with RawServer.answering(answer) as server:
        got = await Relay(HttpChatTransport(server.url), forward_headers=["x-run-id"]).send(REQUEST)
        assert check_stream(await read(got), headers=got.headers).findings == ()
    assert (got.headers["x-run-id"], got.headers.keys() & {"set-cookie", "x-pod"}) == ("7", set())


async def test_a_clients_fields_pass_but_replace_none_of_the_relays():
    posted = {"id": "chat", "messages": [USER], "model": "huge", "tone": "dry"}
    async with RawServer.answering() as server:
        relay = Relay(HttpChatTransport(server.url, body={"model": "small"}))
        await relayed(relay, ChatRequest.from_json(posted))
    sent = json.loads(server.requests[0].body)
    assert (sent["model"], sent["tone"]) == ("small", "dry")


# What the operators do


def fail(*_):
    raise KeyError("secret")


def unguarded(source):
    return rx.Observable(lambda observer, _: source.subscribe(fail))


@pytest.mark.parametrize(
    "operator",
    [fail, unguarded, ops.map(fail), ai.map_text(fail), ai.text_deltas(), lambda source: None],
)
async def test_an_operator_that_fails_gives_an_error_chunk(operator, caplog):
    wire, finishes = Wire(), []
    got = await Relay(wire, operator, on_finish=finishes.append).send(REQUEST)
    await settle()
    if wire.open:
        await wire.write(START, OPEN, delta("a secret "))
    assert wire.open == []
    body = await read(got)
    assert (chunks(body)[-1], b"secret" in body) == (FAILED, False)
    assert "an operator raised" in str(finishes[0].error)
    assert "An operator of a relay failed" in caplog.text


async def test_an_operator_can_say_why_it_refuses():
    got = await relayed(relay_of(reply("x"), lambda _: rx.throw(AiStreamError("Not allowed"))))
    assert got == [{"type": "error", "errorText": "Not allowed"}]


async def test_an_operator_that_ends_early_closes_the_upstream_and_the_reply():
    wire = Wire()
    got = await Relay(wire, ops.take(3)).send(REQUEST)
    await wire.write(START, OPEN, delta("a"), delta("b"))
    assert wire.open == []
    assert chunks(await read(got)) == [START, *text("a"), FINISH]


async def test_an_operator_can_catch_a_cut():
    relay = relay_of([sse(START, OPEN, delta("a"))], ops.catch(rx.empty()))
    assert await relayed(relay) == [START, *text("a"), FINISH]


async def test_a_filter_does_not_turn_a_failure_into_a_success():
    turn = [*text("a"), {"type": "error", "errorText": "No"}]
    got = await relayed(relay_of(turn, ops.filter(lambda event: "text" in event.type)))
    assert got == [*text("a"), {"type": "error", "errorText": "The upstream failed."}]


def awaited(event):
    return rx.defer(lambda _: rx.from_future(asyncio.ensure_future(asyncio.sleep(0, event))))


@pytest.mark.parametrize(
    "operator",
    [
        ops.delay(0.001),
        ops.concat_map(awaited),
        ops.flat_map(rx.of),
        lambda source: rx.concat(awaited(None).pipe(ops.ignore_elements()), source),
        lambda source: rx.merge(source.pipe(ops.take(2)), source.pipe(ops.skip(2))),
    ],
)
async def test_operators_may_emit_later_or_on_a_thread_and_subscribe_late_or_twice(operator):
    turn, finishes = [start("m"), *text(*"abcdefgh"), FINISH], []
    assert await relayed(relay_of(turn, operator, on_finish=finishes.append)) == turn
    assert finishes[0].message.text == "abcdefgh"


# What the client does


async def test_a_client_that_stops_closes_the_upstream_and_is_saved():
    wire, finishes = Wire(), []
    wire.has_stream = False

    async def save(finish):
        await asyncio.sleep(0)
        finishes.append(finish)

    async with ChatController(Relay(wire, ai.map_text(redact), on_finish=save)) as chat:
        turn = asyncio.ensure_future(chat.send_text("Hi"))
        await wire.write(START, OPEN, delta("a secret and mo"))
        await until(chat.snapshots, lambda snapshot: snapshot.reply and snapshot.reply.text)
        chat.stop()
        stopped = await turn
    assert (wire.open, texts(stopped)) == ([], ["Hi", "a *** and "])
    assert [(f.messages, f.is_abort, f.is_error) for f in finishes] == [
        (stopped.messages, True, False)
    ]


async def test_what_the_client_never_took_is_reported_after_what_it_has():
    wire, finishes = Wire(), []
    body = (await Relay(wire, on_finish=finishes.append).send(REQUEST)).body
    await wire.write(START, OPEN, delta("taken"))
    await anext(body)
    await wire.write(delta(" left"), FINISH, end=True)
    await body.aclose()
    await settle()
    reports = [(finish.message.text, finish.is_abort) for finish in finishes]
    assert (reports, wire.resumes) == ([("taken", True), ("taken left", False)], [])


async def test_the_body_ends_after_on_finish_and_with_an_error_if_that_raises(caplog):
    may_end = asyncio.Event()

    async def save(finish):
        await may_end.wait()
        raise OSError("full")

    reading = asyncio.ensure_future(relayed(relay_of(reply("x"), on_finish=save)))
    await settle()
    await settle()
    assert not reading.done()
    may_end.set()
    assert ((await reading)[-2:], "on_finish raised" in caplog.text) == ([FINISH, UNSAVED], True)


async def test_a_failed_save_fails_the_turn_and_hides_no_earlier_error():
    snapshot = await ChatController(relay_of(reply("x"), on_finish=fail)).send_text("Hi")
    assert (snapshot.reply.text, str(snapshot.error)) == ("x", UNSAVED["errorText"])
    assert await relayed(relay_of([sse(start("m"))], on_finish=fail)) == [start("m"), CUT]


@pytest.mark.parametrize("how", ["dropped", "closed", "cancelled"])
async def test_the_upstreams_connection_closes_however_a_body_is_let_go(how):
    async def handle(request, writer):
        if request.method == "GET":
            return writer.write(response(b"", 404))
        writer.write(head() + chunked(b": hello\n\n", end=False))
        return True

    finished = asyncio.Event()
    async with RawServer(handle) as server:
        relay = Relay(HttpChatTransport(server.url), on_finish=lambda _: finished.set())
        got = await relay.send(REQUEST)
        if how == "dropped":
            del got
            gc.collect()
        elif how == "closed":
            await got.body.aclose()
        else:
            reading = asyncio.ensure_future(read(got))
            await settle()
            reading.cancel()
        await finished.wait()
        await relay.aclose()


def test_a_body_that_is_kept_and_never_read_is_given_up():
    async def main():
        wire, finished = Wire(), asyncio.Event()
        wire.has_stream = False
        got = await Relay(wire, on_finish=lambda _: finished.set()).send(REQUEST)
        await finished.wait()
        with pytest.raises(ChatConnectionError, match="unread"):
            await read(got)
        await settle()
        return wire.open

    assert run_in_virtual_time(main()) == ([], 60)


def test_silence_brings_a_comment_every_15_seconds():
    async def slow():
        await asyncio.sleep(10)
        yield START
        await asyncio.sleep(80)
        yield FINISH

    async def main():
        clock, got = asyncio.get_running_loop().time, await relay_of(slow()).send(REQUEST)
        return [clock() async for data in got.body if data.startswith(b":")]

    assert run_in_virtual_time(main()) == ([25, 40, 55, 70, 85], 90)


async def test_a_slow_client_holds_the_upstream_back():
    sent = []

    async def flood():
        yield sse(START, OPEN)
        for n in range(2000):
            sent.append(n)
            yield sse(delta("x" * 1000))
        yield sse(FINISH)

    got = await Relay(ScriptedTransport([ChatResponse(200, HEADERS, flood())])).send(REQUEST)
    await settle()
    assert 0 < len(sent) < 70
    assert read_message(await read(got)).text == "x" * 2_000_000


# Resumes


async def leave_midway(relay, wire, *first):
    body = (await relay.send(REQUEST)).body
    await wire.write(*first)
    opening = await anext(body)
    return body, chunks(opening + DONE)


async def test_a_bare_resume_is_redacted_and_saved_with_its_history():
    wire, finishes = Wire(), []
    relay = Relay(wire, ai.map_text(redact), on_finish=finishes.append)
    body, (named, *_) = await leave_midway(relay, wire, START, STEP, OPEN, delta("a se"))
    wire.has_stream = False
    await body.aclose()
    await settle()
    wire.has_stream = True
    resumed = await relay.reconnect(ChatRequest("chat", events_received=4))
    await wire.write(*reply("a se", "cret"), end=True)
    assert chunks(await read(resumed)) == [named, STEP, *text("a ", "***"), FINISH]
    assert [texts(finish) for finish in finishes] == [["Hi", "a "], ["Hi", "a ***"]]
    assert {finish.message.id for finish in finishes} == {named["messageId"]}
    assert wire.resumes[-1].events_received == 0


async def test_a_resume_in_the_middle_of_a_word_does_not_leak_its_end():
    upstream = ScriptedTransport([], resumes=[[*text("cret is ", "secret")[1:], FINISH]])
    got = await Relay(upstream, ai.map_text(redact)).reconnect(REQUEST)
    assert chunks(await read(got)) == [*text("is ", "***")[1:], FINISH]


async def test_a_resume_with_no_known_history_saves_nothing(caplog):
    finishes, upstream = [], ScriptedTransport([], resumes=lambda request: reply("Yes"))
    relay = Relay(upstream, on_finish=finishes.append)
    assert chunks(await read(await relay.reconnect(ChatRequest("chat")))) == reply("Yes")
    assert (finishes, "stored messages" in caplog.text) == ([], True)
    await read(await relay.reconnect(REQUEST))
    assert texts(finishes[0]) == ["Hi", "Yes"]


async def test_a_client_that_is_found_gone_late_does_not_undo_its_resume():
    wire, finishes = Wire(), []
    relay = Relay(wire, on_finish=finishes.append)
    body, _ = await leave_midway(relay, wire, START, STEP, OPEN, delta("a"))
    wire.reconnect = ScriptedTransport([], resumes=[reply("a", "b")]).reconnect
    await read(await relay.reconnect(ChatRequest("chat")))
    await body.aclose()
    assert [texts(finish) for finish in finishes] == [["Hi", "ab"]]


async def test_a_resume_gets_the_upstreams_headers_that_the_client_never_saw():
    cut = response(sse(START), headers=HEADERS | {"x-run-id": "7"})
    async with RawServer.answering(cut, response(), head(204, {}, is_chunked=False)) as server:

        def resume_url(request):
            return f"{server.origin}/runs/{request.response_headers.get('x-run-id')}"

        relay = Relay(HttpChatTransport(server.url, resume_url=resume_url))
        assert await relayed(relay) == [START, CUT]
        assert chunks(await read(await relay.reconnect(ChatRequest("chat")))) == reply("Fine")
        assert await relay.reconnect(ChatRequest("other")) is None
    assert [request.target for request in server.requests[1:]] == ["/runs/7", "/runs/None"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Relay("http://127.0.0.1/chat"),
        lambda: Relay(Wire(), [ops.take(1)]),
        lambda: Relay(Wire(), forward_headers="x-run-id"),
    ],
)
def test_misuse_is_told_at_once(make):
    with pytest.raises(TypeError, match="must be"):
        make()


async def test_a_last_message_alone_is_stored_only_with_its_history(caplog):
    finishes, upstream = [], ScriptedTransport([reply("a"), ASKING, ANSWERED])
    relay = Relay(upstream, on_finish=finishes.append)
    posted = {"id": "chat", "message": USER}
    got = await relayed(relay, ChatRequest.from_json(posted, extra_headers={"Cookie": "a=b"}))
    assert (got[-1], finishes, "with_history" in caplog.text) == (UNSAVED, [], True)
    assert upstream.requests[0].to_json() == posted | {"trigger": "submit-message"}
    assert upstream.requests[0].extra_headers == {"cookie": "a=b"}

    earlier = [USER | {"id": "before"}, read_message(reply("b")).to_json() | {"id": "answer"}]
    await relayed(relay, ChatRequest.from_json(posted).with_history(earlier))
    posted["message"] = finishes[0].message.to_json()
    await relayed(relay, ChatRequest.from_json(posted).with_history(finishes[0].messages))
    assert [message.text for message in finishes[1].messages] == ["Hi", "b", "Hi", "Done"]
    assert len(upstream.requests[2].to_json()["messages"]) == 4
    whole = ChatRequest.from_json({"messages": [USER]})
    assert whole.with_history(earlier) is whole
