"""The shape: the chat runs the public operators, and its scan's state is a value."""

import asyncio
from random import Random

import pytest
import reactivex as rx
from reactivex import operators as ops

from rxaisdk import Reconnect
from rxaisdk import operators as ai
from rxaisdk.chat import pipeline
from rxaisdk.recording import Recording
from rxaisdk.relay import Relay
from rxaisdk.testing import ScriptedTransport

from ..support.generate import valid_turn
from ..support.har import final
from ..support.relay import relayed
from ..support.streams import DONE, reply, scripted, sse


@pytest.mark.parametrize("name", ["sse_lines", "parse_events"])
async def test_the_chat_the_relay_and_playback_run_the_public_operators(name, monkeypatch):
    seen = []

    def watched(**options):
        return rx.compose(getattr(ai, name)(**options), ops.do_action(seen.append))

    assert getattr(pipeline, name) is getattr(ai, name)
    monkeypatch.setattr(pipeline, name, watched)
    assert (await scripted(reply("a"))[0].send_text("Hi")).reply.text == "a"
    in_a_chat = len(seen)
    await relayed(Relay(ScriptedTransport([reply("a")])))
    final(Recording.from_bytes(sse(*reply("a"), DONE)))
    assert len(seen) == 3 * in_a_chat > 0


@pytest.mark.parametrize("seed", range(40))
async def test_any_earlier_state_gives_the_same_steps_again(seed, monkeypatch):
    random, log, reduce = Random(seed), [], pipeline.reduce

    def logged(step, item):
        log.append((step, item, following := reduce(step, item)))
        return following

    def outline(step):
        chat, reader, effects = step
        kinds = [type(effect) for _, effect in effects]
        counts = reader.events_read, reader.chunks_delivered
        return chat.phase, chat.job, reader.snapshot, list(reader.new_events), counts, kinds

    monkeypatch.setattr(pipeline, "reduce", logged)
    turn = valid_turn(random)
    cuts = [[*turn[: random.randrange(len(turn))], ConnectionResetError()] for _ in range(2)]
    chat, _ = scripted(cuts[0], reply("b"), resumes=[cuts[1], turn], reconnect=Reconnect(delay=0))
    await asyncio.gather(chat.send_text("1"), chat.send_text("2"))
    random.shuffle(log)
    for step, item, following in log:
        assert outline(reduce(step, item)) == outline(following)
