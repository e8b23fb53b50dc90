"""A turn runs in the context variables of the code that sent it."""

import asyncio
import contextvars
import threading
from contextvars import ContextVar

import pytest

from rxaisdk import ChatController
from rxaisdk.blocking import BlockingChat
from rxaisdk.testing import ScriptedTransport
from rxaisdk.transports import HttpChatTransport

from ..support.sockets import RawServer, chunked, head, response
from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    START,
    Wire,
    call,
    delta,
    reply,
    scripted,
    sse,
)

pytestmark = pytest.mark.timeout(30)

user = ContextVar("user", default="nobody")


async def as_user(name, start):
    user.set(name)
    return await start()


async def test_a_queued_message_goes_out_as_its_own_sender():
    answers = [response(sse(*turn)) for turn in (reply("a"), [call(), FINISH], reply("b"))]
    seen = []

    def note(place, messages):
        seen.append((place, [m.text for m in messages if m.role == "user"][-1], user.get()))

    async def save(messages):
        await asyncio.sleep(0)
        note("save", messages)

    async with RawServer.answering(*answers) as server:
        chat = ChatController(
            HttpChatTransport(server.url, headers=lambda: {"authorization": user.get()}),
            tools={"tool": lambda: note("tool", chat.snapshot.messages)},
            on_finish=lambda details: note("finish", details.messages),
            on_checkpoint=save,
        )
        chat.snapshots.filter(lambda s: s.messages).subscribe(lambda s: note("shown", s.messages))
        await asyncio.gather(
            as_user("ada", lambda: chat.send_text("ada")),
            as_user("bob", lambda: chat.send_text("bob")),
        )
    assert [r.headers["authorization"] for r in server.requests] == ["ada", "bob", "bob"]
    assert {place for place, _, _ in seen} == {"save", "tool", "finish", "shown"}
    assert [entry for entry in seen if entry[1] != entry[2]] == []


def test_so_does_one_of_a_blocking_chat():
    is_queued, seen = asyncio.Event(), []

    async def answer(request):
        seen.append(user.get())
        await is_queued.wait()
        return [call(), FINISH] if len(seen) == 2 else reply("a")

    chat = BlockingChat(ScriptedTransport(answer), tools={"tool": lambda: seen.append(user.get())})
    chat.snapshots.filter(lambda s: s.queued).subscribe(lambda _: is_queued.set())

    def send(name):
        user.set(name)
        chat.send_text(name)

    threads = [threading.Thread(target=send, args=[name]) for name in ("ada", "bob")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    first, second = (m.text for m in chat.snapshot.messages if m.role == "user")
    assert seen == [first, second, second, second]


async def test_a_turn_that_another_user_replaces_ends_as_its_own_sender():
    wire, ended, sent = Wire(), [], []
    chat = ChatController(wire, on_finish=lambda _: ended.append(user.get()))
    chat.events.subscribe(lambda _: sent.append(user.get()))
    first = asyncio.create_task(as_user("ada", lambda: chat.send_text("Hi")))
    await wire.write(delta("a"))
    second = asyncio.create_task(as_user("bob", chat.regenerate))
    await wire.write(FINISH, end=True)
    await asyncio.gather(first, second)
    assert ended == sent == ["ada", "bob"]


async def test_between_turns_a_command_runs_as_whoever_gives_it():
    saved = []
    chat, _ = scripted(ASKING, ANSWERED, on_checkpoint=lambda _: saved.append(user.get()))
    await asyncio.create_task(as_user("ada", lambda: chat.send_text("Hi")))
    user.set("bob")
    chat.approve(*chat.pending_approvals)
    await chat.idle()
    user.set("cy")
    chat.remove_last_exchange()
    assert saved == ["ada", "ada", "bob", "bob", "bob", "cy"]


async def test_a_subscribers_context_does_not_depend_on_the_size_of_a_read():
    count, seen, was_seen = ContextVar("count", default=0), [], asyncio.Event()

    async def handle(request, writer):
        writer.write(head() + chunked(sse(START), end=False))
        for size in 1, 1, 100_000, 1, 6000, 1:
            await was_seen.wait()
            was_seen.clear()
            writer.write(chunked(sse(delta("a" * size)), end=False))
        writer.write(chunked(sse(FINISH)))

    def on_event(event):
        count.set(count.get() + 1)
        seen.append((count.get(), asyncio.current_task()))
        was_seen.set()

    async with RawServer(handle) as server:
        chat = ChatController(HttpChatTransport(server.url))
        chat.events.subscribe(on_event)
        (await chat.send_text("Hi")).raise_for_error()
    counts, tasks = zip(*seen, strict=True)
    assert (counts, len(set(tasks))) == (tuple(range(1, 9)), 1)


async def test_a_turn_has_the_context_of_its_call_and_a_decision_that_of_its_maker():
    seen, answers = [], iter([reply("Hi"), ASKING, ANSWERED])
    chat = ChatController(ScriptedTransport(lambda _: seen.append(user.get()) or next(answers)))

    def approve_as_boss(approval):
        user.set("boss")
        chat.approve(approval)

    chat.approvals.subscribe(lambda each: contextvars.copy_context().run(approve_as_boss, each))
    turns = [user.set(name) and chat.send_text("Hi") for name in ("ada", "bob")]
    await asyncio.gather(*turns)
    assert seen == ["ada", "bob", "boss"]
