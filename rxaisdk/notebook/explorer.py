"""A recording to step through: its timeline, its events and its transcript, linked."""

import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import islice
from typing import Any

from .._util.text import excerpt
from ..protocol import ChatSnapshot, UIStreamEvent
from ..protocol.internal import last_message_of, message_count
from ..recording import Recording, RecordingError
from ..recording.recording import as_recording
from ..recording.trace import TraceEntry, trace
from ..testing import check_stream
from ..view.html import Renderers, quiet
from ..view.transcript import Transcript
from ..view.tree import Node, div
from . import panes
from .detail import detail, finding_card
from .page import PageWidget
from .steps import StepRow, Steps, row_at, walk
from .transcript import asset, page

_MOST_SAVED_FINDINGS, _MOST_SAVED_CHATS = 100, 10


class Explorer(PageWidget):
    """The widget that `explore` returns."""

    _esm = asset("page.js", "explorer.js")
    _css = asset("transcript.css", "controls.css", "explorer.css")

    def __init__(self, recording: Recording, renderers: Renderers, long_gap: float) -> None:
        self._entries = list(trace(recording.exchanges))
        if not self._entries:
            raise RecordingError("there is no response in this recording")
        super().__init__()
        self._renderers, self._long_gap = renderers, long_gap
        self._report = check_stream(recording)
        self._ends = defaultdict[str, list[TraceEntry]](list)
        """The ends of each chat's responses."""
        for entry in self._entries:
            if entry.kind == "end":
                self._ends[entry.request.exchange.chat_id].append(entry)
        self._transcript = Transcript(renderers, has_buttons=True)
        self._transcript_chat, self._ends_noted = self._entries[-1].request.exchange.chat_id, 0
        # Parse all the Markdown once now, so that no later step has to.
        self._transcript.render(self._entries[-1].snapshot)
        self._pick_chat("")
        self._draw()

    @property
    def step(self) -> int:
        """The selected step, from 0. Each request, event and end of a response is one.

        Setting it moves the selection. A negative number counts from the end. While one chat is
        picked in the menu, only its steps count.
        """
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        with self._lock:
            self._select(range(len(self._steps.all))[step])
            self._draw()

    @property
    def event(self) -> UIStreamEvent | None:
        """The selected event. None if it is invalid, at a request, and at the end of a response."""
        return self._steps.all[self._step].event

    @property
    def snapshot(self) -> ChatSnapshot:
        """The chat as it was after the selected step."""
        return self._steps.all[self._step].snapshot

    def _pick_chat(self, choice: str) -> None:
        """Show only the chat whose index is `choice`, or all of them if that is empty."""
        chats, entries = list(self._ends), self._entries
        if choice:
            chat = chats[int(choice)]
            entries = [entry for entry in entries if entry.request.exchange.chat_id == chat]
        steps = self._steps = Steps(entries, self._report.findings, self._long_gap)
        self._chat, self._table = choice, panes.Table(steps)
        types = {name: excerpt(name, 30) for name in sorted({row.type for row in steps.rows})}
        names = {str(index): _chat_name(chat) for index, chat in enumerate(chats)}
        self._fixed = {
            "strip": panes.strip(steps),
            "chats": panes.choices("Chat", f"All {len(chats):,} chats", names),
            "types": panes.choices("Type", "All types", types),
            "summary": div("", self._summary()),
        }
        errors = (r for r in steps.rows if any(f.severity == "error" for f in r.findings))
        self._select(next(errors, steps.rows[-1]).first)

    def _summary(self) -> str:
        chats = f"{len(self._ends):,} chats, " * (len(self._ends) > 1)
        return quiet(chats + escape(self._report.summary()))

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
        entry = self._steps.all[self._step]
        chat = entry.request.exchange.chat_id
        if chat != self._transcript_chat:
            self._transcript = Transcript(self._renderers, has_buttons=True)
            self._transcript_chat, self._ends_noted = chat, 0
        ends, last_ended = self._ends[chat], entry.request.number - (entry.kind != "end")
        count = bisect_right(ends, last_ended, key=lambda end: end.request.number)
        # After a move back, start over: a later response may have replaced an earlier one.
        start = self._ends_noted if count >= self._ends_noted else 0
        _note_endings(self._transcript, ends[start:count])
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
            "targets": {name: len(found) for name, found in self._table.targets.items()},
            "hasChats": len(self._ends) > 1,
            "filter": {"chat": self._chat, "type": self._table.type, "text": self._table.text},
        }
        self._show(
            facts,
            **self._fixed,
            table=self._table.render(self._middle, step),
            messages=div("", *self._transcript.render(self.snapshot, marked=self._changed_parts())),
            detail=detail(steps, row, step, is_whole=self._is_event_whole),
        )

    def _static_html(self, css: str) -> str:
        """The findings, and each chat as it ended."""
        findings, chats = self._report.findings, list(self._ends.items())
        is_one = self._report.response_count == 1
        content: list[Node] = [self._summary()]
        for finding in findings[:_MOST_SAVED_FINDINGS]:
            content.append(
                finding_card(finding, "" if is_one else f"Response {finding.response}: ")
            )
        content.append(_and_more(len(findings) - _MOST_SAVED_FINDINGS, "findings"))
        for chat, ends in chats[:_MOST_SAVED_CHATS]:
            if len(chats) > 1:
                content.append(f"<h4>Chat {escape(_chat_name(chat))}</h4>")
            transcript = Transcript(self._renderers)
            _note_endings(transcript, ends)
            content += transcript.render(ends[-1].snapshot)
        return page(*content, _and_more(len(chats) - _MOST_SAVED_CHATS, "chats"), css=css)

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
            case {"action": "jump", "kind": kind, "by": int(count)} if table.targets[kind]:
                found = table.targets[kind]
                here = bisect_right(found, step) - 1 if count > 0 else bisect_left(found, step)
                self._select(found[(here + count) % len(found)])
            case {"action": "filter"}:
                if request.get("chat", self._chat) != self._chat:
                    self._pick_chat(request["chat"])
                type, text = request.get("type", table.type), request.get("text", table.text)
                is_offered = any(row.type == type for row in self._steps.rows)
                self._table = panes.Table(self._steps, type if is_offered else "", text)
                self._middle = self._selected_line()
            case {"action": "scroll", "to": pixels}:
                self._middle = int(pixels) // panes.LINE_HEIGHT
            case {"action": "expand", "place": indexes}:
                self._transcript.show_whole(*indexes)
            case {"action": "expand-event"}:
                self._is_event_whole = True

    def _select_row(self, row: StepRow) -> None:
        found = row.step_with(self._table.text.casefold())
        self._select(row.last if found is None else found)


def _note_endings(transcript: Transcript, ends: list[TraceEntry]) -> None:
    for end in ends:
        snapshot = end.snapshot
        transcript.note_ending(snapshot.messages, snapshot.error, snapshot.last_turn_aborted)


def _chat_name(id: str) -> str:
    return excerpt(id, 40) or "with no id"


def _and_more(count: int, things: str) -> str:
    return quiet(f"… and {count:,} more {things}.") if count > 0 else ""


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
        long_gap: A wait of this many seconds or more within a response is marked.
        options: For `Recording.load`, such as `messages`.
    """
    if not long_gap > 0:
        raise ValueError(f"long_gap must be above 0, got {long_gap}")
    return Explorer(as_recording(source, options), renderers, long_gap)
