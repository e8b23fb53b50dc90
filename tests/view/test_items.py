"""Items and their statuses, and the changes that rebuild them."""

import asyncio
import random
from contextlib import suppress

import pytest
import reactivex as rx

from rxaisdk import (
    ChatController,
    ChatError,
    ChatSnapshot,
    DataUIPart,
    FileUIPart,
    TextUIPart,
    UIMessage,
    apply_event,
    view,
)

from ..support.generate import valid_turn
from ..support.streams import (
    FINISH,
    STEP,
    USER,
    Wire,
    ask,
    call,
    collect,
    data,
    delta,
    events,
    output,
    scripted,
    settle,
    start,
    text,
)

begin = asyncio.ensure_future


def statuses(snapshot):
    return [(item.status, item.label) for item in view.items(snapshot)[1:]]


def check_changes(snapshots):
    """Apply the changes, and compare the list with `items` after each snapshot."""
    source, shown = rx.Subject(), []
    changes = collect(source.pipe(view.changes()))
    for snapshot in snapshots:
        source.on_next(snapshot)
        for change in changes:
            item, index = change.item, change.index
            if change.kind == "added":
                assert index <= len(shown) and change.appended is None
                shown.insert(index, item)
            elif change.kind == "removed":
                assert shown.pop(index) == item
            else:
                old, shown[index] = shown[index], item
                before, after = (getattr(each.part, "text", "") for each in (old, item))
                has_grown = after != before and after.startswith(before)
                assert change.appended == (after[len(before) :] if has_grown else None)
                assert old.key == item.key
            assert len({each.key for each in shown}) == len(shown)
        changes.clear()
        assert shown == view.items(snapshot)
        asking = [item.part.approval.id for item in shown if item.status == "needs-approval"]
        assert asking == [approval.approval_id for approval in snapshot.pending_approvals]
        assert snapshot.is_streaming or not {"streaming", "running"} & {i.status for i in shown}


async def random_chat(draw):
    async with ChatController(wire := Wire()) as chat:
        snapshots = collect(chat.snapshots)
        for _ in range(5):
            messages, pending = chat.snapshot.messages, chat.pending_approvals
            position = draw.randrange(len(messages) + 1)
            with suppress(ValueError, IndexError):
                match draw.randrange(9) if messages else None:
                    case 0:
                        begin(chat.send_text("Edited", message_id=messages[0].id))
                    case 1:
                        begin(chat.regenerate())
                    case 2:
                        chat.switch_version(position, 0)
                    case 3:
                        chat.seed_messages(list(messages[:position]))
                    case 4:
                        begin(chat.continue_turn())
                    case 5 | 6 if pending:
                        for approval in pending:
                            draw.choice([chat.approve, chat.deny])(approval)
                    case _:
                        begin(chat.send_text("Hi"))
            await settle()
            if wire.open:
                chunks = valid_turn(draw)
                chunks = chunks[: draw.randrange(2 * len(chunks))]
                await wire.write(
                    *chunks,
                    *draw.choice([[], [], [ConnectionResetError("lost")]]),
                    end=draw.random() < 0.7,
                )
            chat.stop()
            await settle()
    return snapshots


@pytest.mark.parametrize("seed", range(12))
def test_the_changes_rebuild_the_items_with_any_snapshots_skipped(seed):
    draw = random.Random(seed)
    snapshots = asyncio.run(random_chat(draw))
    check_changes(snapshots)
    check_changes(snapshot for snapshot in snapshots if draw.random() < 0.2)
    check_changes(draw.choices(snapshots, k=8))


@pytest.mark.parametrize(
    ("ending", "open_text", "open_call"),
    [
        ([{"type": "abort"}], ("stopped", "stopped"), ("stopped", "stopped")),
        ([ConnectionResetError("lost")], ("failed", "unfinished"), ("failed", "unfinished")),
        ([FINISH], ("done", "done"), ("stopped", "unfinished")),
    ],
)
async def test_an_open_part_takes_its_status_from_the_turn(ending, open_text, open_call):
    async with ChatController(wire := Wire()) as chat:
        begin(chat.send_text("Hi"))
        await wire.write(STEP, delta("Half"), call(), output(preliminary=True))
        assert statuses(chat.snapshot) == [("streaming", "streaming"), ("running", "running")]
        await wire.write(*ending, end=True)
        assert statuses(chat.snapshot) == [open_text, open_call]
        marks = [render(chat.snapshot) for render in (view.to_html, view.to_markdown)]
        assert not any("Unfinished" in mark for mark in marks)


async def test_a_text_that_was_stopped_does_not_stream_again_when_the_turn_continues():
    async with ChatController(wire := Wire()) as chat:
        begin(chat.send_text("Hi"))
        await wire.write(delta("Half"))
        chat.stop()
        begin(chat.continue_turn())
        await wire.write(delta("More"))
        assert [status for status, _ in statuses(chat.snapshot)] == ["stopped", "streaming"]


async def test_the_statuses_of_calls_that_ask():
    failed = {"type": "tool-output-error", "toolCallId": "d", "errorText": "No"}
    asking = [chunk for id in "abc" for chunk in (call(id), ask(id))]
    chat, _ = scripted([*asking, call("d"), failed, FINISH])
    await chat.send_text("Hi")
    first, second, _ = chat.pending_approvals
    chat.approve(first)
    chat.deny(second)
    assert statuses(chat.snapshot) == [
        *(("stopped", "approved"), ("denied", "denied")),
        *(("needs-approval", "needs approval"), ("failed", "failed")),
    ]


async def test_a_key_outlives_a_new_message_id_and_is_never_that_of_another_version():
    turn = [data("job", 1), start("same"), *text("Hi"), FINISH]
    chat, _ = scripted(turn, turn, turn)
    changes = collect(chat.snapshots.pipe(view.changes()))
    first = view.items(await chat.send_text("Hi"))
    assert "removed" not in {change.kind for change in changes}
    second = view.items(await chat.regenerate())
    third = view.items(await chat.send_text("Edited", message_id=first[0].message.id))
    assert len({item.key for item in first + second + third}) == 3 + 2 + 3
    chat.switch_version(0, 0)
    assert view.items(chat.snapshot) == second


def test_a_delta_is_one_change_and_reads_nothing_of_the_history():
    class Watched(tuple):
        reads = 0

        def __iter__(self):
            Watched.reads += 1
            return super().__iter__()

    question = UIMessage("u", "user", [TextUIPart("Hi")])
    object.__setattr__(question, "parts", Watched(question.parts))
    source, snapshot = rx.Subject(), ChatSnapshot([question], "streaming")
    changes = collect(source.pipe(view.changes()))
    for event in events(call(), output(), delta("A"), delta("B")):
        changes.clear()
        Watched.reads, snapshot = 0, apply_event(snapshot, event)
        source.on_next(snapshot)
    assert [(c.kind, c.index, c.appended) for c in changes] == [("updated", 2, "B")]
    assert Watched.reads == 0


def test_other_values_than_snapshots_are_refused():
    (error,) = collect(rx.of("text").pipe(view.changes()))
    assert isinstance(error, TypeError)
    for function in view.items, view.to_html, view.to_markdown:
        with pytest.raises(TypeError, match="snapshot"):
            function("text")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"done": 1, "total": 4, "label": "Pages"}, ("Pages", 0.25)),
        ({"percent": 250}, ("job", 1)),
        ({"done": 1, "total": 0, "status": "Hm"}, ("job: Hm", None)),
        ([1, "a"], ('job: [1, "a"]', None)),
    ],
)
def test_progress_reads_data_of_any_shape(value, expected):
    assert view.progress(events(data("job", value))[0]) == expected
    assert view.progress(DataUIPart("job", value)) == expected


@pytest.mark.parametrize(
    "url", ["data:a/b;base64,/2E=", "DATA:;BASE64,/2\nE", "data:;base64,%2F2E%3D", "data:,%FFa"]
)
def test_read_bytes_decodes_a_data_url(url):
    assert FileUIPart(url, "a/b").read_bytes() == b"\xffa"


@pytest.mark.parametrize("url", ["https://example.com/a,b", "data:a/b", "data:;base64,*"])
def test_read_bytes_refuses_any_other(url):
    with pytest.raises(ValueError, match="data URL"):
        FileUIPart(url, "a/b").read_bytes()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": "submitted"}, "Working…"),
        ({"error": ChatError("No\nluck")}, "Failed: No luck"),
        ({"last_turn_aborted": True}, "Stopped."),
        ({"messages": [USER]}, "Unfinished."),
        ({}, ""),
    ],
)
def test_the_status_in_words(fields, expected):
    assert view.status_text(ChatSnapshot(**fields)) == expected
