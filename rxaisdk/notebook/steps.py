"""A recording as the explorer lists it: steps on one clock, folded into rows, with findings."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import attrs

from .._display.labels import brief
from .._util.text import excerpt
from ..protocol import ReasoningDeltaEvent, TextDeltaEvent, ToolInputDeltaEvent
from ..recording import Recording
from ..recording.playback import PlaybackStep, play
from ..testing import Finding, check_stream

_LONGEST_PAUSE = 0.5  # Between responses, where it is a person who takes the time.
_UNTIMED_STEP = 1 / 30


def _delta(moment: PlaybackStep) -> tuple[tuple[type, str], str] | None:
    """The part that a delta adds to, and its text."""
    event = moment.event
    if isinstance(event, (TextDeltaEvent, ReasoningDeltaEvent)):
        return (type(event), event.id), event.delta
    if isinstance(event, ToolInputDeltaEvent):
        return (type(event), event.tool_call_id), event.input_text_delta
    return None


@attrs.define(slots=False, eq=False)
class StepRow:
    """One step, or a run of deltas to one part."""

    first: int
    type: str
    fields: Any
    """What the row is about: an event, or a dict."""
    deltas: list[str] = attrs.Factory(list)
    gap: float | None = None
    """The wait before it, if that was long."""
    findings: list[Finding] = attrs.Factory(list)

    @property
    def last(self) -> int:
        return self.first + max(len(self.deltas) - 1, 0)

    def to_json(self) -> dict[str, Any]:
        return self.fields if isinstance(self.fields, dict) else self.fields.to_json()

    @cached_property
    def summary(self) -> str:
        if self.deltas:
            return excerpt("".join(self.deltas[:100]))
        fields = {name: value for name, value in self.to_json().items() if name != "type"}
        return brief(fields)[1:].removesuffix("}")

    @cached_property
    def _haystack(self) -> str:
        found = "".join(f"\n{finding}" for finding in self.findings)
        fields = json.dumps(self.to_json(), ensure_ascii=False)
        return f"{''.join(self.deltas)}\n{self.type} {fields}{found}".lower()

    def has(self, text: str) -> bool:
        return text in self._haystack

    def step_with(self, text: str) -> int:
        """The step after which `text` is on show, which in a run may take several deltas."""
        if not text:
            return self.last
        ends = list(accumulate(len(delta.lower()) for delta in self.deltas))
        return min(self.first + bisect_left(ends, self._haystack.find(text) + len(text)), self.last)


class Steps:
    """Each request, event and end of a response is a step."""

    def __init__(self, recording: Recording, long_gap: float) -> None:
        self.moments: list[PlaybackStep] = []
        self.clock: list[float] = []
        """When each step comes in playback."""
        self.rows: list[StepRow] = []
        self.is_timed = any(exchange.is_timed for exchange in recording.exchanges)
        self.report = check_stream(recording)
        findings = defaultdict[int, dict[int | None, list[Finding]]](dict)
        for finding in self.report.findings:
            findings[finding.response].setdefault(finding.event, []).append(finding)
        for number, group in groupby(play(recording.exchanges), lambda moment: moment.response):
            moments = list(group)
            exchange, found = recording.exchanges[number - 1], findings[number]
            # Playback has no moment for a request or an end that changes nothing on show.
            request, last = moments[0], moments[-1]._replace(event=None)
            if request.event:
                before = self.moments[-1] if self.moments else request
                request = request._replace(event=None, time=exchange.time, snapshot=before.snapshot)
            head = {"status": exchange.status_code, "headers": dict(exchange.headers or {})}
            kind = "resume" if exchange.is_resume else "request"
            self._add(request, StepRow(len(self.moments), kind, _without_empty(head)))
            self._add_events(moments, found, long_gap)
            end = self._add(last, StepRow(len(self.moments), "end", _ending(last)), long_gap)
            # These are about the whole response, or lie beyond the event that ended it.
            end.findings = [finding for left in found.values() for finding in left]

    def _add_events(
        self, moments: list[PlaybackStep], found: dict[int | None, list[Finding]], long_gap: float
    ) -> None:
        run = None
        for moment in moments:
            if moment.event is None:
                continue
            part, text = _delta(moment) or (None, "")
            is_alone = moment.number in found
            if part and part == run and not is_alone and self._wait(moment) < long_gap:
                row = self._add(moment, None)
            else:
                row = self._add(
                    moment, StepRow(len(self.moments), moment.event.type, moment.event), long_gap
                )
                row.findings = found.pop(moment.number, [])
            if part:
                row.deltas.append(text)
            run = None if is_alone else part

    def _wait(self, moment: PlaybackStep) -> float:
        return max(moment.time - self.moments[-1].time, 0) if self.moments else 0

    def _add(
        self, moment: PlaybackStep, row: StepRow | None, long_gap: float | None = None
    ) -> StepRow:
        wait = self._wait(moment)
        if row:
            self.rows.append(row)
            if long_gap is None:
                wait = min(wait, _LONGEST_PAUSE)
            elif wait >= long_gap:
                row.gap = wait
        self.clock.append(
            self.clock[-1] + (wait if self.is_timed else _UNTIMED_STEP) if self.clock else 0
        )
        self.moments.append(moment)
        return self.rows[-1]

    def at_time(self, seconds: float) -> int:
        return max(bisect_right(self.clock, seconds) - 1, 0)

    def matching(self, type: str, text: str) -> list[StepRow]:
        return [r for r in self.rows if type in ("", r.type) and (not text or r.has(text))]


def row_at(rows: list[StepRow], step: int) -> int:
    """The place of the last of `rows` that starts at `step` or before it. -1 if none does."""
    return bisect_right(rows, step, key=lambda row: row.first) - 1


def walk(rows: list[StepRow], step: int, direction: int) -> Iterator[int]:
    """The steps of `rows` that follow `step`, or with a `direction` of -1, that precede it."""
    here = row_at(rows, step)
    if direction > 0:
        for place in range(max(here, 0), len(rows)):
            yield from range(max(rows[place].first, step + 1), rows[place].last + 1)
    else:
        for place in range(here, -1, -1):
            yield from range(min(rows[place].last, step - 1), rows[place].first - 1, -1)


def _ending(moment: PlaybackStep) -> dict[str, Any]:
    snapshot = moment.snapshot
    error = snapshot.error and f"{type(snapshot.error).__name__}: {snapshot.error}"
    status = "stopped" if snapshot.last_turn_aborted else str(snapshot.status)
    return _without_empty(
        {"status": status, "error": error, "finishReason": snapshot.finish_reason}
    )


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
