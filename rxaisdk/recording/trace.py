"""All that a recording sent and received, as it was, beside what the chat made of it.

Playback has only the events that a chat's subscribers got. The explorer, the timeline, the
DataFrame and `rxaisdk replay --events` stand on this instead, so they leave nothing out.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import attrs

from ..protocol import (
    ChatError,
    ChatLimitError,
    ChatSnapshot,
    DoneEvent,
    ErrorEvent,
    Limits,
    UIStreamEvent,
)
from ..protocol.internal import PART_RULES, EventParser, LineSplitter, is_success, loads
from .exchange import Exchange
from .playback import PlaybackStep, Player, players_in_order


@attrs.frozen(eq=False)
class TracedRequest:
    """A request, and how its response ended."""

    number: int
    exchange: Exchange
    turn: int
    """The number of the request among those that post. A resume has that of the one it resumes."""
    is_retry: bool
    """It posts the same messages as the chat's request before it, which failed."""
    error: ChatError | None
    """What this attempt failed with, even if a retry or a resume then saved the turn."""
    is_stopped: bool

    @property
    def trigger(self) -> str:
        """The `trigger` that was posted. It is empty if the file has none."""
        posted = self.exchange.posted
        is_posted = isinstance(posted, dict) and not self.exchange.is_resume
        return str(posted.get("trigger", "")) if is_posted else ""

    @property
    def outcome(self) -> str:
        """How it ended, in a word or two. It is empty for a response that ended as it should."""
        if self.exchange.ending == "missing":
            return "cut in the file" if self.exchange.reads else "not in the file"
        return "failed" if self.error else "stopped" if self.is_stopped else ""


class TraceEntry(NamedTuple):
    """A request, one event as it was received, or the end of a response."""

    kind: Literal["request", "event", "end"]
    request: TracedRequest
    time: float
    snapshot: ChatSnapshot
    """The chat after this entry."""
    number: int = 0
    """The event's number in its response, from 1."""
    data: str = ""
    """The event's text, as it was sent."""
    event: UIStreamEvent | None = None
    """What `data` spells, if it is valid."""
    not_applied: str | None = None
    """Why the chat did not apply the event."""

    @property
    def type(self) -> str:
        if self.event:
            return self.event.type
        if self.kind != "event":
            is_resume = self.kind == "request" and self.request.exchange.is_resume
            return "resume" if is_resume else self.kind
        payload = self.payload()
        named = payload.get("type") if isinstance(payload, dict) else None
        return named if isinstance(named, str) else "invalid"

    def payload(self) -> Any:
        """The JSON of `data`, with nothing mended. None if it is not JSON."""
        if isinstance(self.event, DoneEvent):
            return self.event.to_json()
        with suppress(ValueError, ChatLimitError):
            return loads(self.data)
        return None


def trace(exchanges: Sequence[Exchange]) -> Iterator[TraceEntry]:
    """Each request in order, followed by its events and its end."""
    failed: dict[str, Exchange] = {}
    for number, player in players_in_order(exchanges):
        exchange, steps = exchanges[number - 1], list(player.play_next(number))
        before = failed.pop(exchange.chat_id, None)
        is_retry = bool(before and _repeats(exchange, before))
        if player.error and exchange.ending != "missing":
            failed[exchange.chat_id] = before if before and exchange.is_resume else exchange
        request = TracedRequest(
            number, exchange, player.turn, is_retry, player.error, player.is_stopped
        )
        yield TraceEntry("request", request, exchange.time, player.snapshot_at_request)
        yield from _events(request, steps, player)
        yield TraceEntry("end", request, exchange.end_time, player.snapshot)


def _repeats(exchange: Exchange, before: Exchange) -> bool:
    if exchange.is_resume or not (exchange.request and before.request):
        return False
    return exchange.request.messages == before.request.messages


def _events(
    request: TracedRequest, steps: list[PlaybackStep], player: Player
) -> Iterator[TraceEntry]:
    exchange, delivered = request.exchange, {step.number: step for step in steps if step.event}
    is_whole = not (player.error or player.is_stopped or exchange.is_resume)
    if is_whole and len(delivered) == player.chunk_count:  # There is no need to parse it again.
        for time, _, snapshot, event, number, data in delivered.values():
            time = min(time, exchange.reads[-1][0])  # One with no blank line is read at the close.
            yield TraceEntry("event", request, time, snapshot, number, data, event)
        return
    snapshot, has_failed = player.snapshot_at_request, False
    for time, number, data, event, problem in _received(exchange):
        if number in delivered and number != player.fatal_number:
            snapshot, problem = delivered[number].snapshot, None
            if has_failed and type(event) in PART_RULES:
                problem = "the message ends at the server's `error`"
            has_failed = has_failed or isinstance(event, ErrorEvent)
        else:
            if player.fatal_number and number >= player.fatal_number:
                snapshot = player.snapshot
            problem = problem or _why_not_applied(number, player)
        yield TraceEntry("event", request, time, snapshot, number, data, event, problem)


def _why_not_applied(number: int, player: Player) -> str:
    if player.error and number == player.fatal_number:
        return player.error.problem
    if number <= player.last_number:
        return "it repeats an event that the chat already had"
    return "the chat had been stopped" if player.is_stopped else "the response had failed"


class _Received(NamedTuple):
    """An event as it was sent, with its value or else its problem."""

    time: float
    number: int
    data: str
    event: UIStreamEvent | None
    problem: str | None


def _received(exchange: Exchange) -> list[_Received]:
    """Every event. Unlike a chat, this reads on past an invalid one and past the limits on size."""
    found: list[_Received] = []
    if not is_success(exchange.status_code or 200):
        return found

    def on_chunk(number: int, data: str) -> None:
        found.append(_Received(time, number, data, None, "it has no data"))

    def on_event(event: UIStreamEvent) -> None:
        found[-1] = found[-1]._replace(event=event, problem=None)

    def on_error(error: ChatError) -> None:
        if found and found[-1].number == error.event_number and found[-1].event is None:
            found[-1] = found[-1]._replace(problem=error.problem)

    room = sum(len(data) for _, data in exchange.reads) * 3 + 100  # A bad byte decodes to three.
    limits = Limits(max_event_bytes=room, max_response_bytes=room)
    parser = EventParser(on_event, on_error, limits, on_chunk=on_chunk)
    lines = LineSplitter(parser.feed, on_error, limits)
    time = exchange.time
    for time, data in exchange.reads:  # noqa: B007 (`on_chunk` reads it)
        lines.feed(data)
    count = len(found)
    lines.close()
    parser.close()
    if exchange.ending == "missing" and len(found) > count and found[-1].event is None:
        found[-1] = found[-1]._replace(problem="the file has only the start of it")
    return found
