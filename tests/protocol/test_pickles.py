"""Values that a release has pickled load in every later one."""

import pickle
import subprocess
import sys

import pytest

from rxaisdk import (
    ApprovalDecision,
    ChatConnectionError,
    ChatFinishDetails,
    ChatRequest,
    Limits,
    Reconnect,
    Retry,
    TextDeltaEvent,
    apply_event,
    read_message,
)
from rxaisdk.relay import RelayFinishDetails

from ..support.har import final
from ..support.streams import DATA, EVERY_CHUNK, USER, collect, parse, reply, scripted, texts


@pytest.fixture(scope="module")
def old():
    return pickle.loads((DATA / "values-0.2.0.pickle").read_bytes())


def test_events_messages_and_snapshots_are_what_they_were(old):
    assert (old["events"], old["message"]) == (parse(EVERY_CHUNK), read_message(EVERY_CHUNK))
    assert old["asking"].pending_approvals == (old["approval"],)
    assert (texts(old["cut"]), type(old["cut"].error)) == (
        ["Pay", "", "More", "Half"],
        ChatConnectionError,
    )
    assert apply_event(old["cut"], TextDeltaEvent("t", "!")).reply.text == "Half!"


def test_so_are_the_classes_that_have_moved_or_changed(old):
    assert (type(old["finish"]), old["finish"].is_disconnect) == (ChatFinishDetails, True)
    assert old["request"] == ChatRequest(
        "trip", old["asking"].messages[:1], extra_body={"model": "small"}
    )
    assert old["posted"] == ChatRequest.from_json({"id": "c", "message": USER})
    assert old["options"] == [
        ApprovalDecision("ok-c", False, "No"),
        Retry(2),
        Reconnect(3),
        Limits(max_depth=9),
    ]
    assert (type(old["relayed"]), old["relayed"].request.conversation_id) == (
        RelayFinishDetails,
        "relayed",
    )
    assert (old["result"].reply.text, old["metrics"].requests, old["report"].ok) == (
        "One",
        1,
        False,
    )
    assert (old["errors"][0].status_code, "Booked" in final(old["recording"]).reply.text) == (
        429,
        True,
    )


async def test_what_a_chat_hands_out_today_pickles():
    chat, transport = scripted(reply("a"), merge_metadata=lambda old, new: new)
    values = [
        collect(chat.events),
        transport.requests,
        collect(chat.finishes),
        await chat.send_text("Hi"),
    ]
    assert pickle.loads(pickle.dumps(values)) == values


@pytest.mark.process
def test_they_load_in_a_process_that_has_imported_nothing():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['relayed'].message.text)"
    stored = (DATA / "values-0.2.0.pickle").read_bytes()
    assert subprocess.check_output([sys.executable, "-c", script], input=stored).strip() == b"Two"
