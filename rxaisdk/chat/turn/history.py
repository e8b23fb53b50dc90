"""What a turn has seen, with its times: for late subscribers, metrics and metadata."""

from array import array
from collections.abc import Iterator
from functools import reduce
from typing import Any

from ...operators import TurnMetrics
from ...operators.metrics import Stopwatch
from ...protocol import (
    ChatSnapshot,
    ReasoningDeltaEvent,
    TextDeltaEvent,
    UIStreamEvent,
    apply_event,
)
from ...protocol.internal import MergeMetadata, fast_evolve, reply_of
from ..state.effects import RequestSent

_TOKENS = TextDeltaEvent, ReasoningDeltaEvent


class TurnHistory:
    """A turn's requests and events, each with its time."""

    def __init__(self) -> None:
        self.client_tools: dict[str, float] = {}
        # A token that is like the one before is kept as its text alone. A million events would
        # take 300 MB, and the collector would stop the loop to walk them.
        self._entries: list[UIStreamEvent | RequestSent | str] = []
        self._times = array("d")
        self._last_token: Any = None

    def add(self, item: Any, time: float) -> None:
        last = self._last_token
        is_plain = type(item) in _TOKENS and not (item.provider_metadata is not None or item.extra)
        if (
            is_plain
            and type(item) is type(last)
            and item.id == last.id
            and item.response is last.response
        ):
            item = item.delta
        else:
            self._last_token = item if is_plain else None
        self._entries.append(item)
        self._times.append(time)

    def _items(self) -> Iterator[tuple[UIStreamEvent | RequestSent, float]]:
        last: Any = None
        for entry, time in zip(self._entries, self._times, strict=False):
            last = fast_evolve(last, delta=entry) if isinstance(entry, str) else entry
            yield last, time

    def events(self) -> list[UIStreamEvent]:
        return [item for item, _ in self._items() if not isinstance(item, RequestSent)]

    def metrics(self, cut_at: float | None) -> TurnMetrics:
        """A turn that was not cut is over at its last event, and not when the server closes."""
        watch = Stopwatch(self.client_tools)
        for item, time in self._items():
            if isinstance(item, RequestSent):
                watch.request(time, item.pause)
            else:
                watch.event(item, time)
        return watch.metrics(cut_at)

    def metadata(self, merge: MergeMetadata) -> tuple[Any, ...]:
        responses: list[list[Any]] = [[]]
        for entry in self._entries:
            if isinstance(entry, RequestSent):
                responses += [] if entry.is_resume else [[]]
            elif getattr(entry, "message_metadata", None) is not None:
                responses[-1].append(entry)
        return tuple(
            reply_of(reduce(lambda s, e: apply_event(s, e, merge), events, ChatSnapshot())).metadata
            for events in responses
            if events
        )
