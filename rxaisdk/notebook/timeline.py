"""A recording as a plot: where the time went."""

from typing import TYPE_CHECKING

import attrs

from .._util.text import excerpt
from ..operators.metrics import Stopwatch
from ..protocol import (
    AppendPartEvent,
    DataEvent,
    ReasoningDeltaEvent,
    TextDeltaEvent,
    ToolInputDeltaEvent,
    UIStreamEvent,
)
from ..recording import Recording
from ..recording.playback import PlaybackStep, play

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = {"reasoning": "#8b5cf6", "text": "#2563eb", "tool": "#d97706", "data": "#059669"}
GREY, _RED = "#6b7280", "#dc2626"
_MOST_LABELS = 60


@attrs.define
class _Lane:
    label: str
    kind: str
    start: float
    end: float
    ticks: list[float] = attrs.Factory(list)
    marks: list[float] = attrs.Factory(list)
    ending: str | None = None
    """On a request's lane: "failed" or "stopped", if it ended that way."""
    stopwatch: Stopwatch = attrs.Factory(Stopwatch)
    """Only that of a request's lane is given events."""

    @property
    def time_to_first_token(self) -> float | None:
        return self.stopwatch.metrics().time_to_first_token

    @property
    def title(self) -> str:
        notes = [self.ending] if self.ending else []
        if (wait := self.time_to_first_token) is not None:
            notes.append(f"first token {wait * 1000:.0f} ms")
        return f"{self.label}: {', '.join(notes)}" if notes else self.label


class _Lanes:
    """Sorts playback steps into a lane for each request and each part."""

    def __init__(self) -> None:
        self.all: list[_Lane] = []
        self._requests: dict[int, _Lane] = {}
        self._by_id: dict[tuple[str, str | None], _Lane] = {}

    def add(self, step: PlaybackStep) -> None:
        event, time, snapshot = step.event, step.time, step.snapshot
        if (request := self._requests.get(step.response)) is None:
            request = _Lane(f"request {step.response}", "request", time, time)
            request.stopwatch.request(time)
            self._requests[step.response] = request
            self.all.append(request)
        request.end = time
        if event is None:
            is_stopped = snapshot.last_turn_aborted
            request.ending = "failed" if snapshot.error else "stopped" if is_stopped else None
        if event is None or (lane := self._lane(event, time)) is None:
            return
        lane.end = time
        request.stopwatch.event(event, time)
        if isinstance(event, (TextDeltaEvent, ReasoningDeltaEvent, ToolInputDeltaEvent)):
            lane.ticks.append(time)
        elif lane.kind not in ("text", "reasoning") and not event.type.endswith("-start"):
            lane.marks.append(time)

    def _lane(self, event: UIStreamEvent, time: float) -> _Lane | None:
        kind = event.type.partition("-")[0]
        key: tuple[str, str | None]
        if isinstance(event, AppendPartEvent):
            key, label, kind = ("part", str(len(self.all))), event.type, "part"
        elif isinstance(event, DataEvent):
            key, label = (event.type, event.id), event.type
        elif kind in ("text", "reasoning") and hasattr(event, "id"):
            key, label = (kind, event.id), kind
        elif hasattr(event, "tool_call_id"):
            key, label = (kind, event.tool_call_id), getattr(event, "tool_name", event.tool_call_id)
        else:
            return None
        if key not in self._by_id or (event.type.endswith("-start") and kind != "data"):
            self._by_id[key] = _Lane(excerpt(label, 28), kind, time, time)
            self.all.append(self._by_id[key])
        return self._by_id[key]


def timeline(recording: Recording) -> "Figure":
    """A figure with a lane for each request and each part.

    A tick is a delta and a dot is any other event. On a request's lane, the dark stretch is the
    wait for the first token, a cross is a failure and a square is a stop.

    Args:
        recording: What to draw.
    """
    from .figure import NotebookFigure

    found = _Lanes()
    for step in play(recording.exchanges):
        found.add(step)
    lanes, rows = found.all, range(len(found.all))
    colours = [COLOURS.get(lane.kind, GREY) for lane in lanes]
    figure = NotebookFigure((9, 1.2 + 0.28 * min(len(lanes), _MOST_LABELS)), layout="constrained")
    axes = figure.subplots()
    height = 14 * min(1, _MOST_LABELS / max(len(lanes), 1))
    starts, ends = [lane.start for lane in lanes], [lane.end for lane in lanes]
    axes.hlines(rows, starts, ends, colors=colours, alpha=0.22, linewidth=height, capstyle="butt")
    for name, marker, size in ("ticks", "|", height * 0.85), ("marks", "o", height * 0.4):
        for kind in {lane.kind for lane in lanes}:
            points = [
                (time, row)
                for row in rows
                if lanes[row].kind == kind
                for time in getattr(lanes[row], name)
            ]
            if points:
                colour = COLOURS.get(kind, GREY)
                axes.plot(*zip(*points, strict=True), marker, markersize=size, color=colour)
    waits = [lane.start + (lane.time_to_first_token or 0) for lane in lanes]
    axes.hlines(rows, starts, waits, colors=GREY, linewidth=height / 2, capstyle="butt")
    for ending, marker, colour in ("failed", "X", _RED), ("stopped", "s", GREY):
        if cut := [(lane.end, row) for row, lane in enumerate(lanes) if lane.ending == ending]:
            axes.plot(*zip(*cut, strict=True), marker, color=colour, label=ending, clip_on=False)
    # All text goes into the lanes' labels, so that none overlaps however close the turns are.
    stride = len(lanes) // _MOST_LABELS + 1
    axes.set_yticks(rows[::stride], [lane.title for lane in lanes[::stride]], parse_math=False)
    for label, lane in zip(axes.get_yticklabels(), lanes[::stride], strict=True):
        if lane.kind == "request":
            label.set(fontweight="bold", color=_RED if lane.ending == "failed" else "black")
    axes.set_ylim(max(len(lanes), 1) - 0.4, -0.6)
    axes.set_xlim(left=0)
    axes.set_xlabel("seconds")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
