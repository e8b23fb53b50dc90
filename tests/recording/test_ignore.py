"""Strict replay, with what may differ from run to run."""

import pytest

from rxaisdk import ChatController
from rxaisdk.recording import RecordingTransport, ReplayTransport
from rxaisdk.testing import ScriptedTransport

from ..support.streams import FINISH, START, STEP, call, text


async def test_strict_replay_ignores_what_it_is_told_to_and_no_more(tmp_path):
    async def error_of(transport, **result):
        chat = ChatController(transport, tools={"tool": lambda: result})
        return (await chat.send_text("Hi")).error

    path = tmp_path / "chat.jsonl"
    turns = [[START, STEP, call(), FINISH], [START, STEP, *text("Done"), FINISH]]
    await error_of(RecordingTransport(ScriptedTransport(turns), path), at=1, seat="A")
    assert "output.at" in str(await error_of(ReplayTransport(path, strict=True), at=2, seat="A"))
    for ignore in "at", ["output.at", "id", "role"], ["tool-tool"]:
        replay = ReplayTransport(path, strict=True, ignore=ignore)
        assert await error_of(replay, at=2, seat="A") is None
    replay = ReplayTransport(path, strict=True, ignore=["at"])
    assert "output.seat" in str(await error_of(replay, at=2, seat="B"))
    with pytest.raises(ValueError, match="needs strict=True"):
        ReplayTransport(path, ignore=["at"])


async def test_chats_that_begin_alike_replay_in_any_order_by_their_ids(tmp_path):
    async def converse(transport, names):
        for name in names:
            chat = ChatController(transport, id=name, tools={"tool": lambda _, name=name: name})
            (await chat.send_text("Refund")).raise_for_error()

    script = ScriptedTransport([[START, call(), FINISH], [START, FINISH]] * 2)
    await converse(RecordingTransport(script, tmp_path / "tape"), ["ada", "bob"])
    replay = ReplayTransport(tmp_path / "tape", strict=True)
    await converse(replay, ["bob", "ada"])
    assert len(replay.requests) == 4
