"""A recording as a plot: where the time went."""

import os
from collections import defaultdict
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from ..recording import Recording
from ..recording.recording import as_recording
from .lanes import Lane, lanes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = {"reasoning": "#8b5cf6", "text": "#2563eb", "tool": "#d97706", "data": "#059669"}
GREY, _RED = "#6b7280", "#dc2626"
_MOST_LABELS = 60
_LONGEST_PARTS = 10
_SHARED_ROWS = 15  # The height, in labelled lanes, that all those with no label have together.
_POINTS = 14  # The thickness of a labelled lane.


def timeline(source: Recording | str | os.PathLike[str], **options: Any) -> "Figure":
    """A figure with a lane for each request and each part.

    A tick is a delta and a dot is any other event. A cross is a failure and a square is a stop. On
    a request's lane, the dark stretch is the wait for the first token, and a thin cross is an event
    that was not applied. If the file has no times for its events, they are spaced evenly.

    Args:
        source: A recording, or the path of any file that `Recording.load` reads.
        options: For `Recording.load`, such as `chat`.
    """
    from .figure import NotebookFigure

    recording = as_recording(source, options)
    is_timed = any(exchange.is_timed for exchange in recording.exchanges)
    lanes = lanes_of(recording, is_timed=is_timed)
    labelled = _lanes_to_label(lanes)
    thin = min(_SHARED_ROWS / max(len(lanes) - len(labelled), 1), 0.5)
    heights = [1 if lane in labelled else thin for lane in lanes]
    tops = list(accumulate(heights, initial=-0.5))
    rows = {lane: top + height / 2 for lane, top, height in zip(lanes, tops, heights, strict=False)}
    figure = NotebookFigure((9, 1.2 + 0.28 * sum(heights)), layout="constrained")
    axes = figure.subplots()
    _draw(axes, {lane: row for lane, row in rows.items() if lane in labelled}, _POINTS)
    _draw(axes, {lane: row for lane, row in rows.items() if lane not in labelled}, _POINTS * thin)
    _mark_endings(axes, rows)
    # All text goes into the lanes' labels, so that none overlaps however close the turns are.
    named = [lane for lane in lanes if lane in labelled]
    axes.set_yticks(
        [rows[each] for each in named], [each.title for each in named], parse_math=False
    )
    for label, lane in zip(axes.get_yticklabels(), named, strict=True):
        weight = "bold" if lane.kind == "request" else "normal"
        label.set(fontweight=weight, color=_RED if lane.outcome == "failed" else "black")
    if len(named) < len(lanes):
        note = (
            f"{len(named)} of {len(lanes):,} lanes have a label: failures first, then the longest"
        )
        axes.set_title(note, fontsize="medium", loc="right")
    axes.set_ylim(max(tops[-1], 0.5) + 0.1, -0.6)
    axes.set_xlim(left=0)
    axes.set_xlabel("seconds" if is_timed else "steps, in order: the file has no times for events")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _lanes_to_label(lanes: list[Lane]) -> set[Lane]:
    """The lanes to label: those in trouble, the longest parts, the requests, and then the rest."""
    by_length = sorted(lanes, key=lambda lane: lane.start - lane.end)
    longest = set([lane for lane in by_length if lane.kind != "request"][:_LONGEST_PARTS])

    def rank(lane: Lane) -> tuple[bool, ...]:
        is_troubled = lane.outcome or lane.is_retry or lane.not_applied
        return (
            lane.outcome != "failed",
            not is_troubled,
            lane not in longest,
            lane.kind != "request",
        )

    return set(sorted(by_length, key=rank)[:_MOST_LABELS])


def _draw(axes: "Axes", rows: dict[Lane, float], thickness: float) -> None:
    if not rows:
        return
    heights, starts = list(rows.values()), [lane.start for lane in rows]
    colours = [COLOURS.get(lane.kind, GREY) for lane in rows]
    ends = [lane.end for lane in rows]
    axes.hlines(heights, starts, ends, colours, alpha=0.22, linewidth=thickness, capstyle="butt")
    waits = [lane.start + (lane.time_to_first_token or 0) for lane in rows]
    axes.hlines(heights, starts, waits, GREY, linewidth=thickness / 2, capstyle="butt")
    points = defaultdict[tuple[str, float, str], list[tuple[float, float]]](list)
    for (lane, row), colour in zip(rows.items(), colours, strict=True):
        points["|", 0.85, colour] += ((time, row) for time in lane.ticks)
        points["o", 0.4, colour] += ((time, row) for time in lane.marks)
        points["x", 0.5, _RED] += ((time, row) for time in lane.not_applied)
    for (marker, share, colour), found in points.items():
        if found:
            size = max(thickness * share, 1)
            axes.plot(*zip(*found, strict=True), marker, markersize=size, color=colour)


def _mark_endings(axes: "Axes", rows: dict[Lane, float]) -> None:
    for outcome, marker, colour in ("failed", "X", _RED), ("stopped", "s", GREY):
        if ends := [(lane.end, row) for lane, row in rows.items() if lane.outcome == outcome]:
            axes.plot(*zip(*ends, strict=True), marker, color=colour, label=outcome, clip_on=False)
