"""A recording as a plot: where the time went."""

from typing import TYPE_CHECKING

import attrs

from ..protocol import (
    AppendPartEvent,
    DataEvent,
    ReasoningDeltaEvent,
    TextDeltaEvent,
    ToolInputDeltaEvent,
    UIStreamEvent,
)
from ..protocol.model.text import excerpt
from ..recording import Recording
from ..recording.playback import Moment, play

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"reasoning": "#8b5cf6", "text": "#2563eb", "tool": "#d97706", "data": "#059669"}
_MOST_LABELS = 60


@attrs.define
class _Lane:
    label: str
    kind: str
    start: float
    end: float
    ticks: list[float] = attrs.Factory(list)
    marks: list[float] = attrs.Factory(list)


class _Lanes:
    def __init__(self) -> None:
        self.all: list[_Lane] = []
        self.first_tokens: dict[int, tuple[float, float]] = {}
        self._asked: dict[int, float] = {}
        self._by_id: dict[tuple[str, str | None], _Lane] = {}

    def add(self, moment: Moment) -> None:
        event, time = moment.event, moment.time
        asked = self._asked.setdefault(moment.turn, time)
        if event is None or (lane := self._lane(event, time)) is None:
            return
        lane.end = time
        if isinstance(event, (TextDeltaEvent, ReasoningDeltaEvent)):
            self.first_tokens.setdefault(moment.turn, (asked, time))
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
    """One lane for each part: its span, a tick for each token, a dot for each other event."""
    from .figure import NotebookFigure  # matplotlib takes long to import.

    found = _Lanes()
    for moment in play(recording.exchanges):
        found.add(moment)
    lanes, rows = found.all, range(len(found.all))
    colours = [_COLOURS.get(lane.kind, "#6b7280") for lane in lanes]
    figure = NotebookFigure((9, 1.5 + 0.32 * min(len(lanes), _MOST_LABELS)), layout="constrained")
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
                colour = _COLOURS.get(kind, "#6b7280")
                axes.plot(*zip(*points, strict=True), marker, markersize=size, color=colour)
    for asked, first in list(found.first_tokens.values())[:_MOST_LABELS]:
        axes.axvspan(asked, first, color="#ef4444", alpha=0.1, linewidth=0)
        axes.text(
            asked, -0.75, f" first token {(first - asked) * 1000:.0f} ms", color="#b91c1c", size=8
        )
    step = len(lanes) // _MOST_LABELS + 1
    axes.set_yticks(rows[::step], [lane.label for lane in lanes[::step]], parse_math=False)
    axes.set_ylim(max(len(lanes), 1) - 0.4, -1.3)
    axes.set_xlim(left=0)
    axes.set_xlabel("seconds")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
