"""A recording as the explorer lists it: steps on one clock, folded into rows, with findings."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate

import attrs

from .._util.text import excerpt
from ..protocol import (
    ErrorEvent,
    ReasoningDeltaEvent,
    ReasoningStartEvent,
    TextDeltaEvent,
    TextStartEvent,
    ToolInputDeltaEvent,
    ToolInputErrorEvent,
    ToolInputStartEvent,
    ToolOutputErrorEvent,
)
from ..recording.trace import TraceEntry
from ..testing import Finding

FAILURE_EVENTS = (ErrorEvent, ToolInputErrorEvent, ToolOutputErrorEvent)
_LONGEST_PAUSE = 0.5  # A longer wait between responses is the user's, so playback shortens it.
_UNTIMED_STEP = 1 / 30


def _delta(entry: TraceEntry) -> tuple[tuple[type, str] | None, str | None]:
    """The part that an event starts or adds to, and the text that it adds if it is a delta."""
    event = entry.event
    if isinstance(event, (TextDeltaEvent, ReasoningDeltaEvent)):
        return (type(event), event.id), event.delta
    if isinstance(event, ToolInputDeltaEvent):
        return (type(event), event.tool_call_id), event.input_text_delta
    if isinstance(event, TextStartEvent):
        return (TextDeltaEvent, event.id), None
    if isinstance(event, ReasoningStartEvent):
        return (ReasoningDeltaEvent, event.id), None
    if isinstance(event, ToolInputStartEvent):
        return (ToolInputDeltaEvent, event.tool_call_id), None
    return None, None


@attrs.define(slots=False, eq=False)
class _StreamedText:
    """The deltas of one part. Waits, findings and other events can spread them over many rows."""

    deltas: list[str] = attrs.Factory(list)

    @cached_property
    def _folded(self) -> tuple[str, list[int]]:
        pieces = [delta.casefold() for delta in self.deltas]
        return "".join(pieces), list(accumulate(map(len, pieces), initial=0))

    def find(self, text: str, start: int, stop: int) -> int | None:
        """The delta that completes the first `text` to overlap the deltas `start` to `stop`."""
        (whole, offsets), reach = self._folded, len(text) - 1
        at = whole.find(text, max(offsets[start] - reach, 0), offsets[stop] + reach)
        return None if at < 0 else bisect_left(offsets, at + len(text)) - 1


@attrs.define(slots=False, eq=False)
class StepRow:
    """One step, or a run of deltas to one part."""

    first: int
    entry: TraceEntry
    """That of the first step."""
    type: str
    findings: list[Finding]
    gap: float | None = None
    """The wait before it, if that was long."""
    count: int = 1
    part: _StreamedText | None = None
    offset: int = 0
    """The index of its first delta in `part`."""
    new_texts: list[str] = attrs.Factory(list)
    """For a request: the texts of the messages that the chat had not posted before."""

    @property
    def last(self) -> int:
        return self.first + self.count - 1

    @property
    def is_failure(self) -> bool:
        """Whether it is a failed call, an `error` chunk, or the end of a response that failed."""
        entry = self.entry
        if entry.kind == "end":
            return entry.request.outcome == "failed"
        return isinstance(entry.event, FAILURE_EVENTS)

    @property
    def marks(self) -> list[str]:
        """The words that set it apart from a healthy row."""
        entry, request = self.entry, self.entry.request
        if entry.kind == "request":
            is_cut = bool(request.exchange.request_warning)
            return ["retry"] * request.is_retry + ["cut in the file"] * is_cut
        if entry.kind == "end":
            return [request.outcome] if request.outcome else []
        return ["not applied"] if entry.not_applied else ["failed"] * self.is_failure

    @cached_property
    def summary(self) -> str:
        entry, exchange = self.entry, self.entry.request.exchange
        if self.part:
            stop = self.offset + min(self.count, 100)
            return excerpt("".join(self.part.deltas[self.offset : stop]))
        if entry.kind == "end":
            error = entry.request.error
            return excerpt(str(error) if error else entry.snapshot.finish_reason or "", 120)
        if entry.kind == "request":
            words = [
                exchange.status_code and f"HTTP {exchange.status_code}",
                excerpt(exchange.chat_id, 16),
                entry.request.trigger,
                excerpt("".join(self.new_texts[-1:]), 60),
            ]
            return excerpt(" · ".join(map(str, filter(None, words))), 160)
        payload = entry.payload()
        if not isinstance(payload, dict):
            return excerpt(entry.data, 120)
        fields = {name: value for name, value in payload.items() if name != "type"}
        return excerpt(json.dumps(fields, ensure_ascii=False)[1:-1], 120)

    @cached_property
    def _searchable_text(self) -> str:
        entry = self.entry
        texts = [self.type, entry.data, *self.new_texts, *self.marks, *map(str, self.findings)]
        if entry.kind != "event":
            texts += self.summary, entry.request.exchange.chat_id * (entry.kind == "request")
        elif "\\" in entry.data and not self.part:  # Find "å" where the server wrote "\u00e5".
            texts.append(json.dumps(entry.payload(), ensure_ascii=False))
        return "\n".join(texts).casefold()

    def step_with(self, text: str) -> int | None:
        """The step after which this row's share of `text` is on show. None if it has no share."""
        if not text:
            return self.last
        found = self.part.find(text, self.offset, self.offset + self.count) if self.part else None
        if found is not None:
            return min(self.first + found - self.offset, self.last)
        return self.last if text in self._searchable_text else None


class Steps:
    """The entries of a trace, which the explorer steps through, and their rows."""

    def __init__(
        self, entries: list[TraceEntry], findings: Iterable[Finding], long_gap: float
    ) -> None:
        self.all = entries
        self.rows: list[StepRow] = []
        self.is_timed = any(entry.request.exchange.is_timed for entry in entries)
        self.waits = [0.0] * len(entries)
        """The seconds before each step of a response, where the file knows them."""
        pauses = [0.0 if self.is_timed else _UNTIMED_STEP] * len(entries)
        for step in range(1, len(entries) if self.is_timed else 0):
            entry = entries[step]
            wait = max(entry.time - entries[step - 1].time, 0)
            if entry.kind == "request":
                pauses[step] = min(wait, _LONGEST_PAUSE)
            else:
                pauses[step] = self.waits[step] = wait
        self.clock = list(accumulate(pauses[1:], initial=0.0))
        """When each step comes in playback."""
        self._fold(findings, long_gap)

    def _fold(self, findings: Iterable[Finding], long_gap: float) -> None:
        found = defaultdict[int, dict[int | None, list[Finding]]](dict)
        for finding in findings:
            found[finding.response].setdefault(finding.event, []).append(finding)
        parts = defaultdict[object, _StreamedText](_StreamedText)
        posted: set[int] = set()
        run: StepRow | None = None
        for step, (entry, wait) in enumerate(zip(self.all, self.waits, strict=True)):
            left, (name, text), part = found[entry.request.number], _delta(entry), None
            if name:
                # A turn's resumes go on with its parts, but what they repeat is text of its own.
                key = entry.request.turn, entry.not_applied, name
                if text is None:
                    parts.pop(key, None)
                else:
                    part = parts[key]
                    part.deltas.append(text)
            if run and part is run.part and wait < long_gap and entry.number not in left:
                run.count += 1
                continue
            here = _take_findings(entry, left)
            row = StepRow(step, entry, entry.type, here, wait if wait >= long_gap else None)
            if part:
                row.part, row.offset = part, len(part.deltas) - 1
            elif entry.kind == "request":
                row.new_texts = _new_texts(entry, posted)
            self.rows.append(row)
            run = row if part and not here else None

    def at_time(self, seconds: float) -> int:
        return max(bisect_right(self.clock, seconds) - 1, 0)

    def matching(self, type: str, text: str) -> list[StepRow]:
        return [r for r in self.rows if type in ("", r.type) and r.step_with(text) is not None]


def _take_findings(entry: TraceEntry, left: dict[int | None, list[Finding]]) -> list[Finding]:
    """Remove and return those of a response's findings that belong to `entry`."""
    if entry.kind == "event":
        return left.pop(entry.number, [])
    if entry.kind == "end":
        return [finding for findings in left.values() for finding in findings]
    general, warning = left.get(None, []), entry.request.exchange.request_warning
    left[None] = [finding for finding in general if finding.problem != warning]
    return [finding for finding in general if finding.problem == warning]


def _new_texts(entry: TraceEntry, posted: set[int]) -> list[str]:
    """The texts of a request's question and of its messages that are not in `posted`."""
    request = entry.request.exchange.request
    if request is None or entry.request.exchange.is_resume:
        return []
    # Requests share the messages that they repeat, so an `id()` tells them apart.
    messages, last = request.messages, len(request.messages) - 1
    new = [
        message.text
        for index, message in enumerate(messages)
        if (id(message) not in posted or index == last) and message.role != "assistant"
    ]
    posted.update(map(id, messages))
    return new


def row_at(rows: list[StepRow], step: int) -> int:
    """The index of the last of `rows` that starts at `step` or before it. -1 if none does."""
    return bisect_right(rows, step, key=lambda row: row.first) - 1


def walk(rows: list[StepRow], step: int, direction: int) -> Iterator[int]:
    """The steps of `rows` that follow `step`, or with a `direction` of -1, that precede it."""
    here = row_at(rows, step)
    if direction > 0:
        for index in range(max(here, 0), len(rows)):
            yield from range(max(rows[index].first, step + 1), rows[index].last + 1)
    else:
        for index in range(here, -1, -1):
            yield from range(min(rows[index].last, step - 1), rows[index].first - 1, -1)
