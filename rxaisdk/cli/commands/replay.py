"""`rxaisdk replay`"""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

import reactivex

from ..._util.text import excerpt
from ...protocol import ChatSnapshot
from ...protocol.internal import dumps
from ...recording import Exchange
from ...recording.exchange import group_by_chat
from ...recording.pacing import Schedule, paced_steps
from ...recording.playback import PlaybackStep, play
from ...recording.trace import TraceEntry, trace
from ..files.recordings import add_load_arguments, load
from ..inputs import UsageError, name_of, speed
from ..outputs import note
from ..terminal.console import Terminal, print_error
from ..terminal.view import TurnView

EXITS_1 = "if a chat's last response failed"
EXAMPLES = ["replay browser.har --chat ID", "replay browser.har --events"]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="FILE", help="a recording, curl output, HAR or chunk file; - is stdin")
    add("--events", action="store_true", help="list each event as it was sent")
    add("--speed", type=speed, help="play at this multiple of the recorded pace (default: at once)")
    add_load_arguments(parser)


def run(arguments: Namespace) -> int:
    recording, out = load(arguments.source, arguments), Terminal()
    if not any(each.status_code or each.error or each.body for each in recording.exchanges):
        raise UsageError(f"{name_of(arguments.source)} is empty: there is no response in it")
    for number, exchange in enumerate(recording.exchanges, 1):
        if exchange.request_warning:
            note(f"request {number}: {exchange.request_warning}")
    if arguments.events:
        return asyncio.run(_list_events(recording.exchanges, arguments.speed, out))
    if len(recording.chats) < 2:
        return asyncio.run(_show(recording.exchanges, arguments.speed, out))
    statuses: list[int] = []
    for id, exchanges in group_by_chat(recording.exchanges).items():
        out.line_of(("\n" * bool(statuses) + f"Chat {excerpt(id) or 'with no id'}\n", "bold cyan"))
        statuses.append(asyncio.run(_show(exchanges, arguments.speed, out)))
    return max(statuses)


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

    steps = paced_steps(exchanges, speed)
    shown = steps.catch(lambda *_: reactivex.empty()).do_action(show)  # The last has the error too.
    try:
        return await shown.map(lambda step: 1 if step.snapshot.error else 0).last_or_default(0)
    finally:
        view.close()


async def _list_events(exchanges: Sequence[Exchange], speed: float | None, out: Terminal) -> int:
    schedule, status = Schedule(speed, exchanges[0].time), 0
    for entry in trace(exchanges):
        if wait := schedule.seconds_until(entry.time):
            await asyncio.sleep(wait)
        if entry.kind == "request":
            out.line_of((f"{entry.type} {entry.request.number}", "bold"))
        elif entry.kind == "event":
            _print_event(entry, out)
        elif entry.request.error:
            print_error(entry.request.error)
        status = 1 if entry.snapshot.error else 0
    return status


def _print_event(entry: TraceEntry, out: Terminal) -> None:
    payload, text = entry.payload(), entry.data
    if isinstance(payload, dict) and payload.get("type") == entry.type:
        fields = {name: item for name, item in payload.items() if name != "type"}
        text = dumps(fields) if fields else ""
    time = f" {entry.time:8.3f}s" if entry.request.exchange.is_timed else ""
    out.line_of(
        (f"{entry.number:>5}{time}  ", "dim"),
        (excerpt(entry.type), "cyan"),
        text and f" {text}",
        (f"  not applied: {entry.not_applied}" if entry.not_applied else "", "yellow"),
    )
