"""What a chat would have seen of a recording, moment by moment."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from ..chat.received import Received
from ..chat.resume import NothingToResumeError, ResumeOptions, Resumption, Update
from ..operators.metrics import mark_first_event
from ..protocol import ChatError, ChatSnapshot, UIStreamEvent, apply_event
from ..protocol.model.errors import TruncatedStreamError
from ..protocol.model.limits import DEFAULT_LIMITS
from ..protocol.model.snapshot import reply_of, with_frame, with_progress
from ..protocol.reduce.apply import ended, expecting_response, stream_error, submitted
from ..protocol.response.read import after_event, raise_error
from ..protocol.wire.http_head import http_error, is_success
from ..protocol.wire.sse import EventParser, LineSplitter
from .exchange import Exchange


class Moment(NamedTuple):
    time: float
    turn: int
    snapshot: ChatSnapshot
    event: UIStreamEvent | None = None
    size: int = 0
    """The bytes of the event's data."""


def play(exchanges: Sequence[Exchange], speed: float | None = None) -> Iterator[Moment]:
    """Each request, event and ending in turn. A failure is in its ending's snapshot."""
    player = _Player(speed)
    for exchange in exchanges:
        if not (exchange.is_resume and exchange.status_code == 204):
            yield from player.play(exchange)


class _Player:
    def __init__(self, speed: float | None) -> None:
        self.snapshot = ChatSnapshot()
        self.received = Received(None)
        self._speed = speed
        self._turn = 0
        self._time = self._asked_at = 0.0
        self._moments: list[Moment] = []
        ids = count(1)
        self._options = ResumeOptions(lambda: f"resumed-{next(ids)}")

    def show(self, event: UIStreamEvent) -> None:
        if self._speed and not self.received.count:
            mark_first_event(event, (self._time - self._asked_at) / self._speed)
        self.received.add(event)
        try:
            self.snapshot = apply_event(self.snapshot, event)
        except ChatError as error:
            raise error.at_event(self._parser.count) from None
        finally:
            self.announce(event)

    def announce(self, event: UIStreamEvent) -> None:
        size = len(self._parser.text.encode())
        self._moments.append(Moment(self._time, self._turn, self.snapshot, event, size))

    def update(self, change: Update) -> None:
        self.snapshot = change(self.snapshot)
        self._moments.append(Moment(self._time, self._turn, self.snapshot))

    def play(self, exchange: Exchange) -> Iterator[Moment]:
        resumption = self._begin(exchange)
        self._parser = EventParser(
            resumption.on_event if resumption else self.show, raise_error, DEFAULT_LIMITS
        )
        lines = LineSplitter(self._parser.feed, raise_error, DEFAULT_LIMITS)
        cause: ChatError | None = None
        try:
            if exchange.status_code is not None and not is_success(exchange.status_code):
                raise http_error(exchange.status_code, exchange.headers or {}, exchange.body)
            for self._time, data in exchange.reads:
                yield from self._take()
                lines.feed(data)
            lines.close()
            self._parser.close()
        except NothingToResumeError:
            pass
        except ChatError as error:
            cause = error
        if resumption:
            resumption.on_end()
        self.update(lambda snapshot: self._end(snapshot, exchange, cause))
        yield from self._take()

    def _take(self) -> list[Moment]:
        moments, self._moments = self._moments, []
        return moments

    def _begin(self, exchange: Exchange) -> Resumption | None:
        self._time = self._asked_at = exchange.time
        was_cut = self.snapshot.error is not None or self.snapshot.last_turn_aborted
        if not (exchange.is_resume and self._turn):
            self._turn += 1
            messages = exchange.request.messages if exchange.request else self.snapshot.messages
            self.snapshot = expecting_response(ChatSnapshot(messages))
            self.received = Received(None if exchange.is_resume else reply_of(self.snapshot))
        self.update(lambda s: with_progress(submitted(s), failure=None, done=False, in_turn=True))
        return Resumption(self, self._options, was_cut=was_cut) if exchange.is_resume else None

    def _end(
        self, snapshot: ChatSnapshot, exchange: Exchange, cause: ChatError | None
    ) -> ChatSnapshot:
        if cause is None or isinstance(cause, TruncatedStreamError):
            cause = exchange.breakage() or cause
        error = stream_error(snapshot, cause)
        if exchange.ending == "stopped" and isinstance(error, TruncatedStreamError):
            return ended(with_frame(snapshot, last_turn_aborted=True), None)
        return ended(snapshot, error and after_event(error, self.received.count))
