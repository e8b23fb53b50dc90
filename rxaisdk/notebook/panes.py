"""The explorer's timeline, menus and table, as HTML."""

from collections import defaultdict
from collections.abc import Mapping
from html import escape

from .._util.text import excerpt
from ..testing import Finding
from ..testing.report import problem_line
from ..view.html import quiet
from ..view.tree import Element, div
from .steps import StepRow, Steps
from .timeline import COLOURS, GREY

LINE_HEIGHT = 24  # In pixels, as in explorer.css.
_LINES_SENT = 70
_LANES = (*COLOURS, "other")
_WIDTH, _LANE_HEIGHT = 1000, 14


def _lane_of(type: str) -> str:
    kind = type.partition("-")[0]
    return kind if kind in COLOURS else "other"


def strip(steps: Steps) -> Element:
    """The timeline. Marks that fall on one of its columns are drawn once."""
    scale = _WIDTH / (steps.clock[-1] or 1)
    columns = [round(time * scale) for time in steps.clock]
    marks, bands = defaultdict[str, set[int]](set), set[tuple[int, int]]()
    for row in steps.rows:
        here = columns[row.first]
        if row.entry.kind == "request":
            marks["request"].add(here)
        elif row.entry.kind == "event":
            marks[_lane_of(row.type)].update(columns[row.first : row.last + 1])
        if row.is_failure:
            marks["error"].add(here)
        for finding in row.findings:
            marks[finding.severity].add(here)
        if row.gap:
            bands.add((columns[row.first - 1], here))
    height = _LANE_HEIGHT * len(_LANES)

    def lines(name: str, top: int, length: int, style: str) -> str:
        path = "".join(f"M{column} {top}v{length}" for column in sorted(marks[name]))
        return f'<path d="{path}" {style}/>'

    shapes = [f'<rect x="{a}" width="{b - a}" height="{height}"/>' for a, b in sorted(bands)]
    shapes.append(lines("request", 0, height, f'stroke="{GREY}" stroke-dasharray="2 3"'))
    for number, lane in enumerate(_LANES):
        style = f'stroke="{COLOURS.get(lane, GREY)}" stroke-width="2"'
        shapes.append(lines(lane, number * _LANE_HEIGHT + 2, _LANE_HEIGHT - 4, style))
    for severity, colour in ("warning", "#eab308"), ("error", "#ef4444"):
        shapes.append(lines(severity, 0, height, f'stroke="{colour}" stroke-width="3"'))
    box = f'viewBox="0 0 {_WIDTH} {height}" preserveAspectRatio="none" aria-hidden="true"'
    names = "".join(f"<div>{lane}</div>" for lane in _LANES)
    return div("rxai-strip", f"<div>{names}</div>", f"<svg {box}>{''.join(shapes)}</svg>")


def choices(name: str, everything: str, labels: Mapping[str, str]) -> Element:
    """A menu with a label for each value, after `everything`, whose value is empty."""
    options = (
        f'<option value="{escape(value)}">{escape(label)}</option>'
        for value, label in {"": everything, **labels}.items()
    )
    return Element("select", {"aria-label": name}, tuple(options))


def _longest_wait(steps: Steps, rows: list[StepRow]) -> list[int]:
    """The step of `rows` that was waited for longest, if any was waited for."""
    shown = (step for row in rows for step in range(row.first, row.last + 1))
    longest = max(shown, key=steps.waits.__getitem__, default=None) if steps.is_timed else None
    return [longest] if longest is not None and steps.waits[longest] else []


class Table:
    """The rows that pass the filter. Only the lines near those on screen are sent."""

    def __init__(self, steps: Steps, type: str = "", text: str = "") -> None:
        self.type, self.text = type, text
        self.rows = steps.matching(type, text.casefold())
        self.targets = {
            "finding": [row.first for row in self.rows if row.findings],
            "failure": [row.first for row in self.rows if row.is_failure],
            "wait": [row.first for row in self.rows if row.gap],
            "longest": _longest_wait(steps, self.rows),
        }
        """The steps that each kind of jump can go to."""
        self._steps = steps
        self._lines: list[tuple[StepRow, Finding | None, bool]] = []
        self.line_of: dict[StepRow, int] = {}
        for row in self.rows:
            self.line_of[row] = len(self._lines)
            self._lines.append((row, None, False))
            for finding in row.findings:
                self._lines += (row, finding, False), (row, finding, True)

    def render(self, middle: int, step: int) -> Element:
        # Move the window ten lines at a time, so that most frames change only a line or two.
        top = max(min(middle, len(self._lines)) // 10 * 10 - _LINES_SENT // 2, 0)
        lines = [self._line(*line, step) for line in self._lines[top : top + _LINES_SENT]]
        size = f"height: {len(self._lines) * LINE_HEIGHT}px; padding-top: {top * LINE_HEIGHT}px"
        return Element("div", {"style": size}, tuple(lines) or (quiet("No event matches."),))

    def _line(self, row: StepRow, finding: Finding | None, is_fix: bool, step: int) -> str:
        if finding:
            text = f"fix: {finding.fix}" if is_fix else problem_line(finding)
            start = f'<div class="rxai-line rxai-{finding.severity}" data-row="{row.first}">'
            return f'{start}<span title="{escape(text)}">{escape(text)}</span></div>'
        entry, count = row.entry, row.count
        is_selected = row.first <= step <= row.last
        kind = escape(excerpt(row.type, 40))
        if entry.kind == "request":
            kind += f" {entry.request.number}"
        elif count > 1:
            kind += (
                f" <i>{step - row.first + 1}/{count}</i>"
                if is_selected
                else f" <i>&times;{count}</i>"
            )
        gap = f'<span class="rxai-gap">+{row.gap:.1f} s</span> ' if row.gap else ""
        colouring = "rxai-error" if row.is_failure else "rxai-warning"
        marks = "".join(f'<span class="rxai-mark {colouring}">{mark}</span> ' for mark in row.marks)
        cells = [
            f'<span class="rxai-number">{entry.number or ""}</span>',
            f'<span class="rxai-time">{entry.time:.2f}</span>' if self._steps.is_timed else "",
            f"<span>{gap}{marks}<b>{kind}</b> {escape(row.summary)}</span>",
        ]
        colour = COLOURS.get(_lane_of(row.type), "transparent")
        css = "rxai-line" if entry.kind == "event" else "rxai-line rxai-boundary"
        return (
            f'<div class="{css}" role="option" aria-selected="{str(is_selected).lower()}"'
            f' data-row="{row.first}" style="border-color: {colour}">{"".join(cells)}</div>'
        )
