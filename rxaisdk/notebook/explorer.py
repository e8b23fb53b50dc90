"""A recording to step through: its timeline, its events and its transcript, linked."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from html import escape
from itertools import islice
from typing import Any

from ..protocol import ChatSnapshot, UIStreamEvent
from ..protocol.internal import last_message_of, message_count
from ..recording import Recording, RecordingError
from ..view.html import Renderers, quiet
from ..view.transcript import Transcript
from ..view.tree import div
from . import panes
from .page import PageWidget
from .steps import StepRow, Steps, row_at, walk
from .transcript import asset, page


class Explorer(PageWidget):
    """The widget that `explore` returns."""

    _esm = asset("page.js", "explorer.js")
    _css = asset("transcript.css", "controls.css", "explorer.css")

    def __init__(self, recording: Recording, renderers: Renderers, long_gap: float) -> None:
        steps = Steps(recording, long_gap)
        if not steps.rows:
            raise RecordingError("there is no response in this recording")
        super().__init__()
        self._steps, self._table = steps, panes.Table(steps)
        self._transcript = Transcript(renderers, has_buttons=True)
        self._flagged = [row for row in steps.rows if row.findings]
        self._ends = [row.first for row in steps.rows if row.type == "end"]
        self._fixed = {
            "strip": panes.strip(steps),
            "types": panes.choices(steps),
            "summary": div("", quiet(escape(steps.report.summary()))),
        }
        self._step = self._middle = self._ends_noted = 0
        self._is_event_whole = False
        # Parse all the Markdown once now, so that no later step has to.
        self._transcript.render(steps.all[-1].snapshot)
        errors = (r for r in self._flagged if any(f.severity == "error" for f in r.findings))
        self.step = next(errors, steps.rows[-1]).first

    @property
    def step(self) -> int:
        """The selected step, from 0. Each request, event and end of a response is one.

        Setting it moves the page. A negative number counts from the end.
        """
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        with self._lock:
            self._select(range(len(self._steps.all))[step])
            self._draw()

    @property
    def event(self) -> UIStreamEvent | None:
        """The selected event. None at a request, and at the end of a response."""
        return self._steps.all[self._step].event

    @property
    def snapshot(self) -> ChatSnapshot:
        """The chat as it stood after the selected step."""
        return self._steps.all[self._step].snapshot

    def _select(self, step: int) -> None:
        self._step, self._is_event_whole = step, False
        self._middle = self._selected_line()

    def _selected_line(self) -> int:
        rows = self._table.rows
        return self._table.line_of[rows[max(row_at(rows, self._step), 0)]] if rows else 0

    def _changed_parts(self) -> list[int]:
        before = self._steps.all[self._step - 1].snapshot
        old, new = last_message_of(before), last_message_of(self.snapshot)
        if self.event is None or new is None:
            return []
        was = old.parts if old and message_count(before) == message_count(self.snapshot) else ()
        return [
            index
            for index, part in enumerate(new.parts)
            if index >= len(was) or (was[index] is not part and was[index] != part)
        ]

    def _note_endings(self) -> None:
        """Tell the transcript how the responses up to the selected step ended."""
        count = bisect_right(self._ends, self._step)
        # After a move back, start over: a later response may have replaced an earlier one.
        for step in self._ends[self._ends_noted if count >= self._ends_noted else 0 : count]:
            end = self._steps.all[step].snapshot
            self._transcript.note_ending(end.messages, end.error, end.last_turn_aborted)
        self._ends_noted = count

    def _draw(self) -> None:
        steps, step = self._steps, self._step
        self._note_endings()
        row = steps.rows[row_at(steps.rows, step)]
        facts = {
            "step": step,
            "isLast": step == len(steps.all) - 1,
            "clock": steps.clock[step],
            "length": steps.clock[-1],
            "top": self._selected_line() * panes.LINE_HEIGHT,
            "hasFindings": bool(self._flagged),
        }
        self._show(
            facts,
            **self._fixed,
            table=self._table.render(self._middle, step),
            messages=div("", *self._transcript.render(self.snapshot, marked=self._changed_parts())),
            detail=panes.detail(steps, row, step, is_whole=self._is_event_whole),
        )

    def _static_html(self, css: str) -> str:
        summary = quiet(escape(self._steps.report.summary()))
        return page(summary, *self._transcript.render(self.snapshot), css=css)

    def _handle_request(self, request: dict[str, Any], buffers: Sequence[memoryview]) -> None:
        try:
            with self._lock:
                self._perform(request)
                self._draw()
        finally:
            self._send_json(answers=request.get("ticket"))

    def _perform(self, request: dict[str, Any]) -> None:
        steps, table, step = self._steps, self._table, self._step
        match request:
            case {"action": "step", "by": int(count)}:
                ahead = list(islice(walk(table.rows, step, count), abs(count)))
                self._select(ahead[-1] if ahead else step)
            case {"action": "row", "by": int(count)} if table.rows:
                here = row_at(table.rows, step)
                is_between = count < 0 and here >= 0 and step > table.rows[here].last
                index = min(max(here + count + is_between, 0), len(table.rows) - 1)
                self._select_row(table.rows[index])
            case {"action": "select", "row": int(first)}:
                self._select_row(steps.rows[row_at(steps.rows, first)])
            case {"action": "seek", "to": seconds}:
                self._select(steps.at_time(seconds))
            case {"action": "finding"} if self._flagged:
                following = (row_at(self._flagged, step) + 1) % len(self._flagged)
                self._select(self._flagged[following].first)
            case {"action": "filter", "type": type, "text": text}:
                self._table = panes.Table(steps, type, text)
                self._middle = self._selected_line()
            case {"action": "scroll", "to": pixels}:
                self._middle = int(pixels) // panes.LINE_HEIGHT
            case {"action": "expand", "place": indexes}:
                self._transcript.show_whole(*indexes)
            case {"action": "expand-event"}:
                self._is_event_whole = True

    def _select_row(self, row: StepRow) -> None:
        self._select(row.step_with(self._table.text))


def explore(
    source: Recording | str | os.PathLike[str],
    *,
    renderers: Renderers = None,
    long_gap: float = 0.5,
    **options: Any,
) -> Explorer:
    """A widget that steps through a stream, event by event, beside the transcript it builds.

    It opens at the first error that `check_stream` finds, and otherwise at the end.

    Args:
        source: A recording, or the path of any file that `Recording.load` reads.
        renderers: As for `show`.
        long_gap: A wait of this many seconds within a response is marked.
        options: For `Recording.load`, such as `messages`.
    """
    if not long_gap > 0:
        raise ValueError(f"long_gap must be above 0, got {long_gap}")
    if not isinstance(source, Recording):
        source = Recording.load(source, **options)
    elif options:
        raise TypeError(f"{', '.join(options)}: options for loading go with a path only")
    return Explorer(source, renderers, long_gap)
