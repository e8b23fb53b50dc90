"""`BlockingChat` in processes of its own: Ctrl-C, the exit, forks, and a kernel."""

import math
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from rxaisdk.blocking import in_background
from rxaisdk.testing import demo_server

pytestmark = pytest.mark.process

ROOT = Path(__file__).parents[2]
PRELUDE = """
import asyncio, gc, os, sys, threading, warnings
from rxaisdk.blocking import BlockingChat, in_background
from rxaisdk.testing import ScriptedTransport, demo_server
from rxaisdk.transports import HttpChatTransport
warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
QUICK, STUCK = sys.argv[1:]

def in_child(work):
    if not (child := os.fork()):
        work()
        gc.collect()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(scope="module")
def start():
    def start(script):
        command = [sys.executable, "-uX", "dev", "-c", PRELUDE + textwrap.dedent(script)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*command, quick, stuck], cwd=ROOT, text=True, **pipes)

    with in_background(demo_server(speed=math.inf)) as quick:
        with in_background(demo_server(speed=1e-9)) as stuck:
            yield start


def output_of(process):
    """Its lines, once it has ended well and without a word of warning."""
    with process:
        try:
            out, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    complaints = [line for line in errors.splitlines() if not line.startswith("Executing <")]
    assert (process.returncode, complaints) == (0, [])
    return out.splitlines()


def test_no_thread_starts_before_first_use_and_the_exit_needs_no_close(start):
    script = """
        chat = BlockingChat(HttpChatTransport(QUICK))
        print(chat.snapshot.status, threading.active_count())
        chat.send_text("Hi")
        BlockingChat(HttpChatTransport(QUICK)).__enter__().send_text("Hi")
        gc.collect()

        def pieces():
            with BlockingChat(HttpChatTransport(STUCK)) as chat, chat.streaming.send_text("Hi"):
                with in_background(demo_server()):
                    yield
        suspended = pieces()
        next(suspended)
    """
    assert output_of(start(script)) == ["ready 1"]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_turn_under_way_at_the_exit_is_stopped_and_saved(start, kind):
    script = f"""
        async def answer():
            yield {{"type": "text-delta", "id": "t", "delta": "Hal"}}
            has_text.set()
            await asyncio.Event().wait()

        {kind} save(messages):
            {"await asyncio.sleep(0.05)" if "async" in kind else "pass"}
            print([message.text for message in messages])

        has_text = threading.Event()
        BlockingChat(ScriptedTransport([answer()]), on_checkpoint=save).turn("Hi").subscribe()
        has_text.wait()
    """
    assert output_of(start(script)) == ["['Hi']", "['Hi', 'Hal']"]


def test_a_thread_goes_on_chatting_after_the_main_thread_has_ended(start):
    script = """
        def converse():
            threading.main_thread().join()
            chat = BlockingChat(HttpChatTransport(QUICK.replace("127.0.0.1", "localhost")))
            print(chat.send_text("Hi").raise_for_error().status)
            call = {"type": "tool-input-available", "toolCallId": "c", "toolName": "t", "input": {}}
            chat = BlockingChat(ScriptedTransport([[call], []]), tools={"t": lambda: "ran"})
            print(chat.send_text("Hi").reply.tool_calls()[0].output)
        threading.Thread(target=converse).start()
    """
    assert output_of(start(script)) == ["ready", "ran"]


@posix_only
@pytest.mark.parametrize(
    "call", ["chat.send_text('Hi')", "with chat.streaming.send_text('Hi') as t: list(t.text)"]
)
def test_ctrl_c_stops_the_turn_and_leaves_the_chat_usable(start, call):
    process = start(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        async def answer():
            yield {{"type": "text-delta", "id": "t", "delta": "Hal"}}
            print("streaming")
            try:
                await asyncio.Event().wait()
            finally:
                print("closed")

        more = [{{"type": "text-delta", "id": "t", "delta": "More"}}, {{"type": "finish"}}]
        chat = BlockingChat(ScriptedTransport([answer(), more]))
        try:
            {call}
        except KeyboardInterrupt:
            print(chat.snapshot.last_turn_aborted)
        print([message.text for message in chat.send_text("Go on").messages])
    """)
    assert process.stdout.readline() == "streaming\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == ["closed", "True", "['Hi', 'Hal', 'Go on', 'More']"]


@posix_only
def test_a_chat_made_before_a_fork_works_in_both_processes(start):
    script = """
        def approve():
            print("Booked" in chat.approve(chat.pending_approvals[0]).reply.text)
            print(unused.send_text("Hi").status)

        unused = BlockingChat(HttpChatTransport(QUICK))
        with BlockingChat(HttpChatTransport(QUICK), on_checkpoint=len) as chat:
            chat.finishes.subscribe(lambda details: print(details.finish_reason))
            chat.send_text("Hi")
            in_child(lambda: (in_child(approve), approve()))
            approve()
    """
    assert output_of(start(script)) == ["tool-calls", *["stop", "True", "ready"] * 3]


@posix_only
def test_a_turn_under_way_at_a_fork_stays_with_the_parent(start):
    script = """
        def child():
            try:
                next(turn.text)
            except RuntimeError as error:
                print(error)
            print(chat.snapshot.status, chat.id)
            print(chat.send_text("More").status, len(chat.snapshot.messages))

        async def answer(request):
            yield {"type": "text-delta", "id": "t", "delta": "Hal"}
            if len(request.messages) == 1:
                await asyncio.to_thread(may_go_on.wait)
            yield {"type": "finish"}

        may_go_on = threading.Event()
        chat = BlockingChat(ScriptedTransport(answer), id="c")
        with chat, chat.streaming.send_text("Hi") as turn:
            next(turn.text)
            in_child(child)
            may_go_on.set()
            print(turn.wait().status, len(chat.send_text("More").messages))
    """
    assert output_of(start(script)) == [
        "this turn began before the fork, and belongs to the parent process",
        "ready c",
        "ready 4",
        "ready 4",
    ]


@posix_only
def test_a_child_leaves_the_parents_open_stream_alone(start):
    script = """
        with in_background(demo_server(speed=5)) as url:
            with BlockingChat(HttpChatTransport(url)).streaming.send_text("Hi") as turn:
                next(turn.events)
                in_child(lambda: print(BlockingChat(HttpChatTransport(url)).send_text("Hi").status))
                print("".join(turn.text).endswith("cheapest."))
    """
    assert output_of(start(script)) == ["ready", "True"]


def test_it_works_in_a_jupyter_kernel():
    import nbformat
    from nbclient import NotebookClient

    cell = """
        from rxaisdk.blocking import BlockingChat, in_background
        from rxaisdk.testing import demo_server
        from rxaisdk.transports import HttpChatTransport

        with in_background(demo_server(speed=100)) as url:
            chat = BlockingChat(HttpChatTransport(url))
            chat.send_text("Hi")
            print(chat.approve(chat.pending_approvals[0]).reply.text)
    """
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(cell))])
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": ROOT}}).execute()
    assert "Booked" in "".join(output.text for output in notebook.cells[0].outputs)
