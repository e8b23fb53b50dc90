"""What a chat would have seen of a recording, moment by moment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..chat import ChatRequest
from ..chat.notes import STOPPED_AFTER, read_rules
from ..protocol import ChatError, ChatSnapshot, UIStreamEvent
from ..protocol.internal import (
    Decoder,
    Input,
    Opened,
    Posted,
    ReadOptions,
    ReadStage,
    ResponseReader,
    Resumed,
    ended,
    header_faults,
    is_answered,
    looks_different,
    stopped,
    with_messages,
)
from .exchange import Exchange


class PlaybackStep(NamedTuple):
    time: float
    turn: int
    snapshot: ChatSnapshot
    event: UIStreamEvent | None = None
    size: int = 0
    """The bytes of the event's data."""
    asked_at: float = 0.0
    """When the request went out."""
    response: int = 0
    """The exchange's number, from 1."""
    number: int = 0
    """The event's number in its response, from 1."""
    is_first: bool = False
    """Whether it is the first event that the request has brought, resumes and all."""


def play(exchanges: Sequence[Exchange]) -> Iterator[PlaybackStep]:
    """Each request, event and ending in turn. A failure is in its ending's snapshot."""
    following: dict[str, Exchange] = {}
    successors = []
    for exchange in reversed(exchanges):
        successors.append(following.get(_chat_id(exchange)))
        following[_chat_id(exchange)] = exchange
    players: dict[str, _Player] = {}
    turns = 0
    for number, exchange in enumerate(exchanges, 1):
        player = players.get(_chat_id(exchange)) or players.setdefault(
            _chat_id(exchange), _Player()
        )
        if not (exchange.is_resume and player.turn):
            player.turn = turns = turns + 1
        yield from player.play(exchange, number, successors.pop())


def _chat_id(exchange: Exchange) -> str:
    return exchange.request.conversation_id if exchange.request else ""


class _Player:
    """One chat of the recording."""

    def __init__(self) -> None:
        self.turn = 0
        self._snapshot = ChatSnapshot()
        self._reader = ResponseReader(ReadOptions())
        self._goes_on = False
        self._steps: list[PlaybackStep] = []

    def play(
        self, exchange: Exchange, number: int, next: Exchange | None
    ) -> Iterator[PlaybackStep]:
        self._time = self._asked_at = exchange.time
        self._number, self._stop_at = number, exchange.notes.get(STOPPED_AFTER)
        self._ask(exchange)
        reader, status = self._reader, exchange.status_code
        decoder = self._decoder = Decoder(self._on_event, reader.read_options.limits, status or 200)
        if status or exchange.reads or exchange.ending == "closed":
            self._step(Opened(status or 200, exchange.headers))
        for time, data in exchange.reads:
            yield from self._take()
            if decoder.is_over or reader.stage is ReadStage.CLOSED or self._stop_at == 0:
                break
            self._time = time
            decoder.feed(data)
        is_stopped = self._was_stopped(exchange)
        if not is_stopped:
            self._step(decoder.close(exchange.breakage()))
        self._goes_on = not is_stopped and next is not None and self._is_same_turn(next)
        if isinstance(exchange.cut_short, ChatError):
            self._show(ended(self._snapshot, exchange.cut_short))
        elif exchange.cut_short or (is_stopped and self._snapshot.is_streaming):
            self._show(stopped(self._snapshot))
        elif not (is_stopped or self._goes_on):
            self._show(reader.conclude(self._snapshot))
        yield from self._take()

    def _ask(self, exchange: Exchange) -> None:
        request = exchange.request or ChatRequest("", self._snapshot.messages)
        reply_id = str(exchange.notes.get("replyId") or "") or None
        self._reader.read_options = _rules(exchange)
        if not exchange.is_resume:
            posted = Posted(request.messages, request.trigger, request.message_id, reply_id)
            return self._step(posted)
        known = [message.id for message in self._snapshot.messages]
        is_other = [message.id for message in request.messages] != known
        # An older recording does not say what id a reply had until the server named it.
        if is_other and (exchange.notes or not known) and not self._goes_on:
            self._reader = ResponseReader(self._reader.read_options)
            self._show(with_messages(ChatSnapshot(), request.messages))
        self._step(Resumed(reply_id or f"resumed-{self._number}", self._goes_on))

    def _was_stopped(self, exchange: Exchange) -> bool:
        stage = self._reader.stage
        if stage is ReadStage.CLOSED or exchange.ending != "stopped":
            return stage is not ReadStage.CLOSED and self._stop_at is not None
        if exchange.notes:
            return self._stop_at is not None
        # Without notes, a chat that let go of a response may have been done with it.
        return stage is not ReadStage.CLOSING and not self._decoder.is_over

    def _is_same_turn(self, next: Exchange) -> bool:
        if next.notes:
            return bool(next.notes.get("sameTurn"))
        last = next.request.messages[-1:] if next.request and not next.is_resume else ()
        calls = [call for message in last for call in message.tool_calls()]
        # Without notes: a continuation that waited for nobody's approval.
        return bool(self._reader.is_whole and calls and not any(map(is_answered, calls)))

    def _on_event(self, event: UIStreamEvent) -> None:
        self._step(event)
        if self._decoder.parser.count == self._stop_at or self._reader.stage is ReadStage.CLOSED:
            self._decoder.stop()

    def _step(self, item: Input) -> None:
        is_first = not self._reader.delivered.count
        snapshot, new_events = self._reader.step(self._snapshot, item)
        for event in new_events:
            parser = self._decoder.parser
            where = len(parser.text.encode()), self._asked_at, self._number, parser.count
            self._steps.append(
                PlaybackStep(self._time, self.turn, snapshot, event, *where, is_first)
            )
            self._snapshot, is_first = snapshot, False
        if not new_events:
            self._show(snapshot)

    def _show(self, snapshot: ChatSnapshot) -> None:
        before, self._snapshot = self._snapshot, snapshot
        if looks_different(before, snapshot):
            where = self._asked_at, self._number
            self._steps.append(PlaybackStep(self._time, self.turn, snapshot, None, 0, *where))

    def _take(self) -> list[PlaybackStep]:
        steps, self._steps = self._steps, []
        return steps


def _rules(exchange: Exchange) -> ReadOptions:
    if exchange.notes:
        return read_rules(exchange.notes)
    # A chat that left no notes checked the head, and dropped a bad response at its first read.
    was_dropped = exchange.ending == "stopped" and exchange.is_timed and len(exchange.reads) <= 1
    return ReadOptions(
        require_protocol_header=was_dropped and bool(header_faults(exchange.headers or {}))
    )
