"""How fast a batch goes: its rate, its reader, and its timeout."""

import asyncio
import itertools

import pytest
from pytest import approx

from rxaisdk import ChatTimeoutError, iterate
from rxaisdk.batch import run_batch
from rxaisdk.testing import ScriptedTransport

from ..support.streams import ASKING, FINISH, START, delta, run_in_virtual_time


def taking(seconds):
    async def answer(request):
        yield START
        yield delta("Ha")
        await asyncio.sleep(seconds)
        yield FINISH

    return ScriptedTransport(answer)


def results_of(transport, prompts, **options):
    async def main():
        return [result async for result in run_batch(transport, prompts, **options)]

    results, took = run_in_virtual_time(main())
    return sorted(results, key=lambda result: result.index), took


def test_a_rate_is_kept_however_long_the_chats_take():
    results, took = results_of(taking(1), ["Hi"] * 30, rate=50)
    assert [result.started for result in results] == approx([n / 50 for n in range(30)])
    assert [(r.waited, r.lag) for r in results] == [approx((0, 0), abs=1e-6)] * 30
    assert took == approx(1.58)


def test_a_rate_that_the_concurrency_holds_back_shows_in_the_waits():
    results, _ = results_of(taking(0.2), ["Hi"] * 3, rate=10, concurrency=1)
    assert [result.waited for result in results] == approx([0, 0.1, 0.2])
    results, _ = results_of(taking(2), ["Hi"] * 3, concurrency=1)
    assert [(r.started, r.waited) for r in results] == [
        approx((0, 0)),
        approx((2, 2)),
        approx((4, 2)),
    ]


def test_a_long_delay_does_not_end_in_a_flood():
    async def prompts():
        await asyncio.sleep(2)
        for _ in range(10):
            yield "Hi"

    results, _ = results_of(taking(0), prompts(), rate=10)
    assert sum(result.started < 2.01 for result in results) == 3
    assert results[-1].waited == approx(1.75)


@pytest.mark.parametrize("read", [iterate, aiter])
@pytest.mark.parametrize(
    ("options", "ahead"), [({"concurrency": 1}, 0), ({"concurrency": 4}, 3), ({"rate": 50}, 8)]
)
def test_a_slow_reader_holds_the_batch_back(read, options, ahead):
    transport = taking(0)

    async def main():
        async for result in read(run_batch(transport, itertools.repeat("Hi"), **options)):
            await asyncio.sleep(0.1)
            if result.index == 9:
                break
        await asyncio.sleep(1)

    run_in_virtual_time(main())
    assert 10 <= len(transport.requests) <= 10 + ahead


@pytest.mark.parametrize(("prompt", "seconds", "requests"), [("a", 9, 1), (["a", "b", "c"], 3, 2)])
def test_a_timeout_is_for_the_whole_prompt_and_keeps_what_came(prompt, seconds, requests):
    stops = []
    (result,), took = results_of(
        taking(seconds), [prompt], timeout=5, on_stop=lambda: stops.append(1)
    )
    assert (type(result.error), result.reply.text, stops) == (ChatTimeoutError, "Ha", [1])
    assert (took, result.metrics.duration, result.metrics.requests) == approx((5, 5, requests))


def test_a_timeout_ends_an_approve_that_waits():
    options = {"timeout": 5, "approve": lambda _: asyncio.sleep(9)}
    (result,), took = results_of(ScriptedTransport([ASKING]), ["Hi"], **options)
    assert (type(result.error), took) == (ChatTimeoutError, approx(5))
