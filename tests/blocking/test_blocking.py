"""`BlockingChat` in one process: turns, threads, callbacks, and calls that must not wait."""

import asyncio
import contextvars
import gc
import inspect
import itertools
import math
import sqlite3
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from queue import SimpleQueue

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import Response

from rxaisdk import (
    ApprovalDecision,
    ChatController,
    ChatError,
    DoneEvent,
    Turn,
    dump_messages,
    last_assistant_message_is_complete_with_tool_calls,
    load_messages,
)
from rxaisdk import operators as ai
from rxaisdk.blocking import Background, BlockingChat, BlockingTurn, Streaming, in_background
from rxaisdk.testing import AsgiTransport, ScriptedTransport, demo_server
from rxaisdk.transports import HttpChatTransport

from ..support.streams import (
    ANSWERED,
    ASKING,
    FINISH,
    HEADERS,
    START,
    STEP,
    call,
    collect,
    delta,
    reply,
    sse,
    text,
    texts,
)

CALLING = [START, STEP, call(), FINISH]


class Rerun(BaseException):
    """As Streamlit's."""


def scripted(*turns, **options):
    return BlockingChat(ScriptedTransport(turns), **options)


class Endless:
    """A response that says "Hal", and then nothing until it is closed."""

    def __init__(self):
        self.is_open, self.is_closed = threading.Event(), threading.Event()

    async def __aiter__(self):
        try:
            yield sse(START, delta("Hal"))
            self.is_open.set()
            await asyncio.Event().wait()
        finally:
            self.is_closed.set()


def endless():
    response = Endless()
    return response, aiter(response)


@pytest.fixture(scope="module")
def url():
    with in_background(demo_server(speed=math.inf)) as url:
        yield url


# Turns


def test_it_sends_approves_and_denies_over_http(url):
    with BlockingChat(HttpChatTransport(url)) as chat:
        assert "cheapest" in chat.send_text("Hi").reply.text
        assert "Booked" in chat.approve(chat.pending_approvals[0]).reply.text
        chat.send_text("Again")
        assert "booked nothing" in chat.deny(chat.pending_approvals[0], "No").reply.text
        assert chat.snapshot.reply.tool_calls()[-1].approval.reason == "No"
    with pytest.raises(RuntimeError, match="closed"):
        chat.send_text("Hi")
    chat.close()


def test_a_streamed_turn_gives_plain_iterators_from_its_start(url):
    with BlockingChat(HttpChatTransport(url)).streaming.send_text("Hi") as turn:
        assert next(turn.text) == "I "
        assert "".join(turn.text) == turn.reply.text
        assert [event.data["done"] for event in turn.data_events] == [1, 2, 3]
        assert turn.wait() is turn.snapshot
    assert list(turn.snapshots) == [turn.snapshot]
    assert (list(turn.events)[-1], turn.metrics.requests) == (DoneEvent(), 1)
    assert turn.metadata == ({"scripted": True},)


def test_a_reader_that_keeps_pace_or_lags_loses_nothing():
    pieces = [f"{n} " for n in range(5000)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with scripted(reply(*pieces)).streaming.send_text("Hi") as turn:
            late, whole = turn.text, "".join(pieces)
            assert all(whole.startswith(s.reply.text) for s in turn.snapshots if s.reply)
            assert list(late) == pieces
        with scripted(reply(*pieces)).streaming.send_text("Hi") as turn:
            assert list(turn.text) == pieces
    finally:
        sys.setswitchinterval(interval)


def test_the_reply_already_shows_each_piece_that_is_read():
    async def answer():
        await asyncio.to_thread(is_watched.wait)
        for chunk in START, *map(delta, "abc"), FINISH:
            await asyncio.sleep(0.001)
            yield chunk

    chat, seen, is_watched = scripted(answer()), "", threading.Event()
    with chat.streaming.send_text("Hi") as turn:
        # The reader gets the processor between an event and its snapshot.
        chat.events.subscribe(lambda _: time.sleep(0.01))
        is_watched.set()
        for piece in turn.text:
            seen += piece
            assert turn.reply.text.startswith(seen)
    assert seen == "abc"


def test_a_failure_is_in_the_snapshot_and_is_raised_by_an_iterator():
    cut = [START, delta("Hal"), ConnectionResetError()]
    chat, read = scripted(cut, cut), []
    assert chat.send_text("Hi").status == "error"
    with pytest.raises(ChatError), chat.streaming.regenerate() as turn:
        read.extend(turn.text)
    assert read == ["Hal"]


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda chat: chat.regenerate(), ValueError),
        (lambda chat: chat.streaming.regenerate().__enter__(), ValueError),
        (lambda chat: chat.send_text("Hi", colour=1), TypeError),
        (lambda chat: chat.streaming.send_text().__enter__(), TypeError),
        (lambda chat: chat.send_text("Hi", files=["no such file"]), FileNotFoundError),
        (lambda chat: chat.streaming.send_text("Hi").text, RuntimeError),
        (lambda chat: chat.add_tool_output("c", 1), ValueError),
        (lambda chat: chat.add_tool_approval_response("a", True), ValueError),
        (lambda chat: chat.remove_queued("m"), ValueError),
        (lambda chat: chat.send_queued(), ValueError),
        (lambda chat: BlockingChat("http://127.0.0.1/"), TypeError),
    ],
)
def test_misuse_raises_in_the_caller_and_changes_nothing(misuse, error, caplog):
    chat = scripted(reply("Fine"))
    with pytest.raises(error):
        misuse(chat)
    assert texts(chat.send_text("Hi")) == ["Hi", "Fine"]
    assert caplog.text == ""


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, Rerun])
def test_an_exception_in_the_callers_loop_stops_the_turn(error):
    (response, body), saved = endless(), []
    chat = scripted(body, reply("Next"), on_checkpoint=saved.append)
    with pytest.raises(error), chat.streaming.send_text("Hi") as turn:
        for _ in turn.text:
            raise error
    assert response.is_closed.is_set()
    assert chat.snapshot.last_turn_aborted
    assert saved[-1][-1].text == "Hal"
    assert chat.send_text("More").reply.text == "Next"


def test_a_plain_method_waits_for_the_turn_that_it_sets_off():
    when = last_assistant_message_is_complete_with_tool_calls
    chat = scripted(CALLING, ANSWERED, send_automatically_when=when)
    chat.send_text("Hi")
    chat.add_tool_output("c", 1)
    assert (chat.snapshot.status, chat.snapshot.reply.text) == ("ready", "Done")


def test_a_held_message_goes_with_send_queued():
    chat = scripted(endless()[1], reply("Second"))
    with chat.streaming.send_text("One") as first, chat.streaming.send_text("Two") as second:
        next(first.text)
        chat.stop()
        assert [message.text for message in second.wait().queued] == ["Two"]
    chat.send_queued()
    assert texts(chat.snapshot) == ["One", "Hal", "Two", "Second"]


def test_observables_deliver_on_the_loops_thread_with_its_timers():
    with scripted(reply("a", "b"), reply("c")) as chat:
        threads = collect(chat.events.map(lambda _: threading.current_thread().name))
        frames = collect(chat.snapshots.pipe(ai.throttle(60)))
        chat.send_text("Hi")
        cold = collect(chat.turn("More"))
        assert chat.idle() is cold[-1]
    assert set(threads) == {"rxaisdk-loop"}
    assert [texts(frame) for frame in frames] == [[], ["Hi", "ab", "More", "c"]]


# Threads and loops


def test_many_threads_share_a_transport_and_a_chat():
    transport = ScriptedTransport(lambda request: reply("Re: ", request.messages[-1].text))
    saved = []
    shared = BlockingChat(transport, on_checkpoint=lambda messages: saved.append(len(messages)))

    def converse(n):
        with shared.streaming.send_text(str(n)) as turn:
            own = BlockingChat(transport).send_text(str(n))
            return "".join(turn.text), own.reply.text, shared.send_text(str(n)).reply.text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, range(40))) == [(f"Re: {n}",) * 3 for n in range(40)]
    assert saved == list(range(1, 161))


def test_another_thread_stops_the_turn_whose_own_thread_saves_it():
    (_, body), threads = endless(), []
    chat = scripted(body, on_checkpoint=lambda _: threads.append(threading.current_thread()))
    with chat.streaming.send_text("Hi") as turn, ThreadPoolExecutor() as pool:
        next(turn.text)
        pool.submit(chat.stop).result()
        assert chat.snapshot.last_turn_aborted
    assert threads == [threading.current_thread()] * 2


def test_a_generator_can_be_read_by_one_thread_after_another():
    saved = []
    chat = scripted(CALLING, reply("a", "b"), tools={"tool": lambda: 1}, on_checkpoint=saved.append)

    def body():
        with chat.streaming.send_text("Hi") as turn:
            yield "entered"
            yield from turn.text

    pieces = body()
    for expected in "entered", "a", "b", None:
        with ThreadPoolExecutor() as pool:
            assert pool.submit(next, pieces, None).result() == expected
    assert saved[-1][-1].text == "ab"


async def test_it_works_where_a_loop_is_already_running(url):
    with BlockingChat(HttpChatTransport(url)) as chat:
        finishes = collect(chat.finishes)
        with chat.streaming.send_text("Hi") as turn:
            assert "cheapest" in "".join(turn.text)
        assert "Booked" in chat.approve(chat.pending_approvals[0]).reply.text
    assert len(finishes) == 2


def test_the_callers_context_reaches_tools_and_the_transport():
    user = contextvars.ContextVar("user")
    turns = iter([CALLING, reply("Hello ")])
    transport = ScriptedTransport(lambda _: [*next(turns)[:-1], *text(user.get(), id="u"), FINISH])
    user.set("ada")
    message = BlockingChat(transport, tools={"tool": lambda: user.get()}).send_text("Hi").reply
    assert (message.tool_calls()[0].output, message.text) == ("ada", "ada\n\nHello ada")


def test_callbacks_have_the_context_of_each_call_over_one_connection():
    user, seen = contextvars.ContextVar("user"), []
    options = dict.fromkeys(["on_finish", "on_checkpoint"], lambda _: seen.append(user.get()))
    with in_background(demo_server(speed=100)) as url:
        with BlockingChat(HttpChatTransport(url), **options) as chat:
            for name in "ada", "bo":
                user.set(name)
                chat.send_text("Hi")
    assert seen == ["ada"] * 4 + ["bo"] * 4


# Callbacks


def test_plain_callbacks_use_the_callers_sqlite_connection_in_order(caplog):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table log (what)")

        def note(what):
            db.execute("insert into log values (?)", [what])

        chat = scripted(
            ASKING,
            [ConnectionResetError()],
            endless()[1],
            on_checkpoint=lambda messages: note(len(messages)),
            on_finish=lambda _: note("finish"),
            on_error=lambda _: note("error"),
            on_stop=lambda: note("stop"),
        )
        chat.send_text("Hi")
        chat.approve(chat.pending_approvals[0])
        with chat.streaming.send_text("More") as turn:
            next(turn.text)
        chat.remove_last_exchange()
        log = [what for (what,) in db.execute("select what from log")]
    assert log == [1, 2, "finish", 2, "error", "finish", 3, 4, "stop", "finish", 2]
    assert caplog.text == ""


def test_a_slow_callback_holds_up_no_other_chat():
    is_saving, may_go_on = threading.Event(), threading.Event()
    slow = scripted(reply("Slow"), on_checkpoint=lambda _: (is_saving.set(), may_go_on.wait()))
    slow.turn("Hi").subscribe()  # No thread waits for this one.
    is_saving.wait()
    assert scripted(reply("Quick")).send_text("Hi").reply.text == "Quick"
    may_go_on.set()
    assert slow.idle().reply.text == "Slow"


def test_async_callbacks_are_done_when_the_call_returns():
    done = []

    async def note(what):
        await asyncio.sleep(0.01)
        done.append(threading.current_thread().name)

    scripted(reply("a"), on_finish=note, on_checkpoint=lambda m: note(m)).send_text("Hi")
    assert done == ["rxaisdk-loop"] * 3


def test_a_block_that_only_polls_lets_tools_run():
    chat = scripted(CALLING, reply("Done"), tools={"tool": lambda: 1}, on_checkpoint=len)
    with chat.streaming.send_text("Hi") as turn:
        while turn.snapshot.is_streaming:
            pass
    assert turn.reply.text == "Done"


def test_a_save_that_fails_is_raised_in_the_caller():
    saves = iter([1, 2])
    chat = scripted(ASKING, on_checkpoint=lambda _: 1 / next(saves, 0))
    chat.send_text("Hi")
    with pytest.raises(ChatError, match="on_checkpoint raised ZeroDivisionError"):
        chat.add_tool_approval_response("ok-c", True)


@pytest.mark.parametrize("error", [KeyboardInterrupt, Rerun])
@pytest.mark.parametrize("place", range(4))
def test_an_interrupted_save_is_made_again(error, place, caplog):
    saved, count = [], iter(range(99))

    def save(messages):
        if next(count) == place:
            raise error
        saved.append((threading.current_thread(), dump_messages(messages)))

    chat = scripted(ASKING, ANSWERED, on_checkpoint=save)
    with pytest.raises(error):
        chat.approve(chat.send_text("Hi").pending_approvals[0])
    assert not chat.snapshot.is_streaming
    assert {thread for thread, _ in saved} == {threading.current_thread()}
    assert load_messages(saved[-1][1]) == chat.snapshot.messages
    assert caplog.text == ""


def test_ctrl_c_at_any_line_of_a_call_leaves_the_chat_usable():
    def interrupt_at(count):
        def trace(frame, event, _):
            nonlocal count
            if not frame.f_globals.get("__name__", "").startswith("rxaisdk.blocking"):
                return None
            count -= event == "line"
            if count < 0:
                raise KeyboardInterrupt
            return trace

        return trace

    transport, saved = ScriptedTransport(lambda _: reply("a", "b")), []
    tracer = sys.gettrace()
    for count in itertools.count():
        chat = BlockingChat(transport, on_checkpoint=saved.append)
        chat.idle()
        try:
            sys.settrace(interrupt_at(count))
            chat.send_text("Hi")
            break
        except KeyboardInterrupt:
            assert not chat.snapshot.is_streaming
        finally:
            sys.settrace(tracer)
        assert chat.send_text("More").messages == saved[-1]
    assert count > 50


def test_a_subscribers_exit_goes_to_the_caller_and_the_loop_lives_on():
    chat = scripted(reply("a"), reply("b"))
    chat.events.take(1).subscribe(lambda _: sys.exit(3))
    with pytest.raises(SystemExit):
        chat.send_text("Hi")
    assert scripted(reply("c")).send_text("Hi").reply.text == "c"


def test_a_task_that_exits_does_not_end_the_loop():
    async def leave():
        sys.exit(3)

    chat = scripted(reply("a"), reply("b"))
    tasks = collect(chat.finishes.take(1).map(lambda _: asyncio.ensure_future(leave())))
    assert [chat.send_text("Hi").reply.text for _ in "ab"] == ["a", "b"]
    assert tasks[0].exception().code == 3


# Calls that would wait for themselves

WAITS = {
    "send_text": lambda chat: chat.send_text("Again"),
    "streaming": lambda chat: chat.streaming.send_text("Again").__enter__(),
    "idle": lambda chat: chat.idle(),
    "close": lambda chat: chat.close(),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize(
    "place", ["subscriber", "async", "tool", "on_checkpoint", "on_finish", "another chat"]
)
def test_a_call_that_would_deadlock_raises(place, wait):
    errors = SimpleQueue()

    def attempt(_=None):
        with pytest.raises(RuntimeError, match="cannot") as raised:
            WAITS[wait](chat)
        errors.put(raised.value)

    async def attempt_async(_):
        attempt()

    options = {
        "async": {"on_finish": attempt_async},
        "tool": {"tools": {"tool": attempt}},
        "on_checkpoint": {"on_checkpoint": attempt},
        "on_finish": {"on_finish": attempt},
        "another chat": {"on_finish": lambda _: scripted([], on_finish=attempt).send_text("Hi")},
    }
    chat = scripted(CALLING, reply("Done"), **{"tools": {"tool": str}} | options.get(place, {}))
    if place == "subscriber":
        chat.finishes.subscribe(attempt)
    assert chat.send_text("Hi").reply.text == "Done"
    assert not errors.empty()
    assert len(chat.idle().messages) == 2


def test_a_tool_can_wait_for_another_chat():
    tools = {"tool": lambda: scripted(reply("Inner")).send_text("Hi").reply.text}
    snapshot = scripted(CALLING, reply("Done"), tools=tools).send_text("Hi")
    assert snapshot.reply.tool_calls()[0].output == "Inner"


def test_plain_methods_work_in_a_subscriber_a_tool_and_a_callback(caplog):
    chat = scripted(ASKING, ANSWERED)
    chat.approvals.subscribe(chat.approve)
    assert chat.send_text("Hi").reply.text == "Done"

    chat = scripted(CALLING, tools={"tool": lambda: chat.stop()})
    assert chat.send_text("Hi").last_turn_aborted

    chat = scripted([ConnectionResetError()], on_error=lambda _: chat.remove_last_exchange())
    chat.send_text("Hi")
    assert chat.snapshot.messages == ()
    assert caplog.text == ""


def test_a_block_that_is_collected_on_the_loops_thread_stops_its_turn():
    response, body = endless()
    chat, other = scripted(body), scripted(reply("a"))

    def pieces():
        with chat, chat.streaming.send_text("Hi") as turn:
            yield from turn.text

    held = [pieces()]
    next(held[0])
    other.finishes.subscribe(lambda _: held.clear())
    other.send_text("Hi")
    response.is_closed.wait()
    assert chat.snapshot.last_turn_aborted


# Lifetime


def backend(log):
    @asynccontextmanager
    async def lifespan(_):
        log.append("startup")
        yield {"answers": iter([ASKING, ANSWERED, ASKING])}
        log.append("shutdown")

    app = FastAPI(lifespan=lifespan)

    @app.post("/api/chat")
    def route(request: Request):
        return Response(sse(*next(request.state.answers)), headers=HEADERS)

    return app


def test_with_runs_an_asgi_apps_lifespan():
    log = []
    with BlockingChat(AsgiTransport(backend(log))) as chat:
        chat.send_text("Hi")
        with chat.streaming.respond_to_approvals([ApprovalDecision("ok-c", True)]) as turn:
            assert list(turn.text) == ["Done"]
        assert log == ["startup"]
    assert log == ["startup", "shutdown"]


def test_in_background_shares_one_lifespan_among_chats():
    log = []
    with in_background(AsgiTransport(backend(log))) as transport:
        with BlockingChat(transport) as chat:
            chat.approve(chat.send_text("Hi").pending_approvals[0])
        assert BlockingChat(transport).send_text("Hi").pending_approvals
    assert log == ["startup", "shutdown"]


@pytest.mark.parametrize("step", ["enter", "exit"])
def test_in_background_raises_what_the_manager_does(step):
    @asynccontextmanager
    async def manager():
        async with asyncio.timeout(60):  # This one must be left by the task that entered it.
            if step == "exit":
                yield
        raise KeyError(step)

    with pytest.raises(KeyError, match=step), in_background(manager()):
        assert step == "exit"


def test_a_dropped_chat_is_collected_though_its_callback_refers_to_it(url, caplog):
    class App:
        def __init__(self):
            self.transport = HttpChatTransport(url)
            self.chat = BlockingChat(self.transport, on_checkpoint=self.save)

        def save(self, messages):
            self.saved = messages

    app = App()
    with app.chat.streaming.send_text("Hi") as turn:
        next(turn.text)
    app.chat.send_text("Hi")
    references = [weakref.ref(held) for held in (app, app.chat, app.transport)]
    del app, turn
    scripted().idle()  # The loop has let go of the last call when it takes the next.
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    assert caplog.text == ""


# The surface


def public(cls):
    return {name for name in vars(cls) if not name.startswith("_")}


def test_it_has_all_that_the_controller_has_with_the_same_parameters():
    assert public(BlockingChat) - {"background", "close", "streaming"} == public(ChatController) - {
        "aclose"
    }
    assert public(BlockingTurn) - {"wait"} == public(Turn) - {"send", "throw", "close"}
    methods = {n for n in public(ChatController) if callable(getattr(ChatController, n))}
    signatures = {n: inspect.signature(getattr(ChatController, n)) for n in {*methods, "__init__"}}
    assert public(Streaming) == {n for n in methods if signatures[n].return_annotation is Turn}
    assert public(Background) == (methods - {"aclose", "turn"}) | {"close"}
    for cls in BlockingChat, Streaming, Background:
        for name in public(cls) & methods:
            assert inspect.signature(getattr(cls, name)).parameters == signatures[name].parameters
    assert inspect.signature(BlockingChat) == inspect.signature(ChatController)
    for cls in BlockingChat, Streaming, BlockingTurn:
        assert all(getattr(cls, name).__doc__ for name in public(cls))


@pytest.mark.process
def test_a_users_type_checker_sees_the_controllers_parameters():
    command = [sys.executable, "-m", "mypy", "--strict", "tests/blocking/typing_checks.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_disposing_a_subscription_drops_no_other():
    chat, kept, interval = BlockingChat(ScriptedTransport([[FINISH]])), [], sys.getswitchinterval()
    doomed = [chat.events.subscribe() for _ in range(500)]
    chat.idle()
    sys.setswitchinterval(1e-6)
    try:
        for subscription in doomed:
            kept += [collect(chat.events), collect(chat.events)]
            subscription.dispose()
    finally:
        sys.setswitchinterval(interval)
    chat.send_text("Hi")
    assert set(map(len, kept)) == {2}
