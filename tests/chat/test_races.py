"""A state machine that interleaves commands, arriving chunks and unruly subscribers."""

import asyncio
import logging
from contextlib import suppress
from itertools import count, pairwise

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from rxaisdk import (
    ApprovalDecision,
    ChatController,
    Reconnect,
    ToolState,
    dump_messages,
    load_messages,
)

from ..support.streams import (
    DONE,
    FINISH,
    STEP,
    VirtualTimeLoop,
    Wire,
    ask,
    call,
    calls,
    data,
    delta,
    output,
    scripted,
    sse,
    start,
    text,
)

COMMANDS = [
    "send",
    "send",
    "stop",
    "regenerate",
    "approve",
    "respond",
    "resume",
    "continue",
    "retry",
    "seed",
    "cancel",
    "turn",
]
CHUNKS = ["start", "text", "ask", "tool", "data", "finish", "finish", "error", "cut", "bad"]


class Complaints(logging.Handler):
    def __init__(self):
        super().__init__()
        self.unexpected = []

    def emit(self, record):
        if not (record.exc_info and record.exc_info[0] is ZeroDivisionError):
            self.unexpected.append(self.format(record))


class Races(RuleBasedStateMachine):
    @initialize(reconnects=st.booleans())
    def open(self, reconnects):
        self.loop, self.wire, self.numbers = VirtualTimeLoop(), Wire(), count()
        self.complaints = Complaints()
        for name in "rxaisdk", "asyncio":
            logging.getLogger(name).addHandler(self.complaints)
        # Or pytest would format a traceback for each snapshot, from the subscriber that raises.
        logging.getLogger("rxaisdk").propagate = False
        self.finishes, self.snapshots, self.runs = [], [], []
        self.chat = ChatController(
            self.wire,
            on_finish=self.finishes.append,
            tools={"local": self.local},
            reconnect=Reconnect(attempts=1, delay=0) if reconnects else None,
        )
        self.tasks, self.turns, self.armed = [], [], []
        self.kept = set()  # The user messages that must not be lost.
        self.may_deny = set()  # The calls that were open when the user sent a message.
        self.restarts = 0  # A regenerate ends one turn and starts the next with no pause between.
        self.retries, self.resumes, self.closed = 0, 0, False
        self.chat.snapshots.subscribe(lambda _: 1 / 0)
        self.chat.snapshots.subscribe(lambda _: self.armed and self.command(self.armed.pop()))
        self.chat.snapshots.subscribe(self.snapshots.append)

    async def local(self, id):
        self.runs.append(id)

    def run(self, ticks, action=lambda: None):
        async def main():
            action()
            for _ in range(ticks):
                await asyncio.sleep(0)
                assert len(self.wire.open) <= 1
                if self.loop.is_idle():
                    break

        self.loop.run_until_complete(main())

    def user_texts(self):
        snapshot = self.chat.snapshot
        return [m.text for m in (*snapshot.messages, *snapshot.queued) if m.role == "user"]

    def sending(self):
        text = f"u{next(self.numbers)}"
        self.kept.add(text)
        if not self.chat.snapshot.is_streaming:
            self.may_deny |= {part.tool_call_id for part in calls(self.chat.snapshot.messages)}
        return text

    async def awaited(self, name):
        chat = self.chat
        if self.closed:
            return
        if name == "send":
            text = self.sending()
            try:
                await chat.send_text(text)
            except asyncio.CancelledError:
                self.kept.discard(text)
        elif name == "regenerate" and chat.snapshot.messages:
            self.restarts += chat.snapshot.is_streaming
            await chat.regenerate()
        elif name == "respond":
            await chat.respond_to_approvals(
                [ApprovalDecision(a.approval_id, True) for a in chat.pending_approvals]
            )
        elif name == "resume":
            self.resumes += 1
            await chat.resume_stream()
        elif name == "continue":
            self.retries += 1
            await chat.continue_turn()
        elif name == "retry" and chat.snapshot.can_retry:
            self.retries += 1
            await chat.retry_turn()

    def command(self, name):
        chat = self.chat
        if self.closed:
            return
        if name == "stop":
            chat.stop()
        elif name == "approve":
            for approval in chat.pending_approvals[:1]:
                chat.approve(approval)
        elif name == "seed":
            self.kept.clear()
            chat.seed_messages([])
        elif name == "cancel":
            for task in [task for task in self.tasks if not task.done()][-1:]:
                task.cancel()
        elif name == "turn":
            self.turns.append(ended := [])
            chat.turn(self.sending()).subscribe(
                on_error=ended.append, on_completed=lambda: ended.append(None)
            )
        else:
            self.tasks.append(self.loop.create_task(self.awaited(name)))

    @rule(name=st.sampled_from(COMMANDS), ticks=st.sampled_from([0, 1, 3, 30]))
    def give(self, name, ticks):
        self.run(ticks, lambda: self.command(name))

    @rule(name=st.sampled_from(COMMANDS))
    def have_a_subscriber_give(self, name):
        self.armed.append(name)

    @rule(
        names=st.lists(st.sampled_from(CHUNKS), min_size=1, max_size=4),
        ticks=st.sampled_from([0, 1, 30]),
    )
    def receive(self, names, ticks):
        for queue in self.wire.open:
            for name in names:
                id = f"c{next(self.numbers)}"
                items = {
                    "start": [sse(start(f"m{len(self.wire.requests) % 3}"))],
                    "text": [sse(delta("a"), delta("b"))],
                    "ask": [sse(STEP, call(id), ask(id))],
                    "tool": [sse(call(id, "local", id))],
                    "data": [sse(data("a", id, id="x"))],
                    "finish": [sse(FINISH, DONE), None],
                    "error": [sse({"type": "error", "errorText": "x"}), None],
                    "cut": [ConnectionResetError()],
                    "bad": [b"data: {\n\n"],
                }
                for item in items[name]:
                    queue.put_nowait(item)
        self.run(ticks)

    @rule(asks=st.booleans(), failure=st.sampled_from(["before", "after"]))
    def lose_a_continuation_and_replay_the_response_before_it(self, asks, failure):
        self.armed.clear()
        self.run(30, self.chat.stop)
        self.wire.has_stream = True
        self.run(30, lambda: self.command("send"))
        if self.chat.snapshot.queued:
            return
        id = f"c{next(self.numbers)}"
        opening = start(f"m-{id}")
        previous = sse(opening, STEP, delta(id), call(id, "local", id), *[ask(id)] * asks, FINISH)
        self.write(previous, None)
        self.run(30, lambda: self.command("approve"))
        self.write(*[sse(opening)] * (failure == "after"), ConnectionResetError())
        self.run(30, lambda: self.command("resume"))
        self.write(previous, None)
        snapshot = self.chat.snapshot
        assert (snapshot.reply.text, snapshot.status, self.runs.count(id)) == (id, "error", 1)
        assert snapshot.pending_approvals == ()

    def write(self, *items):
        (queue,) = self.wire.open
        for item in items:
            queue.put_nowait(item)
        self.run(60)

    @rule(order=st.permutations("ab"), survived=st.integers(0, 7), ticks=st.sampled_from([1, 30]))
    def kill_at_any_event_and_recover_from_the_last_checkpoint(self, order, survived, ticks):
        """A second process, which dies while the server acts on two decisions."""
        ids, wire, stored, heard = [f"{name}{next(self.numbers)}" for name in order], Wire(), [], []
        asking = [start("m"), STEP, *map(call, sorted(ids)), *map(ask, sorted(ids)), FINISH]
        doomed = ChatController(wire, on_checkpoint=lambda m: stored.append(dump_messages(m)))
        doomed.events.subscribe(heard.append)

        async def live_and_die():
            async with doomed.send_text("Pay both") as turn:
                await wire.write(*asking, end=True)
                await turn
            for approval in doomed.pending_approvals:
                doomed.approve(approval)
            await wire.write()
            wire.open[0].put_nowait(
                sse(*[start("m"), *map(output, ids), STEP, *text("Paid")][:survived])
            )
            for _ in range(ticks):
                await asyncio.sleep(0)
            last, paid = stored[-1], {e.tool_call_id for e in heard if e.type == output()["type"]}
            await doomed.aclose()
            chat, transport = scripted([start("m"), FINISH], messages=load_messages(last))
            assert chat.snapshot.can_retry
            await chat.retry_turn()
            return paid, calls(transport.requests[0].messages)

        paid, sent = self.loop.run_until_complete(live_and_die())
        unpaid = {c.tool_call_id for c in sent if c.state is ToolState.APPROVAL_RESPONDED}
        assert (len(sent), unpaid) == (2, set(ids) - paid)

    @rule(has_stream=st.booleans())
    def change_what_a_resume_finds(self, has_stream):
        self.wire.has_stream = has_stream

    @rule()
    def nothing_changes_after_stop(self):
        self.armed.clear()
        self.run(2)  # Commands that were given as tasks have now begun.
        self.run(0, self.chat.stop)
        stopped, sent = self.chat.snapshot, len(self.wire.requests)
        self.receive(["text", "finish"], 30)
        assert (self.chat.snapshot, len(self.wire.requests), self.wire.open) == (stopped, sent, [])
        assert all(task.done() for task in self.tasks)

    @invariant()
    def no_message_is_doubled_or_lost(self):
        snapshot = self.chat.snapshot
        ids = [message.id for message in (*snapshot.messages, *snapshot.queued)]
        assert len(ids) == len(set(ids))
        texts = self.user_texts()
        assert texts == sorted(set(texts), key=lambda text: int(text[1:]))
        assert self.kept <= set(texts) or any(
            task.cancelling() for task in self.tasks if not task.done()
        )
        assert self.snapshots[-1] == snapshot

    @invariant()
    def no_call_is_denied_by_the_queue_or_run_twice(self):
        denied = {
            c.tool_call_id
            for c in calls(self.chat.snapshot.messages)
            if c.state is ToolState.OUTPUT_DENIED
        }
        assert denied <= self.may_deny
        assert len(self.runs) == len(set(self.runs))

    @invariant()
    def no_answer_is_resent_unasked(self):
        sent, repeats = set(), 0
        for request in self.wire.requests:
            answered = {
                c.tool_call_id
                for c in calls(request.messages[-1:])
                if c.state is ToolState.APPROVAL_RESPONDED
            }
            results = {
                (c.tool_call_id,) for c in calls(request.messages[-1:]) if c.tool_name == "local"
            }
            repeats += (
                bool(answered)
                and answered | results <= sent
                and request.trigger == "submit-message"
            )
            sent |= answered | results
        assert repeats <= self.retries

    def teardown(self):
        if not hasattr(self, "chat"):
            return
        self.closed = True
        try:
            self.loop.run_until_complete(self.chat.aclose())
            self.run(30)
            for task in self.tasks:
                with suppress(asyncio.CancelledError):
                    task.result()  # Every await has returned.
            assert all(len(ended) == 1 for ended in self.turns)
            assert (self.wire.open, asyncio.all_tasks(self.loop), self.complaints.unexpected) == (
                [],
                set(),
                [],
            )
            flags = [snapshot.is_streaming for snapshot in self.snapshots]
            ends = sum(before and not after for before, after in pairwise(flags))
            # A resume that brings nothing has no finish.
            assert 0 <= ends + self.restarts - len(self.finishes) <= self.resumes
        finally:
            for name in "rxaisdk", "asyncio":
                logging.getLogger(name).removeHandler(self.complaints)
            logging.getLogger("rxaisdk").propagate = True
            self.loop.close()


TestRaces = Races.TestCase
TestRaces.settings = settings(max_examples=150, stateful_step_count=40)
