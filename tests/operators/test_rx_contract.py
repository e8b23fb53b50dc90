"""Our operators keep RxPY's rules, and our shortcuts behave as what they stand in for."""

import threading

import pytest
import reactivex as rx
from hypothesis import given
from hypothesis import strategies as st
from reactivex import operators as ops
from reactivex.scheduler import NewThreadScheduler
from reactivex.subject import Subject

from rxaisdk import ChatSnapshot, StartEvent
from rxaisdk import operators as ai
from rxaisdk.operators.stage import Inlet, join, scan

from ..support.streams import collect

ON_EVENTS = [
    ai.scan_snapshots(),
    ai.to_sse(),
    ai.text_deltas(),
    ai.reasoning_deltas(),
    ai.partial_json(),
    ai.turn_metrics(),
    ai.data_of("a", int),
    ai.latest_data(),
]
WRONG_KINDS = [
    (ai.sse_lines(), "data: text\n\n", "bytes"),
    (ai.parse_events(), b"data: bytes", "lines"),
    *[(operator, ChatSnapshot(), "events") for operator in ON_EVENTS],
    *[
        (make(), StartEvent(), "snapshots")
        for make in (ai.statuses, ai.last_message, ai.tool_calls)
    ],
]


@pytest.mark.parametrize(("operator", "value", "wanted"), WRONG_KINDS)
def test_the_wrong_kind_of_value_goes_to_on_error(operator, value, wanted):
    source = Subject()
    seen = collect(source.pipe(operator))
    source.on_next(value)
    source.on_next(value)
    (error,) = seen
    assert isinstance(error, TypeError)
    assert wanted in str(error)
    assert type(value).__name__ in str(error)


def test_throttle_on_a_thread_scheduler_never_overlaps():
    source, log, inside, may_leave = Subject(), [], threading.Event(), threading.Event()

    def slow(value):
        log.append(f"in {value}")
        if value == 2:
            inside.set()
            may_leave.wait(0.3)  # Runs out when all is well: the producer is then held back.
        log.append(f"out {value}")

    source.pipe(ai.throttle(0.05, NewThreadScheduler())).subscribe(slow)
    source.on_next(1)
    source.on_next(2)
    inside.wait()
    source.on_next(3)
    source.on_completed()
    may_leave.set()
    assert log == [f"{way} {value}" for value in (1, 2, 3) for way in ("in", "out")]


@given(st.lists(st.integers()), st.sampled_from(["on_completed", "on_error", "dispose"]))
def test_inlet_join_and_scan_behave_as_rxpys_own(values, ending):
    def run(source, scanning, subscribe, producer):
        seen = []
        observer = rx.Observer(seen.append, seen.append, lambda: seen.append("end"))
        subscription = subscribe(source.pipe(scanning(lambda a, b: 2 * a + b, 1)), observer)
        for value in values:
            producer().on_next(value)
        if ending == "dispose":
            subscription.dispose()
        else:
            getattr(producer(), ending)(*[failure] * (ending == "on_error"))
        producer().on_next(0)
        return seen

    failure, subject, inlet = ValueError(), Subject(), Inlet()
    expected = run(subject, ops.scan, rx.Observable.subscribe, lambda: subject)
    assert run(inlet, scan, join, lambda: inlet.observer) == expected
