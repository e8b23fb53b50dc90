"""What a chat would have seen of a recording, step by step."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..chat import ChatRequest
from ..chat.pipeline import response_events
from ..operators.stage import Inlet, Operator, Sink, join
from ..protocol import ChatError, ChatSnapshot, ResponseInfo, UIStreamEvent
from ..protocol.internal import (
    Closed,
    Input,
    Opened,
    Posted,
    ReadOptions,
    ReadStage,
    ResponseReader,
    Resumed,
    ended,
    header_faults,
    http_error,
    is_answered,
    is_success,
    looks_different,
    stopped,
    with_messages,
)
from .exchange import Exchange, group_by_chat
from .notes import STOPPED_AFTER, read_options_of


class PlaybackStep(NamedTuple):
    """A snapshot, and the event that led to it if there was one."""

    time: float
    turn: int
    snapshot: ChatSnapshot
    event: UIStreamEvent | None = None
    number: int = 0
    """The event's number in its response, from 1."""
    data: str = ""
    """The text of the event that was being read."""


Describe = Callable[[bool, float], ResponseInfo]
"""Makes the `response` of events from whether it is a resume, and the request's recorded time."""


def _untimed(is_resume: bool, asked_at: float) -> ResponseInfo:
    return ResponseInfo(is_resume=is_resume)


def play(exchanges: Sequence[Exchange], describe: Describe = _untimed) -> Iterator[PlaybackStep]:
    """Each request, event and ending in turn. A failure is in its ending's snapshot."""
    for number, player in players_in_order(exchanges, describe):
        yield from player.play_next(number)


def players_in_order(
    exchanges: Sequence[Exchange], describe: Describe = _untimed
) -> Iterator[tuple[int, "Player"]]:
    """Each exchange's number, from 1, with the player of its chat, which must then play it."""
    players = {id: Player(each, describe) for id, each in group_by_chat(exchanges).items()}
    turns = 0
    for number, exchange in enumerate(exchanges, 1):
        player = players[exchange.chat_id]
        if not (exchange.is_resume and player.turn):
            player.turn = turns = turns + 1
        yield number, player


class Player:
    """Reads the exchanges of one chat as that chat did, through the same pipeline.

    The public attributes describe the exchange that was played last.
    """

    snapshot_at_request: ChatSnapshot
    error: ChatError | None
    """What the response failed with, whether or not the turn went on."""
    is_stopped: bool
    chunk_count: int
    """How many events the parser has met, invalid and empty ones included."""
    last_number: int
    """The number of the last event that was read."""
    fatal_number: int | None
    """The number of the event that made the response fail, if one did."""

    def __init__(self, exchanges: Sequence[Exchange], describe: Describe) -> None:
        self.turn = 0
        self._exchanges, self._describe = deque(exchanges), describe
        self._reader = ResponseReader(ReadOptions())
        self._goes_on = False
        self._response_asked_at = 0.0
        self._steps: list[PlaybackStep] = []

    def play_next(self, number: int) -> Iterator[PlaybackStep]:
        exchange = self._exchanges.popleft()
        self._time = exchange.time
        self._number, self._stop_at = number, exchange.notes.get(STOPPED_AFTER)
        self.chunk_count, self.last_number, self.fatal_number = 0, 0, None
        # A resumed stream's events can be held back, and come out while a later one is read.
        self._resumed: dict[int, tuple[int, UIStreamEvent]] | None = (
            {} if exchange.is_resume else None
        )
        self._ask(exchange)
        self.snapshot_at_request = self.snapshot
        status = exchange.status_code or 200
        if exchange.status_code or exchange.reads or exchange.ending == "closed":
            self._read(Opened(status, exchange.headers))
        body = self._body = Inlet[bytes]()
        self._subscription = join(
            body.pipe(self._pipeline(exchange)), Sink(self._on_event, self._on_end)
        )
        for time, data in exchange.reads:
            yield from self._take()
            if self._stage is ReadStage.CLOSED or self._stop_at == self._reader.events_read:
                break
            self._time = time
            if is_success(status):
                body.observer.on_next(data)
        if self._stage is not ReadStage.CLOSED:
            self._time = exchange.end_time
        is_stopped = self._was_stopped(exchange)
        if not is_stopped:
            self._close(exchange, status)
        self.error = None if is_stopped else self._reader.state.ending.error
        self.is_stopped = is_stopped or exchange.cut_short is True
        self._goes_on = not is_stopped and self._is_turn_continued()
        snapshot = self._reader.snapshot
        if isinstance(exchange.cut_short, ChatError):
            self.error = self.error or exchange.cut_short
            self._show(ended(snapshot, exchange.cut_short))
        elif exchange.cut_short or (is_stopped and snapshot.is_streaming):
            self._show(stopped(snapshot))
        elif not (is_stopped or self._goes_on):
            self._show(self._reader.concluded())
        yield from self._take()

    @property
    def snapshot(self) -> ChatSnapshot:
        return self._reader.snapshot

    @property
    def _stage(self) -> ReadStage:
        return self._reader.state.stage

    def _ask(self, exchange: Exchange) -> None:
        snapshot, options = self._reader.snapshot, _read_options(exchange)
        request = exchange.request or ChatRequest("", snapshot.messages)
        reply_id = str(exchange.notes.get("replyId") or "") or None
        self._reader = self._reader.with_options(options)
        if not exchange.is_resume:
            return self._read(
                Posted(request.messages, request.trigger, request.message_id, reply_id)
            )
        known = [message.id for message in snapshot.messages]
        is_other = [message.id for message in request.messages] != known
        # A recording with no notes lacks a reply's first id, so there other ids prove nothing.
        if is_other and (exchange.notes or not known) and not self._goes_on:
            self._reader = ResponseReader(options, snapshot)
            self._show(with_messages(ChatSnapshot(), request.messages))
        self._read(Resumed(reply_id or f"resumed-{self._number}", self._goes_on))

    def _pipeline(self, exchange: Exchange) -> Operator[bytes, UIStreamEvent]:
        reader = self._reader
        if not (exchange.is_resume and reader.chunks_delivered):
            self._response_asked_at = exchange.time
        info = self._describe(exchange.is_resume, self._response_asked_at)
        return response_events(reader.state.options.limits, info, self._on_chunk)

    def _close(self, exchange: Exchange, status: int) -> None:
        if not is_success(status):
            self._on_end(http_error(status, exchange.headers or {}, exchange.body))
        elif error := exchange.breakage():
            self._body.observer.on_error(error)
        else:
            self._body.observer.on_completed()
        self._on_end(exchange.breakage())  # If the pipeline was disposed, it has said nothing.

    def _was_stopped(self, exchange: Exchange) -> bool:
        if self._stage is ReadStage.CLOSED:
            return False
        # Without a note, a chat that dropped a response after its last event was done with it.
        is_dropped = exchange.ending == "stopped" and self._stage is not ReadStage.CLOSING
        return is_dropped or self._stop_at is not None

    def _is_turn_continued(self) -> bool:
        if not self._exchanges:
            return False
        following = self._exchanges[0]
        if following.notes:
            return bool(following.notes.get("sameTurn"))
        # Without notes, take it to be the same turn if nobody had to approve the continuation.
        request = None if following.is_resume else following.request
        calls = request.messages[-1].tool_calls() if request and request.messages else []
        return bool(self._reader.state.is_whole and calls and not any(map(is_answered, calls)))

    def _on_chunk(self, number: int, data: str) -> None:
        self.chunk_count, self._data = number, data

    def _on_event(self, event: UIStreamEvent) -> None:
        self.last_number = self.chunk_count
        if self._resumed is not None:
            self._resumed[id(event)] = self.last_number, event
        self._read(event)
        if self._stage is ReadStage.CLOSED:
            self.fatal_number = self.last_number if self._reader.state.ending.error else None
            self._subscription.dispose()
        elif self._reader.events_read == self._stop_at:
            self._subscription.dispose()

    def _on_end(self, error: ChatError | None) -> None:
        if error and self._stage is not ReadStage.CLOSED and self.chunk_count > self.last_number:
            self.fatal_number = self.chunk_count
        self._read(Closed(error))

    def _read(self, item: Input) -> None:
        before = self._reader.snapshot
        reader = self._reader = self._reader.step(item)
        for event in reader.new_events:
            held = self._resumed and self._resumed.get(id(event))
            number = held[0] if held else self.last_number
            step = PlaybackStep(self._time, self.turn, reader.snapshot, event, number, self._data)
            self._steps.append(step)
        if not reader.new_events:
            self._add_if_changed(before)

    def _show(self, snapshot: ChatSnapshot) -> None:
        before, self._reader = self._reader.snapshot, self._reader.with_snapshot(snapshot)
        self._add_if_changed(before)

    def _add_if_changed(self, before: ChatSnapshot) -> None:
        if looks_different(before, snapshot := self._reader.snapshot):
            self._steps.append(PlaybackStep(self._time, self.turn, snapshot))

    def _take(self) -> list[PlaybackStep]:
        steps, self._steps = self._steps, []
        return steps


def _read_options(exchange: Exchange) -> ReadOptions:
    if exchange.notes:
        return read_options_of(exchange.notes)
    if exchange.request_warning:  # A result's call may be in the part that the file lacks.
        return ReadOptions(skips_unknown_calls=True)
    # Version 0.1.0 wrote no notes. It checked the headers, and dropped a bad response at once.
    was_dropped = exchange.ending == "stopped" and exchange.is_timed and len(exchange.reads) <= 1
    return ReadOptions(
        require_protocol_header=was_dropped and bool(header_faults(exchange.headers or {}))
    )
