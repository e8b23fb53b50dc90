"""`BlockingChat.background`, `ChatRegistry`, and the hosts in which a blocking chat is misused."""

import asyncio
import contextvars
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rxaisdk import ChatError
from rxaisdk.blocking import BlockingChat
from rxaisdk.registry import ChatRegistry
from rxaisdk.testing import ScriptedTransport

from ..support.streams import ANSWERED, ASKING, delta, reply, run_in_virtual_time, scripted, texts

pytestmark = pytest.mark.timeout(30)


def gated(**options):
    """A chat whose replies stop after their first word, until the event is set."""
    gate = threading.Event()

    async def answer(request):
        for chunk in reply("One ", "two"):
            yield chunk
            if chunk == delta("One "):
                await asyncio.to_thread(gate.wait, 20)

    return BlockingChat(ScriptedTransport(answer), **options), gate


def wait_for(observable, condition=lambda value: True):
    seen = threading.Event()
    observable.first(condition).subscribe(lambda _: seen.set())
    assert seen.wait(20)


def test_commands_return_at_once_and_act_in_order():
    saves = []
    chat, gate = gated(on_checkpoint=lambda _: saves.append(threading.current_thread()))
    futures = [chat.background.send_text(word) for word in "abc"]
    wait_for(chat.snapshots, lambda snapshot: len(snapshot.queued) == 2)
    assert not any(future.done() for future in futures)
    gate.set()
    assert texts(futures[-1].result())[::2] == ["a", "b", "c"]
    assert len(saves) == 6 and threading.current_thread() not in saves
    chat.background.close().result()
    with pytest.raises(RuntimeError, match="closed"):
        chat.send_text("More")


@pytest.mark.parametrize("cancels", [True, False])
def test_a_stop_or_a_cancellation_ends_the_turn(cancels):
    chat, gate = gated()
    turn = chat.background.send_text("Hi")
    wait_for(chat.snapshots, lambda snapshot: snapshot.reply and snapshot.reply.text)
    turn.cancel() if cancels else chat.background.stop()
    assert chat.background.idle().result().last_turn_aborted
    gate.set()


def test_a_decision_resolves_with_the_turn_that_it_sets_off_and_misuse_is_not_silent(caplog):
    chat = BlockingChat(ScriptedTransport([ASKING, ANSWERED]))
    (approval,) = chat.send_text("Hi").pending_approvals
    assert chat.background.approve(approval).result().reply.text == "Done"
    assert isinstance(chat.background.remove_queued("nope").exception(), ValueError)
    assert "no queued message" in caplog.text


def test_a_streaming_turn_that_is_never_entered_warns():
    with pytest.warns(RuntimeWarning, match="sends nothing until it is entered"):
        BlockingChat(ScriptedTransport([])).streaming.send_text("Hi")


def test_a_streaming_turn_has_the_context_of_its_call():
    user, seen = contextvars.ContextVar("user"), []
    chat = BlockingChat(ScriptedTransport(lambda _: seen.append(user.get()) or reply("Hi")))
    user.set("ada")
    turn = chat.streaming.send_text("Hi")
    user.set("bob")
    with turn:
        turn.wait()
    assert seen == ["ada"]


GEVENT = """
from gevent import monkey
monkey.patch_all(thread={})
import asyncio, threading
from rxaisdk.blocking import BlockingChat, in_background
from rxaisdk.testing import ScriptedTransport, demo_server
for use in lambda: BlockingChat(ScriptedTransport([])), in_background(demo_server()).__enter__:
    try:
        use()
    except RuntimeError as error:
        print("gevent" in str(error), threading.active_count(), asyncio._get_running_loop())
"""


@pytest.mark.process
@pytest.mark.parametrize("threads", [True, False])
def test_under_gevent_it_refuses_at_once_and_leaves_no_loop_behind(threads):
    command = [sys.executable, "-c", GEVENT.format(threads)]
    assert subprocess.check_output(command, text=True) == "True 1 None\n" * 2


# The registry


def test_threads_share_one_chat_for_each_id():
    opened, barrier = [], threading.Barrier(6)
    chats = ChatRegistry(lambda id: opened.append(id) or BlockingChat(ScriptedTransport([]), id=id))

    def use(id):
        barrier.wait()
        with chats.use(id) as chat:
            return chat

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(use, "aaabbb"))
    assert (sorted(opened), len(set(found)), len(chats)) == (["a", "b"], 2, 2)


def test_a_blocking_chat_is_closed_once_its_turn_has_ended_and_is_saved():
    saved, closed = [], threading.Event()
    chat, gate = gated(on_checkpoint=saved.append)
    chats = ChatRegistry(lambda _: chat, keep=0)
    chat.snapshots.subscribe(on_completed=closed.set)
    with chats.use("a"):
        chat.background.send_text("Hi")
    wait_for(chat.snapshots, lambda snapshot: snapshot.reply)
    assert "a" in chats
    gate.set()
    assert closed.wait(20)
    assert ("a" in chats, saved[-1][-1].text) == (False, "One two")


def test_a_chat_outlives_its_last_user_for_a_while_and_a_queue_for_ever():
    async def open_chat(id):
        await asyncio.sleep(1)
        return scripted([ConnectionResetError()])[0]

    async def run():
        chats = ChatRegistry(open_chat, keep=10)

        async def visit(after=0):
            await asyncio.sleep(after)
            async with chats.use("a") as chat:
                return chat

        first, second = await asyncio.gather(visit(), visit())
        assert first is second is await visit(9) is await visit(9)
        last = await visit(11)
        assert last is not first
        await asyncio.gather(last.send_text("Fails"), last.send_text("Waits"))
        assert last is await visit(1000)
        with pytest.raises(TypeError, match="async with"), chats.use("b"):
            pass
        return len(chats)

    assert run_in_virtual_time(run())[0] == 1


def test_a_chat_whose_save_has_failed_is_kept_until_it_is_saved():
    stored = []

    def save(messages):
        if messages[-1].role == "assistant" and asyncio.get_running_loop().time() < 25:
            raise OSError("The store is down")
        stored.append(messages[-1].text)

    async def run():
        chats = ChatRegistry(lambda _: scripted(reply("Kept"), on_checkpoint=save)[0], keep=10)
        with chats.use("a") as chat, pytest.raises(ChatError):
            await chat.send_text("Hi")
        await asyncio.sleep(25)
        was_kept = "a" in chats
        await asyncio.sleep(10)
        return was_kept, "a" in chats

    assert (run_in_virtual_time(run())[0], stored) == ((True, False), ["Hi", "Kept"])
