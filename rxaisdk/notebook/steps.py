"""A recording as the explorer lists it: steps on one clock, folded into rows, with findings."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import attrs

from .._util.text import excerpt
from ..protocol import ReasoningDeltaEvent, TextDeltaEvent, ToolInputDeltaEvent
from ..recording import Recording
from ..recording.playback import PlaybackStep, play
from ..testing import Finding, check_stream
from ..view.labels import brief

_LONGEST_PAUSE = 0.5  # A longer wait between responses is the user's, so playback shortens it.
_UNTIMED_STEP = 1 / 30


def _delta(step: PlaybackStep) -> tuple[tuple[type, str], str] | None:
    """The part that a delta adds to, and its text."""
    event = step.event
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
    """A recording's steps and their rows. Each request, event and end of a response is a step."""

    def __init__(self, recording: Recording, long_gap: float) -> None:
        self.all: list[PlaybackStep] = []
        self.clock: list[float] = []
        """When each step comes in playback."""
        self.rows: list[StepRow] = []
        self.is_timed = any(exchange.is_timed for exchange in recording.exchanges)
        self.report = check_stream(recording)
        findings = defaultdict[int, dict[int | None, list[Finding]]](dict)
        for finding in self.report.findings:
            findings[finding.response].setdefault(finding.event, []).append(finding)
        for number, group in groupby(play(recording.exchanges), lambda step: step.response):
            steps = list(group)
            exchange, found = recording.exchanges[number - 1], findings[number]
            # Playback omits a request or an end that changes nothing visible, so add them.
            request, last = steps[0], steps[-1]._replace(event=None)
            if request.event:
                before = self.all[-1] if self.all else request
                request = request._replace(event=None, time=exchange.time, snapshot=before.snapshot)
            head = {"status": exchange.status_code, "headers": dict(exchange.headers or {})}
            kind = "resume" if exchange.is_resume else "request"
            self._add(request, StepRow(len(self.all), kind, _without_empty(head)))
            self._add_events(steps, found, long_gap)
            end = self._add(last, StepRow(len(self.all), "end", _ending(last)), long_gap)
            # The findings that are left concern the whole response, or events after its end.
            end.findings = [finding for left in found.values() for finding in left]

    def _add_events(
        self, steps: list[PlaybackStep], found: dict[int | None, list[Finding]], long_gap: float
    ) -> None:
        run = None
        for step in steps:
            if step.event is None:
                continue
            part, text = _delta(step) or (None, "")
            has_findings = step.number in found
            if part and part == run and not has_findings and self._wait(step) < long_gap:
                row = self._add(step, None)
            else:
                row = self._add(step, StepRow(len(self.all), step.event.type, step.event), long_gap)
                row.findings = found.pop(step.number, [])
            if part:
                row.deltas.append(text)
            run = None if has_findings else part

    def _wait(self, step: PlaybackStep) -> float:
        return max(step.time - self.all[-1].time, 0) if self.all else 0

    def _add(
        self, step: PlaybackStep, row: StepRow | None, long_gap: float | None = None
    ) -> StepRow:
        wait = self._wait(step)
        if row:
            self.rows.append(row)
            if long_gap is None:
                wait = min(wait, _LONGEST_PAUSE)
            elif wait >= long_gap:
                row.gap = wait
        self.clock.append(
            self.clock[-1] + (wait if self.is_timed else _UNTIMED_STEP) if self.clock else 0
        )
        self.all.append(step)
        return self.rows[-1]

    def at_time(self, seconds: float) -> int:
        return max(bisect_right(self.clock, seconds) - 1, 0)

    def matching(self, type: str, text: str) -> list[StepRow]:
        return [r for r in self.rows if type in ("", r.type) and (not text or r.has(text))]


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


def _ending(step: PlaybackStep) -> dict[str, Any]:
    snapshot = step.snapshot
    error = snapshot.error and f"{type(snapshot.error).__name__}: {snapshot.error}"
    status = "stopped" if snapshot.last_turn_aborted else str(snapshot.status)
    return _without_empty(
        {"status": status, "error": error, "finishReason": snapshot.finish_reason}
    )


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
