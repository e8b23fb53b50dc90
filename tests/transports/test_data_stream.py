"""Routes of AI SDK 4, held to that version's own client and server."""

import asyncio
import json
import random

import pytest

from rxaisdk import (
    AiStreamError,
    ChatController,
    ChatLimitError,
    ChatProtocolError,
    ChatRequest,
    ChatResponse,
    FileUIPart,
    Limits,
    Reconnect,
    load_messages,
    read_message,
)
from rxaisdk.recording import Recording, RecordingTransport
from rxaisdk.relay import Relay, serve
from rxaisdk.transports import DataStreamChatTransport, HttpChatTransport

from ..support.cli import run
from ..support.har import INPUTS, entry, final, har
from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import USER, collect

PLAIN = {"content-type": "text/plain; charset=utf-8"}
WRITERS = ["ai4", "assistant-stream", "llamaindex"]
WORDS = ["Hi ", "", "blå\n", '"😀"', "\\", "\u2028", "data: [DONE]\n\n", '0:"x"']
STEP_END = {"finishReason": "stop"}


def lines(*pairs):
    return "".join(
        f"{code}:{json.dumps(item, ensure_ascii=False)}\n" for code, item in pairs
    ).encode()


def answer(*reads, end=True):
    return (
        head(200, PLAIN)
        + b"".join(chunked(each, end=False) for each in reads)
        + chunked(b"", end=end)
    )


async def ask(*answers, chat=None, **options):
    """The snapshot after one question, the events, and the requests."""
    async with RawServer.answering(*answers) as server:
        transport = DataStreamChatTransport(server.url, **options)
        chat = ChatController(
            transport, id="c", id_generator=lambda: "local", messages=[USER], **chat or {}
        )
        events = collect(chat.events)
        return await chat.continue_turn(), events, server.requests


def essence(message):
    """What both versions say of a message. Today, redacted reasoning is a part of its own."""
    parts, reasoning = [], []
    for part in message.to_json()["parts"]:
        if part["type"] == "reasoning":
            signed = part.get("providerMetadata", {}).get("anthropic", {})
            own = {
                "text": part["text"],
                "signature": signed.get("signature"),
                "data": signed.get("redactedData"),
            }
            details = part.get("details", [own])
            reasoning += [(d.get("text", ""), d.get("signature"), d.get("data")) for d in details]
        else:
            parts.append({k: v for k, v in part.items() if k != "step" and v != "done"})
    return message.id, parts, reasoning


def assert_agrees(snapshot, events, theirs):
    reply = snapshot.raise_for_error().reply
    assert essence(reply) == essence(load_messages([theirs["message"]])[0])
    assert [e.data for e in events if e.type == "data-item" and e.transient] == theirs["data"]
    usage, metadata = theirs["finish"]["usage"], reply.metadata or {}
    assert metadata.get("annotations") == theirs["message"].get("annotations")
    assert metadata.get("usage") == (None if usage["totalTokens"] is None else usage)
    assert (snapshot.finish_reason or "unknown") == theirs["finish"]["finishReason"]


def captured(writer):
    expected = json.loads((INPUTS / f"v4-{writer}.expected.json").read_bytes())
    return (INPUTS / f"v4-{writer}.txt").read_bytes(), expected


@pytest.mark.parametrize("writer", WRITERS)
async def test_the_streams_of_real_writers_give_what_their_client_reads(writer):
    body, expected = captured(writer)
    snapshot, events, _ = await ask(answer(body))
    assert_agrees(snapshot, events, expected)


def random_call(pick, id):
    call, args = {"toolCallId": id}, {"q": pick.choice(WORDS), "n": [1.5, None]}
    text, is_streamed, has_result = json.dumps(args), pick.random() < 0.6, pick.random() < 0.7
    if is_streamed:
        cut = pick.randrange(len(text))
        yield "b", call | {"toolName": "find"}
        yield from (("c", call | {"argsTextDelta": piece}) for piece in (text[:cut], text[cut:]))
    if not (is_streamed and has_result and pick.random() < 0.4):
        yield "9", call | {"toolName": "find", "args": args}
    if has_result:
        yield "a", call | {"result": pick.choice([None, 0, "ok", args])}


def random_stream(pick):
    usage = {"promptTokens": pick.randrange(9), "completionTokens": 2}
    others = [
        ("2", [{"n": 1}, "two"]),
        ("8", [{"n": 1}, None]),
        ("8", []),
        ("h", {"sourceType": "url", "id": "s", "url": "https://a.test", "title": "A"}),
        ("i", {"data": "hidden"}),
        ("j", {"signature": "signed"}),
        ("k", {"data": "aGk=", "mimeType": "image/png"}),
    ]
    found = pick.sample(others[:3], pick.randrange(3))
    for step in range(pick.randint(1, 4)):
        found += [("f", {"messageId": f"m{step}"})] * (pick.random() < 0.8)
        loose = [(pick.choice("00g"), pick.choice(WORDS)) for _ in range(pick.randint(1, 6))]
        sources = [loose, pick.choices(others, k=pick.randrange(5))]
        sources += [list(random_call(pick, f"c{step}-{n}")) for n in range(pick.randrange(3))]
        while sources := [each for each in sources if each]:
            found.append(pick.choice(sources).pop(0))
        found += [("e", STEP_END | {"isContinued": pick.random() < 0.3})] * (pick.random() < 0.8)
    finish = {"finishReason": pick.choice(["stop", "length", "tool-calls"]), "usage": usage}
    found += [("d", finish)] * (pick.random() < 0.7) + pick.sample(others[:3], pick.randrange(2))
    return lines(*found)


async def test_random_streams_give_what_ai_4_reads(node):
    pick = random.Random(4)
    bodies = [random_stream(pick) for _ in range(400)]
    for body, theirs in zip(
        bodies, node.run("v4-oracle.mjs", [b.decode() for b in bodies]), strict=True
    ):
        cut = pick.randrange(len(body))
        snapshot, events, _ = await ask(answer(body[:cut], body[cut:]))
        assert_agrees(snapshot, events, theirs)


FAULTS = [
    (b'z:"x"\n', "line 2 is not of the AI SDK v4"),
    (b'0:"a","type":"finish"\n', "line 2 is not JSON"),
    (b"0:1\n", "line 2 must have a string"),
    (b"2:{}\n", "line 2 must have an array"),
    (b'9:{"toolCallId":"c","toolName":"t"}\n', "must have `args`"),
    (b'f:{"messageId":1}\n', "a string `messageId`"),
    (b'a:{"toolCallId":"c","result":1}\n', "not known"),
    (b'0:"cu', "ended in the middle of line 2"),
    (b"0", "ended in the middle of line 2"),
    (b'3:"Overloaded"\n0:"more"\n', "Overloaded"),
]


@pytest.mark.parametrize(("line", "problem"), FAULTS)
async def test_a_fault_is_named_and_what_came_before_it_is_kept(line, problem):
    snapshot, *_ = await ask(answer(b'0:"Kept"\n' + line))
    assert isinstance(snapshot.error, AiStreamError if line[0] == ord("3") else ChatProtocolError)
    assert (problem in str(snapshot.error), snapshot.reply.text) == (True, "Kept")


def test_ai_4_refuses_those_faults_too(node):
    results = node.run("v4-oracle.mjs", [f'0:"Kept"\n{line.decode()}' for line, _ in FAULTS])
    assert ["error" in each for each in results] == [True] * len(FAULTS)


async def test_each_transport_names_the_other():
    snapshot, *_ = await ask(response())
    assert "use HttpChatTransport" in str(snapshot.error)
    async with RawServer.answering(answer(b'0:"Hi"\n')) as server:
        snapshot = await ChatController(HttpChatTransport(server.url)).send_text("Hi")
    assert "use DataStreamChatTransport" in str(snapshot.error)


async def test_a_cut_is_an_error_unless_the_message_had_finished():
    cut, *_ = await ask(answer(b'0:"Hi"\n0:" the', end=False))
    assert ("was lost" in str(cut.error), cut.reply.text) == (True, "Hi")
    done, *_ = await ask(answer(lines(("0", "Hi"), ("d", STEP_END)), end=False))
    assert done.raise_for_error().finish_reason == "stop"


async def test_half_an_emoji_in_each_line_is_joined():
    snapshot, *_ = await ask(answer(rb'0:"a"' b"\n" rb'0:"\ud83d"' b"\n" rb'0:"\ude00"'))
    assert snapshot.raise_for_error().reply.text == "a😀"


@pytest.mark.parametrize("headers", [{}, {"x-key": "SECRET"}])
async def test_a_line_past_the_limit_is_refused(headers):
    limits = {"limits": Limits(max_event_bytes=1000)}
    snapshot, *_ = await ask(answer(b'0:"' + b"a" * 5000, end=False), chat=limits, headers=headers)
    assert isinstance(snapshot.error, ChatLimitError)


async def test_a_resume_asks_as_ai_4_does_and_no_text_shows_twice():
    body = lines(("f", {"messageId": "m"}), ("0", "One "), ("0", "two."), ("d", STEP_END))
    options = {"reconnect": Reconnect(delay=0)}
    cut = answer(body[: body.index(b'0:"two')], end=False)
    snapshot, _, requests = await ask(cut, answer(), answer(body), chat=options)
    assert snapshot.raise_for_error().reply.text == "One two."
    assert [each.target for each in requests] == ["/chat", "/chat?chatId=c", "/chat?chatId=c"]


@pytest.mark.parametrize("last", [b'3:"Bad SECRET\\/1"\n', b"Bad SECRET/1", b'0:"Bad SECRET/1\n'])
async def test_a_credential_is_masked_in_errors_and_not_in_the_models_text(last, tmp_path):
    body = b'0:"SECRET/1"\n' + last
    for cut in range(5, len(body), 7):

        async def handle(request, writer, cut=cut):
            writer.write(answer(body[:cut], end=False))
            await asyncio.sleep(0.001)
            writer.write(chunked(body[cut:]))

        async with RawServer(handle) as server:
            route = DataStreamChatTransport(server.url, headers={"x-key": "SECRET/1"})
            recorder = RecordingTransport(route, tmp_path / "r", overwrite=True)
            snapshot = await ChatController(recorder).send_text("Hi")
        assert ("Bad ***" in str(snapshot.error), snapshot.reply.text) == (True, "SECRET/1")
        assert recorder.path.read_text().count("SECRET") == 1


async def test_a_reply_of_several_steps_is_whole_after_a_cut_at_any_line():
    body, expected = captured("ai4")
    each_line = body.splitlines(keepends=True)
    for count in range(len(each_line)):
        cut = answer(*each_line[:count], end=False)
        snapshot, events, _ = await ask(cut, answer(body), chat={"reconnect": Reconnect(delay=0)})
        assert_agrees(snapshot, events, expected)
        assert len(snapshot.messages) == 2


async def test_many_annotations_all_arrive_at_a_linear_cost():
    notes = [{"n": n, "text": "x" * 100} for n in range(3000)]
    body = lines(*(("8", [note]) for note in notes))

    class Paced(DataStreamChatTransport):
        async def send(self, request):
            async def respond(request):
                return ChatResponse(200, PLAIN, reads())

            return await self.handle(request, respond)

    async def reads():
        for line in body.splitlines(keepends=True):
            yield line

    relayed = await Paced("http://127.0.0.1/").send(ChatRequest("c"))
    translated = b"".join([data async for data in relayed.body])
    assert read_message(translated).metadata == {"annotations": notes}
    assert len(translated) < 2**16 + 3 * len(body)


@pytest.mark.parametrize("writer", WRITERS)
async def test_a_message_that_ai_4_stored_is_posted_as_it_was(writer):
    stored = captured(writer)[1]["message"]
    async with RawServer.answering(answer(b'0:"Hi"\n')) as server:
        chat = ChatController(DataStreamChatTransport(server.url), messages=load_messages([stored]))
        await chat.send_text("More")
    posted = json.loads(server.requests[0].body)
    assert (set(posted), posted["messages"][0]) == ({"id", "messages"}, stored)


@pytest.mark.parametrize(
    "body",
    [lambda r: {"message": r.messages[-1]}, lambda r: {"message": r.to_json()["messages"][-1]}],
)
async def test_messages_in_a_body_of_ones_own_are_translated_too(body):
    *_, requests = await ask(answer(b'0:"Hi"\n'), body=body)
    assert json.loads(requests[0].body) == {"message": USER | {"content": "Hi"}}


async def test_calls_from_a_server_that_marks_no_steps_go_back_in_steps_of_their_own():
    calls = [answer(lines(("9", {"toolCallId": id, "toolName": "t", "args": {}}))) for id in "ab"]
    tools = {"tools": {"t": lambda input: 1}}
    snapshot, _, requests = await ask(*calls, answer(b'0:"Done"\n'), chat=tools)
    posted = json.loads(requests[-1].body)["messages"][-1]
    assert ([call["step"] for call in posted["toolInvocations"]], snapshot.reply.text) == (
        [0, 1],
        "Done",
    )


@pytest.fixture(scope="module")
def route(node):
    with node.serve("v4-route.mjs") as url:
        yield url


def broken(input):
    raise ValueError("no signal")


@pytest.mark.parametrize("locate", [lambda input: {"got": input}, broken])
async def test_a_client_tools_result_reaches_the_model_of_a_real_route(route, locate):
    chat = ChatController(DataStreamChatTransport(route), tools={"locate": locate})
    reply = (await chat.send_text("locate")).raise_for_error().reply
    _, asked, answered = json.loads(reply.text)
    assert asked["content"] == [
        {"type": "reasoning", "text": "Think.", "signature": "signed"},
        {"type": "redacted-reasoning", "data": "hidden"},
        {"type": "tool-call", "toolCallId": "call-1", "toolName": "locate", "args": {"n": 1}},
    ]
    (call,) = reply.tool_calls()
    assert answered["content"][0]["result"] == (call.output or {"error": call.error_text})
    assert reply.metadata["annotations"] == [{"posted": 1}, {"posted": 2}]
    assert len(chat.snapshot.messages) == 2


async def test_a_real_route_gets_the_history_and_the_attachments(route):
    chat = ChatController(DataStreamChatTransport(route))
    await chat.send_text("weather")
    note = FileUIPart.from_bytes(b"A note", "text/plain")
    prompt = json.loads((await chat.send_text("And?", files=[note])).raise_for_error().reply.text)
    assert [each["role"] for each in prompt] == ["user", "assistant", "tool", "assistant", "user"]
    assert [part["text"] for part in prompt[-1]["content"]] == ["And?", "A note"]


async def test_a_relay_upgrades_a_real_route_for_todays_use_chat(route, node):
    saved = []
    async with serve(Relay(DataStreamChatTransport(route), on_finish=saved.append)) as url:
        given = {"api": url, "id": "c", "messages": [], "steps": ["weather", "And?"]}
        *_, last = await asyncio.to_thread(node.run, "client.mjs", given)
    messages = load_messages(last["messages"])
    assert (last["error"], [each.role for each in messages]) == (None, ["user", "assistant"] * 2)
    assert messages[1].tool_calls()[0].output == "rain"
    assert [each.id for each in saved[-1].messages] == [each.id for each in messages]
    assert json.loads(messages[3].text)[2]["content"][0]["result"] == "rain"


def captures(body):
    posted = {"id": "c", "messages": [{"role": "user", "content": "Hi"}]}
    saving = entry(posted, "{}", headers={"content-type": "application/json"}, url="/save")
    return {
        "raw": body,
        "edited": b"\xef\xbb\xbf\r\n" + body.rstrip().replace(b"\n", b" \r\n"),
        "curl -i": head(200, PLAIN) + body,
        "har": har(entry(posted, body.decode(), headers=PLAIN), saving),
    }


@pytest.mark.parametrize("form", captures(b""))
async def test_a_capture_opens_as_the_transport_would_read_it(form):
    body, expected = captured("ai4")
    content = captures(body)[form]
    recording = Recording.from_bytes(content)
    assert_agrees(final(recording), collect(recording.events()), expected)
    status, out, _ = await run("replay", "-", stdin=content)
    assert (status, "It leaves at 08:15." in out) == (0, True)


def test_a_capture_opens_in_the_explorer():
    from rxaisdk.notebook import explore

    assert explore(INPUTS / "v4-llamaindex.txt").snapshot.reply.text == "The lease ends in May."


def test_a_capture_that_is_cut_keeps_its_text_and_names_the_cause():
    *_, last, error = collect(Recording.from_bytes(b'0:"One "\n0:"tw').snapshots())
    assert (last.reply.text, "middle of line 2" in str(error)) == ("One ", True)


async def test_check_says_that_todays_use_chat_rejects_a_capture():
    status, out, _ = await run("check", INPUTS / "v4-ai4.txt")
    assert (status, "v4 data stream" in out, "rejects" in out) == (1, True, True)
