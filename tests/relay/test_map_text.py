"""What goes out for a request."""

import asyncio

import pytest
import reactivex as rx
from reactivex import operators as ops
from reactivex.scheduler.eventloop import AsyncIOScheduler

from rxaisdk import ChatController, TextDeltaEvent
from rxaisdk import operators as ai
from rxaisdk.relay import Relay
from rxaisdk.testing import ScriptedTransport

from ..support.streams import FINISH, USER, delta, text


@pytest.mark.parametrize(
    "before",
    [
        # On a thread, its timer could fire while it is subscribing, and RxPY would hang.
        lambda events: events.pipe(
            ops.delay_subscription(0.001, AsyncIOScheduler(asyncio.get_running_loop()))
        ),
        lambda events: rx.timer(0.001).ignore_elements().concat(events),
        ops.map(lambda e: TextDeltaEvent(e.id, e.delta) if e.type == "text-delta" else e),
    ],
    ids=["delay_subscription", "concat", "new events"],
)
@pytest.mark.parametrize("is_first", [True, False])
async def test_half_a_word_stays_out_of_a_resume_whatever_other_operators_do(before, is_first):
    midway = [delta("lace@example.com and"), delta(" more"), *text()[1:], FINISH]
    operators = [before, ai.map_text(str.upper)][:: 1 if is_first else -1]
    relay = Relay(ScriptedTransport([], resumes=[midway]), *operators)
    snapshot = await ChatController(relay, messages=[USER]).resume_stream()
    assert snapshot.raise_for_error().reply.text == "AND MORE"
