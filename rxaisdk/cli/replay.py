"""`rxaisdk replay`"""

import asyncio
from argparse import Namespace
from collections.abc import Callable

from ..protocol import ChatSnapshot
from ..protocol.model.json_values import dumps
from ..protocol.model.text import excerpt
from ..recording import Recording
from ..recording.playback import Moment, play
from .arguments import UsageError
from .sources import load
from .terminal import Terminal, print_error
from .view import TurnView


def run(arguments: Namespace) -> int:
    recording, out = load(arguments), Terminal()
    if not any(
        exchange.status_code or exchange.error or exchange.body for exchange in recording.exchanges
    ):
        raise UsageError(f"{arguments.source} is empty: there is no response in it")
    if arguments.events:
        return asyncio.run(_play(recording, arguments.speed, _EventList(out).on_moment))
    return asyncio.run(_show(recording, arguments.speed, out))


async def _play(recording: Recording, speed: float | None, show: Callable[[Moment], None]) -> int:
    clock, error = asyncio.get_running_loop().time, None
    began = clock()
    for moment in play(recording.exchanges):
        if speed:
            await asyncio.sleep(began + moment.time / speed - clock())
        show(moment)
        error = moment.snapshot.error
    return 1 if error else 0


async def _show(recording: Recording, speed: float | None, out: Terminal) -> int:
    first = next(play(recording.exchanges), None)
    history = first.snapshot.messages if first else ()
    # What came before the first request is not replayed, but its user message is.
    start = ChatSnapshot(history[:-1] if history and history[-1].role == "user" else history)
    view = TurnView(out, start, show_user=True)

    def show(moment: Moment) -> None:
        if moment.event:
            view.on_event(moment.event)
        view.on_snapshot(moment.snapshot)

    try:
        return await _play(recording, speed, show)
    finally:
        view.close()


class _EventList:
    def __init__(self, out: Terminal) -> None:
        self._out = out
        self._turn = self._number = 0

    def on_moment(self, moment: Moment) -> None:
        if moment.turn != self._turn:
            self._turn, self._number = moment.turn, 0
            self._out.line_of((f"request {moment.turn}", "bold"))
        if moment.event:
            self._number += 1
            fields = moment.event.to_json()
            kind = excerpt(fields.pop("type"))
            place = f"{self._number:>5} {moment.time:8.3f}s  "
            self._out.line_of((place, "dim"), (kind, "cyan"), f" {dumps(fields)}" if fields else "")
        elif moment.snapshot.error:
            print_error(moment.snapshot.error)
