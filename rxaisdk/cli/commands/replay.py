"""`rxaisdk replay`"""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence

import reactivex

from ..._util.text import excerpt
from ...protocol import ChatSnapshot
from ...protocol.internal import dumps
from ...recording import Exchange
from ...recording.exchange import group_by_chat
from ...recording.pacing import paced_steps
from ...recording.playback import PlaybackStep, play
from ..files.recordings import add_load_arguments, load
from ..inputs import UsageError, name_of, speed
from ..terminal.console import Terminal, print_error
from ..terminal.view import TurnView

EXITS_1 = "if it ends in a failure"
EXAMPLES = ["replay browser.har --chat ID", "replay browser.har --events"]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="FILE", help="a recording, curl output, HAR or chunk file; - is stdin")
    add("--events", action="store_true", help="list the events with their times")
    add("--speed", type=speed, help="times the real pace (default: at once)")
    add_load_arguments(parser)


def run(arguments: Namespace) -> int:
    recording, out = load(arguments.source, arguments), Terminal()
    if not any(each.status_code or each.error or each.body for each in recording.exchanges):
        raise UsageError(f"{name_of(arguments.source)} is empty: there is no response in it")
    if arguments.events:
        return asyncio.run(_play(recording.exchanges, arguments.speed, _EventList(out).on_step))
    if len(recording.chats) < 2:
        return asyncio.run(_show(recording.exchanges, arguments.speed, out))
    statuses: list[int] = []
    for id, exchanges in group_by_chat(recording.exchanges).items():
        out.line_of(("\n" * bool(statuses) + f"Chat {excerpt(id) or 'with no id'}\n", "bold cyan"))
        statuses.append(asyncio.run(_show(exchanges, arguments.speed, out)))
    return max(statuses)


async def _play(
    exchanges: Sequence[Exchange], speed: float | None, show: Callable[[PlaybackStep], None]
) -> int:
    """Call `show` with each step when it is due, and return the exit status."""
    steps = paced_steps(exchanges, speed)
    steps = steps.catch(lambda *_: reactivex.empty())  # The last step has the error too.
    shown = steps.do_action(show)
    return await shown.map(lambda step: 1 if step.snapshot.error else 0).last_or_default(0)


async def _show(exchanges: Sequence[Exchange], speed: float | None, out: Terminal) -> int:
    first = next(play(exchanges), None)
    history = first.snapshot.messages if first else ()
    # What came before the first request is not replayed, but its user message is.
    start = ChatSnapshot(history[:-1] if history and history[-1].role == "user" else history)
    view = TurnView(out, start, show_user=True)

    def show(step: PlaybackStep) -> None:
        if step.event:
            view.on_event(step.event)
        view.on_snapshot(step.snapshot)

    try:
        return await _play(exchanges, speed, show)
    finally:
        view.close()


class _EventList:
    def __init__(self, out: Terminal) -> None:
        self._out = out
        self._turn = self._number = 0

    def on_step(self, step: PlaybackStep) -> None:
        if step.turn != self._turn:
            self._turn, self._number = step.turn, 0
            self._out.line_of((f"request {step.turn}", "bold"))
        if step.event:
            self._number += 1
            fields = step.event.to_json()
            kind = excerpt(fields.pop("type"))
            when = f"{self._number:>5} {step.time:8.3f}s  "
            self._out.line_of((when, "dim"), (kind, "cyan"), f" {dumps(fields)}" if fields else "")
        elif step.snapshot.error:
            print_error(step.snapshot.error)
