"""Recordings when the disk, the file or the connection goes wrong, and strict replay."""

import json
import os
import stat
from contextlib import contextmanager

import pytest

from rxaisdk import (
    AiStreamError,
    ChatConnectionError,
    ChatController,
    ChatError,
    ChatHttpError,
    ChatLimitError,
    ChatProtocolError,
    ChatRequest,
    ChatTransport,
    Reconnect,
)
from rxaisdk.protocol.model.errors import UnreachableError
from rxaisdk.recording import Recording, RecordingError, RecordingTransport, ReplayTransport
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import RawServer
from ..support.streams import ANSWERED, ASKING, USER, collect, reply, sse, texts

posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes and resource limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.jsonl"


def recorded(path, *turns, **options):
    return ChatController(RecordingTransport(ScriptedTransport(turns), path), **options)


def last_played(recording):
    return collect(recording.snapshots())[-1]


@contextmanager
def room_for(size):
    """The system writes files up to `size` bytes, and fails there as a full disk does."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@posix
@pytest.mark.parametrize("room", [0, 20, 500, 700, 1000, 2500])
async def test_a_disk_that_is_full_for_a_moment_is_named_and_costs_one_turn(path, room):
    long = reply("x" * 3000)
    chat = recorded(path, reply("one"), long, long, reconnect=Reconnect(delay=0))
    await chat.send_text("1")
    with room_for(path.stat().st_size + room):
        failed = await chat.send_text("2")
    assert type(failed.error) is ChatError
    assert "cannot write the recording saved.jsonl to disk: File too large" in str(failed.error)
    live = await chat.send_text("3")
    assert all(json.loads(line) for line in path.read_bytes().splitlines())
    assert texts(last_played(Recording.load(path))) == texts(live)


async def test_records_that_were_appended_to_a_torn_line_load(path):
    chat = recorded(path, reply("one"), reply("two"), reply("three"))
    for word in "123":
        live = await chat.send_text(word)
    lines = path.read_bytes().splitlines(keepends=True)
    second, third = (n for n, line in enumerate(lines) if b'"send"' in line and n > 1)
    for torn in second, second + 3:
        for kept in range(1, len(lines[torn])):
            content = b"".join([*lines[:torn], lines[torn][:kept], *lines[third:]])
            first, *_, last = Recording.from_bytes(content).exchanges
            assert (first.ending, last.ending) == ("closed", "closed")
        assert texts(last_played(Recording.from_bytes(content))) == texts(live)
    with pytest.raises(RecordingError, match=r"line 5: .*exchange 1 is damaged"):
        Recording.from_bytes(b"".join([*lines[:4], lines[4][:60], *lines[5:]]))


@posix
async def test_the_file_is_private_when_it_is_overwritten_or_made_again(path):
    path.write_text("old")
    path.chmod(0o644)
    script = ScriptedTransport([reply("one"), reply("two")])
    chat = ChatController(RecordingTransport(script, path, overwrite=True))
    await chat.send_text("1")
    moved = path.rename(path.with_name("moved"))
    await chat.send_text("2")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (moved, path)] == [0o600, 0o600]
    assert texts(last_played(Recording.load(moved))) == ["1", "one"]
    assert texts(last_played(Recording.load(path))) == ["1", "one", "2", "two"]


async def test_a_connection_error_is_stored_without_its_address(path):
    async with RawServer.answering(b"") as server:
        inner = HttpChatTransport(server.url + "/SECRET")
        chat = ChatController(RecordingTransport(inner, path))
        lost = await chat.send_text("Hi")
    refused = await chat.send_text("Hi")
    await chat.aclose()
    assert all("127.0.0.1" in str(snapshot.error) for snapshot in (lost, refused))
    stored = path.read_text()
    assert ("SECRET" in stored, "127.0.0.1" in stored, stored.count("broken")) == (False, False, 2)


class Failing(ChatTransport):
    def __init__(self, error):
        self.error = error

    async def send(self, request):
        raise self.error


@pytest.mark.parametrize(
    "error",
    [
        ChatError("odd"),
        ChatConnectionError("lost"),
        UnreachableError("refused"),
        ChatLimitError("too  large"),
        ChatProtocolError("no HTTP"),
        ChatHttpError("HTTP 401", status_code=401),
        AiStreamError("long " * 500),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_a_failure_to_send_happens_again_as_it_was(path, error):
    request, raised = ChatRequest("c", [USER]), []
    for make in lambda: RecordingTransport(Failing(error), path), lambda: ReplayTransport(path):
        with pytest.raises(ChatError) as caught:
            await make().send(request)
        raised.append((caught.type, str(caught.value), vars(caught.value)))
    assert raised[0] == raised[1]


async def test_the_chats_notes_are_stored_with_the_request_and_with_its_end(path):
    transport = RecordingTransport(ScriptedTransport([reply("a")]), path)
    chat = ChatController(transport, id_generator=iter("cur").__next__)
    chat.events.subscribe(lambda _: chat.stop())
    await chat.send_text("Hi")
    stored = [json.loads(line).get("chat") for line in path.read_bytes().splitlines()]
    notes = {"replyId": "r", "sameTurn": False}
    assert stored == [None, notes, None, None, {"stoppedAfter": 1}]
    assert Recording.load(path).exchanges[0].notes == notes | {"stoppedAfter": 1}


async def converse(transport, words="Book it", *, approve=True):
    chat = ChatController(transport)
    chat.approvals.subscribe(chat.approve if approve else chat.deny)
    return await chat.send_text(words)


async def test_strict_replay_takes_the_same_requests_with_other_ids(path):
    await converse(RecordingTransport(ScriptedTransport([ASKING, ANSWERED]), path))
    replayed = await converse(ReplayTransport(path, strict=True))
    assert texts(replayed.raise_for_error()) == ["Book it", "Done"]


async def test_strict_replay_shows_how_a_request_differs(path):
    long = "Please " * 100
    await converse(RecordingTransport(ScriptedTransport([ASKING, ANSWERED]), path), long + "book")
    other = await converse(ReplayTransport(path, strict=True), long + "cancel")
    head, difference = str(other.error).splitlines()
    assert head == "request 1 differs from the recorded one:"
    assert difference.startswith("  messages[0].parts[0].text: recorded …")
    assert ('book", sent …' in difference, difference.endswith('cancel"')) == (True, True)
    denied = await converse(ReplayTransport(path, strict=True), long + "book", approve=False)
    assert "messages[1].parts[1].approval.approved: recorded true, sent false" in str(denied.error)
    assert (await converse(ReplayTransport(path), "Anything")).error is None


async def test_strict_replay_serves_chats_in_any_order(path):
    shared = RecordingTransport(ScriptedTransport([reply("A"), reply("B")]), path)
    for word in "ab":
        await converse(shared, word)
    replay = ReplayTransport(path, strict=True)
    assert [texts(await converse(replay, word)) for word in "ba"] == [["b", "B"], ["a", "A"]]
    assert "no response for request 3" in str((await converse(replay, "a")).error)


def test_strict_replay_needs_requests_to_compare_with():
    with pytest.raises(ValueError, match="with the requests in it"):
        ReplayTransport(Recording.from_bytes(sse(*reply("a"))), strict=True)
