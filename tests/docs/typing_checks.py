"""What a user's type checker sees. test_surface.py runs mypy on this; it is never run.

An ignored line must be an error, or `--strict` reports the comment as unused.
"""

import asyncio
from dataclasses import dataclass
from typing import Any, assert_type

from reactivex import Observable

import rxaisdk
from rxaisdk import (
    ChatController,
    ChatSnapshot,
    ChatStatus,
    DataEvent,
    ToolUIPart,
    Turn,
    UIMessage,
    UIStreamEvent,
)
from rxaisdk import operators as ai


@dataclass
class Job:
    done: int


async def turns(chat: ChatController) -> None:
    assert_type(await chat.send_text("Hi"), ChatSnapshot)
    assert_type(await asyncio.create_task(chat.regenerate()), ChatSnapshot)
    assert_type(asyncio.run(chat.continue_turn()), ChatSnapshot)
    assert_type((await chat.idle()).reply, UIMessage | None)
    async with chat.respond_to_approvals([]) as turn:
        assert_type(turn, Turn)
        async for text in turn.text:
            assert_type(text, str)
        async for event in turn.data_events:
            assert_type(event, DataEvent)
        assert_type(turn.snapshots.pipe(ai.statuses()), Observable[ChatStatus])
    assert_type(turn.metrics, ai.TurnMetrics)
    await chat.send_text(b"Hi")  # type: ignore[arg-type]


def operators(chat: ChatController, body: Observable[bytes]) -> None:
    events = body.pipe(ai.sse_lines(), ai.parse_events())
    assert_type(events, Observable[UIStreamEvent])
    assert_type(events.pipe(ai.scan_snapshots()), Observable[ChatSnapshot])
    assert_type(events.pipe(ai.text_deltas()), Observable[str])
    assert_type(events.pipe(ai.partial_json()), Observable[Any])
    assert_type(events.pipe(ai.turn_metrics()), Observable[ai.TurnMetrics])
    assert_type(events.pipe(ai.to_sse()), Observable[bytes])
    assert_type(chat.data_events.pipe(ai.data_of("job", Job)), Observable[Job])
    assert_type(chat.snapshots.pipe(ai.tool_calls()), Observable[ToolUIPart])
    assert_type(chat.snapshots.pipe(ai.throttle(1), ai.last_message()), Observable[UIMessage])
    assert_type(chat.checkpoints, Observable[tuple[UIMessage, ...]])
    chat.turn("Hi").pipe(ai.text_deltas())  # type: ignore[arg-type]


def values(message: UIMessage) -> None:
    assert_type(message.tool_calls("a")[0].output_as(Job), Job | None)
    assert_type(rxaisdk.load_messages(rxaisdk.dump_messages([message]))[0], UIMessage)
    rxaisdk.nothing  # type: ignore[attr-defined]  # noqa: B018
