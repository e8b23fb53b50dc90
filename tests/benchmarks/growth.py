"""Each shape of work at a size and at ten times that: the time for one item should stay."""

import asyncio
import gc
import json
import time

from rxaisdk import (
    ApprovalDecision,
    ChatController,
    Reconnect,
    UIMessage,
    last_assistant_message_is_complete_with_tool_calls,
    read_message,
)
from rxaisdk import operators as ai
from rxaisdk.testing import ScriptedTransport

from ..support.streams import FINISH, STEP, USER, ask, call, data, delta, output, sse, start, text
from . import peer, workloads

SHAPES = {}


def shape(name, size):
    """`make(count)` prepares, and returns the coroutine to time."""
    return lambda make: SHAPES.setdefault(name, (size, make))


def chat_of(*turns, resumes=(), **options):
    bodies = [[sse(*turn)] for turn in turns], [[sse(*turn)] for turn in resumes]
    chat = ChatController(ScriptedTransport(bodies[0], resumes=bodies[1]), **options)
    chat.snapshots.subscribe(peer.ignore)
    chat.approvals.subscribe(peer.ignore)
    return chat


def asking(count):
    return [
        start("m"),
        STEP,
        *(c for n in range(count) for c in (call(f"{n}"), ask(f"{n}"))),
        FINISH,
    ]


def results(count):
    return [start("m"), *(output(f"{n}") for n in range(count)), FINISH]


def yes(count):
    return [ApprovalDecision(f"ok-{n}", True) for n in range(count)]


def loaded(chunks):
    return [USER, UIMessage.from_json(json.loads(json.dumps(read_message(chunks).to_json())))]


def steps(count):
    each = ([STEP, *text(*"abcdefgh"), call(f"{n}"), output(f"{n}")] for n in range(count))
    return [start("m"), *(chunk for step in each for chunk in step)]


@shape("Open approvals", 200)
def _(count):
    return chat_of(asking(count)).send_text("Go")


@shape("Approvals that a subscriber answers", 200)
def _(count):
    chat = chat_of(asking(count), results(count))
    chat.approvals.subscribe(chat.approve)
    return chat.send_text("Go")


@shape("Approvals answered in one batch", 200)
def _(count):
    chat = chat_of(results(count), messages=loaded(asking(count)))
    return chat.respond_to_approvals(yes(count))


@shape("Approvals answered one by one, between turns", 200)
def _(count):
    chat = chat_of(results(count), messages=loaded(asking(count)))

    async def answer():
        for approval in chat.pending_approvals:
            chat.approve(approval)
        return await chat.idle()

    return answer()


@shape("Results for calls in an earlier message", 200)
def _(count):
    chat = chat_of(results(count)[1:], messages=loaded(asking(count)))
    return chat.respond_to_approvals(yes(count), user_text="Go on")


@shape("Inferred approvals", 200)
def _(count):
    calls = [call(f"{n}") for n in range(count)]
    return chat_of([*calls, FINISH], infer_approval_on_finish=True).send_text("Go")


@shape("Client tools in one response", 200)
def _(count):
    async def tool(arguments):
        return arguments

    calls = [call(f"{n}") for n in range(count)]
    return chat_of([*calls, FINISH], [FINISH], tools={"tool": tool}).send_text("Go")


@shape("Outputs added by hand", 200)
def _(count):
    history = loaded([*(call(f"{n}") for n in range(count)), FINISH])
    chat = chat_of([FINISH], messages=history)

    async def answer():
        for n in range(count):
            chat.add_tool_output(f"{n}", n)
        return await chat.continue_turn()

    return answer()


@shape("Steps of a loaded chat that a resume replays", 40)
def _(count):
    whole = [*steps(count), STEP, *text("x", "y"), FINISH]
    return chat_of(resumes=[whole], messages=loaded([*whole[:-3], FINISH])).resume_stream()


@shape("Steps of a loaded chat before the one that a resume replays", 40)
def _(count):
    last = [STEP, *text("x", "y"), FINISH]
    history = loaded([*steps(count), *last[:-3], FINISH])
    return chat_of(resumes=[[start("m"), *last]], messages=history).resume_stream()


@shape("Steps that a reconnect replays", 40)
def _(count):
    whole = [*steps(count), FINISH]
    return chat_of(whole[:-2], resumes=[whole], reconnect=Reconnect(delay=0)).send_text("Go")


@shape("Steps that are reset", 200)
def _(count):
    step = [STEP, *text("a"), {"type": "reset-step"}, *text("b")]
    return chat_of([*step * count, FINISH]).send_text("Go")


@shape("Text parts that are open at once", 200)
def _(count):
    return chat_of([*[delta("a", f"{n}") for n in range(count)] * 5, FINISH]).send_text("Go")


@shape("Data parts, each with an id of its own", 1000)
def _(count):
    return chat_of([*(data("row", n, id=f"{n}") for n in range(count)), FINISH]).send_text("Go")


@shape("Snapshots that read a large output", 1000)
def _(count):
    rows = [{"n": n, "text": "x" * 80} for n in range(2 * count)]
    chat = chat_of([call(), output(value=rows), *text(*"a" * count), FINISH])
    chat.snapshots.subscribe(lambda s: s.reply and s.reply.parts[0].output)
    return chat.send_text("Go")


@shape("Metadata chunks after a long history", 200)
def _(count):
    chunks = [{"type": "message-metadata", "messageMetadata": {"n": n}} for n in range(count)]
    return chat_of([*chunks, FINISH], messages=workloads.history(count)).send_text("Go")


@shape("Steps, with `tool_calls` watching", 40)
def _(count):
    chat = chat_of([*steps(count), FINISH])
    chat.snapshots.pipe(ai.tool_calls()).subscribe()
    return chat.send_text("Go")


@shape("Metadata chunks that each add a key", 200)
def _(count):
    keys = ({"steps": {f"{n}": n}} for n in range(count))
    chunks = (({"type": "message-metadata", "messageMetadata": k}, delta("a")) for k in keys)
    return chat_of([*(c for pair in chunks for c in pair), FINISH]).send_text("Go")


@shape("Open approvals that share a call's id", 200)
def _(count):
    chunks = ((STEP, call(), ask(approvalId=f"{n}")) for n in range(count))
    return chat_of([*(c for step in chunks for c in step), FINISH]).send_text("Go")


@shape("Outputs added by hand, under a predicate", 200)
def _(count):
    options = {"send_automatically_when": last_assistant_message_is_complete_with_tool_calls}
    history = loaded([*(call(f"{n}") for n in range(count)), FINISH])
    chat = chat_of([STEP, FINISH], messages=history, **options)

    async def answer():
        for n in range(count):
            chat.add_tool_output(f"{n}", n)
        return await chat.idle()

    return answer()


@shape("Steps that all look alike, in a replay that differs", 40)
def _(count):
    alike = [start("m"), *[STEP, *text("a"), call(), output()] * count]
    history = loaded([*alike, STEP, *text("x")[:-1], FINISH])
    replay = [*alike[:-6], STEP, *text("other"), FINISH]
    return chat_of(resumes=[replay], messages=history).resume_stream()


def micros(make, count):
    async def once():
        work = make(count)
        gc.collect()
        before = time.process_time()
        (await work).raise_for_error()
        return (time.process_time() - before) * 1e6 / count

    return min(asyncio.run(once()) for _ in range(5))


def report():
    print("| Shape | Size | µs each | At ten times the size | Growth |\n|---|--:|--:|--:|--:|")
    for make in workloads.ALL:
        (small, _), (large, _) = peer.ours(make()), peer.ours(make(10), runs=5)
        row(make().name, len(make().events), small, large)
    for name, (size, make) in SHAPES.items():
        row(name, size, micros(make, size), micros(make, 10 * size))


def row(name, size, small, large):
    print(f"| {name} | {size:,} | {small:.1f} | {large:.1f} | {large / small:.2f} |", flush=True)
