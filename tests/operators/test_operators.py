"""Marble tests of each operator, on virtual time."""

import asyncio
import threading
from dataclasses import dataclass
from itertools import accumulate
from random import Random

import pytest
import reactivex as rx
from reactivex import operators as ops
from reactivex.subject import Subject
from reactivex.testing import ReactiveTest, TestScheduler

from rxaisdk import (
    ChatConnectionError,
    ChatController,
    ChatProtocolError,
    ChatSnapshot,
    ChatValueError,
    ToolUIPart,
    apply_event,
    iterate,
)
from rxaisdk import operators as ai
from rxaisdk.testing import ScriptedTransport

from ..support.generate import valid_turn
from ..support.streams import (
    DONE,
    FINISH,
    START,
    STEP,
    call,
    collect,
    data,
    delta,
    events,
    output,
    reply,
    run_in_virtual_time,
    sse,
    streamed_input,
    text,
    texts,
)

BROKEN = ChatConnectionError("broken")


def marbles(diagram, operator, **values):
    """Run `diagram`, one tick a character, through `operator`. Give (tick, value) pairs.

    It subscribes twice, which shows that no state is shared between subscriptions.
    """
    scheduler = TestScheduler()
    makers = {"|": ReactiveTest.on_completed, "#": lambda tick: ReactiveTest.on_error(tick, BROKEN)}
    notes = [
        makers[char](tick) if char in makers else ReactiveTest.on_next(tick, values.get(char, char))
        for tick, char in enumerate(diagram)
        if char != "-"
    ]
    passed_on = []

    def source(given):
        passed_on.append(given)
        return scheduler.create_cold_observable(notes)

    observable = rx.defer(source).pipe(operator)
    runs = [], []
    for run in runs:

        def note(value, run=run):
            run.append((scheduler.clock, value))

        observable.subscribe(note, note, lambda note=note: note("|"), scheduler=scheduler)
    scheduler.advance_to(len(diagram) + 50)
    assert repr(runs[0]) == repr(runs[1])
    assert passed_on == [scheduler] * 2
    return runs[0]


def event_marbles(diagram, operator, **chunks):
    return marbles(diagram, operator, **{key: events(chunk)[0] for key, chunk in chunks.items()})


def snapshot_marbles(diagram, operator, **chunks):
    return event_marbles(diagram, rx.compose(ai.scan_snapshots(), operator), **chunks)


def test_sse_lines():
    lines = marbles("-a-b-c|", ai.sse_lines(), a=b"da", b=b"ta: 1\r", c=b"\n\r\nlast")
    assert lines == [(3, "data: 1"), (5, ""), (6, "last"), (6, "|")]


def test_parse_events_and_to_sse():
    wire = rx.compose(ai.parse_events(), ai.to_sse())
    relayed = marbles("-a-b-c#", wire, a='data: {"type": "new", "x": 1}', b="", c="data: [DONE]")
    assert relayed == [(3, b'data: {"type":"new","x":1}\n\n'), (6, DONE), (6, BROKEN)]


def test_scan_snapshots_skips_what_changes_nothing():
    shown = ops.map(lambda snapshot: (snapshot.status, texts(snapshot)))
    chunks = {"s": START, "a": delta("a"), "p": data("ping", 1, transient=True), "f": FINISH}
    assert snapshot_marbles("-s-a-p-f-#", shown, **chunks) == [
        (3, ("streaming", ["a"])),
        (9, ("ready", ["a"])),
        (9, "|"),
    ]


def test_a_broken_stream_fails_after_its_snapshots_and_a_failed_one_completes():
    def run(*chunks):
        return collect(
            rx.just(sse(*chunks)).pipe(ai.sse_lines(), ai.parse_events(), ai.scan_snapshots())
        )

    *snapshots, error = run(delta("a"), delta("b"), b"data: {\n\n", delta("c"))
    assert [texts(snapshot) for snapshot in snapshots] == [["a"], ["ab"]]
    assert isinstance(error, ChatProtocolError)
    assert [s.status for s in run(delta("a"), {"type": "error", "errorText": "x"})] == [
        "streaming",
        "error",
    ]


def test_the_bare_scan_gives_the_same_snapshot():
    source = rx.from_iterable(events(*reply("a"), DONE))
    assert (
        collect(source.pipe(ops.scan(apply_event, ChatSnapshot())))[-1]
        == collect(source.pipe(ai.scan_snapshots()))[-1]
    )


@pytest.mark.parametrize(("end", "last"), [("|", "|"), ("#", BROKEN)])
def test_throttle(end, last):
    assert marbles(f"-a-b-c--------d-e{end}", ai.throttle(5)) == [
        (1, "a"),
        (6, "c"),
        (14, "d"),
        (17, "e"),
        (17, last),
    ]
    assert marbles("-abcdefg", ai.throttle(2.5)) == [(1, "a"), (3.5, "c"), (6, "f"), (8.5, "g")]


def test_throttle_uses_the_loop_and_its_timer_dies_with_the_subscription():
    async def main():
        source, seen = Subject(), []
        loop = asyncio.get_running_loop()
        subscription = source.pipe(ai.throttle(10)).subscribe(
            lambda value: seen.append((loop.time(), value))
        )
        for value in "abc":
            source.on_next(value)
        await asyncio.sleep(15)
        source.on_next("d")
        subscription.dispose()
        await asyncio.sleep(15)
        return seen

    assert run_in_virtual_time(main())[0] == [(0, "a"), (10, "c")]


async def test_throttle_brings_values_from_a_thread_to_the_loop():
    source = rx.timer(0).pipe(ai.throttle(1), ops.map(lambda _: threading.current_thread()))
    assert [thread async for thread in iterate(source)] == [threading.current_thread()]


def test_text_deltas_and_reasoning_deltas():
    chunks = {
        "a": delta("a\ud83d"),
        "b": delta("\ude00\ud83d"),
        "r": delta("r", kind="reasoning"),
        "e": text()[-1],
    }
    assert event_marbles("-a-r-b-e", ai.text_deltas(), **chunks) == [
        (1, "a"),
        (5, "😀"),
        (7, "\ufffd"),
    ]
    assert event_marbles("-a-r-b-e", ai.reasoning_deltas(), **chunks) == [(3, "r")]


def test_partial_json():
    chunks = {
        "a": delta('{"a": "x'),
        "b": delta('y", "b'),
        "c": delta('"'),
        "s": STEP,
        "d": delta("[1"),
    }
    assert event_marbles("-a-b-c-s-d", ai.partial_json(), **chunks) == [
        (1, {"a": "x"}),
        (3, {"a": "xy"}),
        (9, [1]),
    ]


def test_partial_json_ends_on_the_whole_value_of_a_long_text():
    values = collect(
        rx.from_iterable(events(delta('"'), *[delta("x")] * 5000)).pipe(ai.partial_json())
    )
    assert values[-1] == "x" * 5000
    assert len(values) < 2000


def test_turn_metrics():
    chunks = {
        "s": START,
        "t": delta("a"),
        "c": call(),
        "p": output(preliminary=True),
        "o": output(),
        "f": FINISH,
        "d": DONE,
    }
    first, second, _ = event_marbles("-s-t-tt-c-p-o-fd--s-t|", ai.turn_metrics(), **chunks)
    assert first == (14, ai.TurnMetrics(3, (2, 1), 14, {"c": 4}))
    assert second == (21, ai.TurnMetrics(2, (), 2, {}))


def test_turn_metrics_on_a_chat_count_from_each_request():
    async def slow(request):
        await asyncio.sleep(3)
        for chunk in reply("a"):
            yield chunk

    async def main():
        chat = ChatController(ScriptedTransport(slow))
        metrics = collect(chat.events.pipe(ai.turn_metrics()))
        for _ in range(2):
            await asyncio.sleep(100)
            await chat.send_text("Hi")
        return [each.time_to_first_token for each in metrics]

    assert run_in_virtual_time(main())[0] == [3, 3]


@dataclass
class Job:
    done: int


def test_data_of():
    chunks = {
        "a": data("job", {"done": 1}),
        "o": data("other", 1),
        "t": delta("a"),
        "x": data("job", {}),
    }
    first, (tick, error) = event_marbles("-a-o-t-x-a", ai.data_of("job", Job), **chunks)
    assert (first, tick, type(error)) == ((1, Job(1)), 7, ChatValueError)


def test_latest_data():
    chunks = {"a": data("job", 1, id="x"), "b": data("job", 2), "c": data("job", 3, id="x")}
    assert event_marbles("-a-b-c", ai.latest_data(), **chunks) == [
        (1, {("job", "x"): 1}),
        (3, {("job", "x"): 1, ("job", None): 2}),
        (5, {("job", "x"): 3, ("job", None): 2}),
    ]


def test_statuses_and_last_message():
    chunks = {"a": delta("a"), "f": FINISH}
    assert snapshot_marbles("-a-a-f|", ai.statuses(), **chunks) == [
        (1, "streaming"),
        (6, "ready"),
        (6, "|"),
    ]
    said = rx.compose(
        ops.start_with(ChatSnapshot()), ai.last_message(), ops.map(lambda message: message.text)
    )
    assert snapshot_marbles("-a-a-f|", said, **chunks) == [(1, "a"), (3, "aa"), (6, "|")]


def test_tool_calls():
    opening, piece = streamed_input("{")
    chunks = {
        "s": opening,
        "d": piece,
        "c": call(),
        "x": call("x", "other"),
        "t": delta("a"),
        "p": output(value=1, preliminary=True),
        "o": output(value=2),
    }
    states = rx.compose(ai.tool_calls("tool"), ops.map(lambda part: (part.input, part.output)))
    assert snapshot_marbles("-sdcxtpo", states, **chunks) == [
        (1, (None, None)),
        (2, ({}, None)),
        (3, ({}, None)),
        (6, ({}, 1)),
        (7, ({}, 2)),
    ]


@pytest.mark.parametrize("step", [1, 3])
def test_tool_calls_misses_no_change_in_snapshots_that_skip_some(step):
    for seed in range(60):
        snapshots = list(
            accumulate(events(*valid_turn(Random(seed))), apply_event, initial=ChatSnapshot())
        )[1::step]
        emitted = collect(rx.from_iterable(snapshots).pipe(ai.tool_calls()))
        parts = (part for snapshot in snapshots for part in snapshot.messages[-1].parts)
        assert all(part in emitted for part in parts if isinstance(part, ToolUIPart))


async def test_iterate_is_lossless_or_keeps_the_latest():
    source = Subject()
    every, latest = iterate(source), iterate(source, latest=True)
    for value in range(3):
        source.on_next(value)
    source.on_error(BROKEN)
    for iteration, expected in (every, [0, 1, 2]), (latest, [2]):
        seen = []
        with pytest.raises(ChatConnectionError):
            async for value in iteration:
                seen.append(value)
        assert seen == expected


async def test_leaving_the_loop_disposes_at_once():
    chat = ChatController(ScriptedTransport([reply("a", "b")]))
    async for snapshot in iterate(chat.turn("Hi")):
        if "a" in texts(snapshot):
            break
    assert chat.snapshot.last_turn_aborted


@pytest.mark.parametrize(("end", "last"), [("|", "|"), ("#", BROKEN)])
def test_a_strict_throttle_holds_the_last_value_too(end, last):
    strict = ai.throttle(5, strict=True)
    assert marbles(f"-a-b{end}", strict) == [(1, "a"), (6, "b"), (6, last)]
    assert marbles(f"-a{end}", strict) == [(1, "a"), (2, last)]


def test_metrics_count_from_the_request_though_its_first_event_is_dropped():
    async def answer(request):
        await asyncio.sleep(2)
        return reply("a")

    async def main():
        chat = ChatController(ScriptedTransport(answer))
        later = chat.events.filter(lambda event: event.type != "start")
        seen = collect(later.pipe(ai.turn_metrics()))
        for _ in range(2):
            await asyncio.sleep(100)
            await chat.send_text("Hi")
        return [metrics.time_to_first_token for metrics in seen]

    assert run_in_virtual_time(main())[0] == [2, 2]
