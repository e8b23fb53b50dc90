"""`normalize`"""

import json

import pytest

from rxaisdk import ChatController, UIMessage, read_message
from rxaisdk.testing import ScriptedTransport, normalize

from ..support.streams import (
    ASKING,
    EVERY_CHUNK,
    FINISH,
    STEP,
    USER,
    ask,
    call,
    data,
    output,
    start,
    text,
)


def run(salt, city="Oslo"):
    first, second = f"{salt}-first-call", f"{salt}-other-call"
    provider = {"openai": {"itemId": salt, "model": "small"}}
    return read_message(
        [
            start(salt) | {"messageMetadata": {"createdAt": 1, "usage": {"tokens": 2}}},
            STEP,
            *text("Hmm", id=salt, kind="reasoning"),
            call(first, "find", {"city": city, "id": "1"}, providerMetadata=provider),
            call(second, "book"),
            output(first, {"usage": "daily", "rows": [{"createdAt": 3}]}),
            ask(second, signature=salt),
            data("progress", {"of": [second]}, id=salt),
            {"type": "source-url", "sourceId": "1", "url": "https://example.com/"},
            FINISH,
        ]
    )


def test_two_runs_are_equal_unless_their_content_differs():
    assert normalize(run("a")) == normalize(run("b")) != normalize(run("a", "Bergen"))


def test_ids_are_numbered_and_still_point_to_the_same_things():
    golden = normalize(run("a"))
    *_, find, book, progress, source = golden["parts"]
    assert (golden["id"], source["sourceId"]) == ("message-1", "source-1")
    assert (find["toolCallId"], book["toolCallId"]) == ("call-1", "call-2")
    assert book["approval"] == {"id": "approval-1", "signature": "signature-1"}
    assert (progress["data"], find["input"]["id"]) == ({"of": ["call-2"]}, "1")
    assert find["callProviderMetadata"] == {"openai": {"itemId": "provider-1", "model": "small"}}


def test_ignore_takes_keys_paths_and_types_of_parts():
    ignore = ["createdAt", "metadata.usage", "reasoning", "step-start", "data-progress"]
    golden = normalize(run("a"), ignore=ignore)
    assert [part["type"] for part in golden["parts"]] == ["tool-find", "tool-book", "source-url"]
    assert golden["metadata"] == {}
    assert golden["parts"][0]["output"] == {"usage": "daily", "rows": [{}]}
    assert "metadata" not in normalize(run("a"), ignore="metadata")


def test_it_gives_plain_json_that_is_a_message_and_changes_nothing():
    message = read_message(EVERY_CHUNK)
    golden = normalize(message)
    assert repr(json.loads(json.dumps(golden))) == repr(golden)
    assert normalize(UIMessage.from_json(golden)) == golden
    assert (len(golden["parts"]), message) == (len(message.parts), read_message(EVERY_CHUNK))


async def test_a_transcript_gives_a_list():
    chats = [ChatController(ScriptedTransport([ASKING])) for _ in range(2)]
    first, second = [normalize((await chat.send_text("Hi")).messages) for chat in chats]
    assert first == second
    assert [message["id"] for message in first] == ["message-1", "message-2"]


def test_a_missing_reply_is_named():
    with pytest.raises(TypeError, match="no reply"):
        normalize(None)


def test_stored_messages_normalize_as_messages_do():
    assert normalize([USER]) == [normalize(USER)] == [USER | {"id": "message-1"}]
