"""Transcripts as apps store them."""

import json
import uuid

import pytest

from rxaisdk import ChatController, ChatValueError, FileUIPart, ToolState, UIMessage, read_message
from rxaisdk.protocol.wire.stored import dump_messages, load_messages
from rxaisdk.transports import HttpChatTransport

from ..support.streams import DATA, EVERY_CHUNK, USER, reply, scripted, texts

INPUTS = DATA / "inputs"
CHAT = (UIMessage.from_json(USER), read_message(EVERY_CHUNK))
WIRE = [message.to_json() for message in CHAT]


@pytest.mark.parametrize("name", ["no-id", "content-only", "parts-string", "v4-reasoning"])
def test_what_apps_have_stored_loads(name):
    (message,) = load_messages((INPUTS / f"transcript-{name}.json").read_bytes())
    assert (message.text, bool(message.id)) == ("Hi", True)
    assert load_messages(dump_messages([message])) == (message,)


async def test_regenerating_a_chat_with_empty_ids_keeps_its_history():
    messages = load_messages((INPUTS / "transcript-empty-ids.json").read_bytes())
    chat, _ = scripted(reply("new"), messages=messages)
    assert texts(await chat.regenerate(messages[-1].id)) == ["q", "old", "q", "new"]


FORMS = {
    "text": dump_messages(CHAT),
    "bytes with a BOM": json.dumps(WIRE, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    "parsed": WIRE,
    "messages": CHAT,
    "a cursor": iter(WIRE),
    "a request's body": json.dumps({"id": "c", "messages": WIRE}),
    "a row with a text column": {"messages": json.dumps(WIRE)},
    "encoded twice": json.dumps(json.dumps(WIRE)),
    "rows of text": [json.dumps(message).encode() for message in WIRE],
    "a message to a line": "".join(json.dumps(message) + "\n" for message in WIRE),
    "parts as text": [message | {"parts": json.dumps(message["parts"])} for message in WIRE],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_transcript(form):
    assert load_messages(FORMS[form]) == CHAT


def test_dumping_gives_the_wire_form():
    assert json.loads(dump_messages(CHAT)) == WIRE
    assert (dump_messages([]), load_messages("[]")) == ("[]", ())
    assert load_messages(USER) == load_messages(json.dumps(USER)) == CHAT[:1]


def test_half_an_emoji_can_be_stored_as_utf_8():
    (message,) = load_messages([USER | {"metadata": "\ud83d"}])
    assert load_messages(dump_messages([message]).encode()) == (message,)


def test_each_message_ends_up_with_an_id_of_its_own():
    key = uuid.uuid4()
    given = ["a", 0, 7, key, "a", "7", "", None]
    ids = [message.id for message in load_messages([USER | {"id": id} for id in given])]
    assert ids[:4] == ["a", "0", "7", str(key)]
    assert len(set(filter(None, ids))) == len(given)
    assert len({message.id for message in load_messages(CHAT * 2)}) == 4


CALL = {"state": "result", "step": 0, "toolCallId": "c", "toolName": "f", "args": {"a": 1}}
CALL |= {"result": None}
SIGNED = [{"type": "text", "text": "hm", "signature": "s"}]
SOURCE = {"sourceType": "url", "id": "s", "url": "https://example.com", "title": "Example"}
V4 = {
    "id": "a",
    "role": "assistant",
    "createdAt": "2025-01-01T00:00:00.000Z",
    "content": "Hi",
    "annotations": [{"model": "small"}],
    "parts": [
        {"type": "step-start"},
        {"type": "reasoning", "reasoning": "hm", "details": SIGNED},
        {"type": "tool-invocation", "toolInvocation": CALL},
        {"type": "source", "source": SOURCE},
        {"type": "file", "mimeType": "image/png", "data": "AAAA"},
        {"type": "text", "text": "Hi"},
    ],
}
TOOL = {"type": "tool-f", "toolCallId": "c", "state": "output-available", "step": 0}
TOOL |= {"input": {"a": 1}, "output": None}


def test_parts_of_ai_sdk_4_become_todays_and_nothing_is_dropped():
    given = json.loads(json.dumps(V4))
    (message,) = load_messages(given)
    assert given == V4
    assert message.to_json() == V4 | {
        "parts": [
            {"type": "step-start"},
            {"type": "reasoning", "text": "hm", "details": SIGNED},
            TOOL,
            {"type": "source-url", "sourceId": "s", "url": SOURCE["url"], "title": "Example"},
            {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AAAA"},
            {"type": "text", "text": "Hi"},
        ]
    }


def test_a_message_from_before_parts_keeps_all_that_it_had():
    waiting = {"state": "call", "toolCallId": "d", "toolName": "f", "args": {}}
    question, answer = load_messages(
        [
            {
                "role": "user",
                "content": "Look",
                "experimental_attachments": [{"name": "a.png", "url": "https://example.com/1"}],
            },
            {
                "role": "assistant",
                "content": "Hi",
                "parts": None,
                "reasoning": "hm",
                "toolInvocations": [CALL, waiting],
            },
        ]
    )
    assert question.parts[0] == FileUIPart("https://example.com/1", "image/png", "a.png")
    assert [part.type for part in answer.parts] == ["reasoning", "tool-f", "tool-f", "text"]
    assert (answer.parts[1].to_json(), answer.parts[2].state) == (TOOL, ToolState.INPUT_AVAILABLE)
    assert (question.text, answer.text) == ("Look", "Hi")


async def test_a_real_route_goes_on_with_a_chat_of_ai_sdk_4(node):
    call = CALL | {"toolName": "weather", "args": {"city": "Oslo"}, "result": "Sunny"}
    parts = [
        *V4["parts"][:2],
        {"type": "tool-invocation", "toolInvocation": call},
        *V4["parts"][3:],
    ]
    messages = load_messages([{"id": 1, "role": "user", "content": "Hi"}, V4 | {"parts": parts}])
    with node.serve("route.mjs", "ai") as url:
        async with ChatController(HttpChatTransport(url), messages=messages) as chat:
            snapshot = await chat.send_text("And now?")
    assert texts(snapshot.raise_for_error())[-1] == 'Saw ["Sunny"]'


def test_a_tool_that_is_called_invocation_stays_as_it_is():
    message = USER | {"parts": [TOOL | {"type": "tool-invocation"}]}
    assert load_messages(message)[0].to_json() == message


@pytest.mark.parametrize(
    ("stored", "named"),
    [
        ("", "empty"),
        (None, "got None"),
        ("[{", "not JSON.*line 1"),
        ("[" * 100_000, "nested too deeply"),
        ("[]".encode("utf-16"), "not UTF-8"),
        ("[]\n[]", "2 transcripts"),
        ({"history": []}, "keys.*history"),
        ([USER, 3], "message 2: expected an object"),
        ([USER, {"id": "b", "parts": []}], r"message 2 \(id 'b'\).*`role`: missing"),
        ([{"role": "user"}], "message 1.*`parts`: missing"),
        ([USER | {"parts": "Hi"}], "message 1.*`parts` is text, but not JSON"),
        ([USER | {"parts": [{"type": "text"}]}], r"message 1.*`parts\[0\].text`: missing"),
        ([USER | {"parts": [{"type": "tool-invocation", "toolInvocation": {}}]}], "`toolName`"),
        ([{"role": "tool", "content": "3"}], "message 1: this is a model's message"),
    ],
    ids=range(14),
)
def test_an_error_names_the_message_and_the_cause(stored, named):
    with pytest.raises(ChatValueError, match=named):
        load_messages(stored)
