"""The explorer's timeline, table and detail, as HTML."""

from collections import defaultdict
from html import escape

from .._util.text import excerpt
from ..testing import Finding
from ..view.html import button, quiet, value_block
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
        if row.type in ("request", "resume"):
            marks["request"].add(here)
        elif row.type != "end":
            marks[_lane_of(row.type)].update(columns[row.first : row.last + 1])
        elif steps.all[row.first].snapshot.error:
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


def choices(steps: Steps) -> Element:
    types = sorted({row.type for row in steps.rows})
    options = (f'<option value="{escape(t)}">{escape(excerpt(t, 30))}</option>' for t in types)
    return Element(
        "select", {"aria-label": "Type"}, ('<option value="">All types</option>', *options)
    )


class Table:
    """The rows that pass the filter. Only the lines near those on screen are sent."""

    def __init__(self, steps: Steps, type: str = "", text: str = "") -> None:
        self.text = text.lower()
        self.rows = steps.matching(type, self.text)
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
            text = f"fix: {finding.fix}" if is_fix else _problem(finding)
            start = f'<div class="rxai-line rxai-{finding.severity}" data-row="{row.first}">'
            return f'{start}<span title="{escape(text)}">{escape(text)}</span></div>'
        played, count = self._steps.all[row.first], len(row.deltas)
        is_selected = row.first <= step <= row.last
        kind = escape(excerpt(row.type, 40))
        if count > 1:
            kind += (
                f" <i>{step - row.first + 1}/{count}</i>"
                if is_selected
                else f" <i>&times;{count}</i>"
            )
        gap = f'<span class="rxai-gap">+{row.gap:.1f} s</span> ' if row.gap else ""
        cells = [
            f'<span class="rxai-number">{played.number if played.event else ""}</span>',
            f'<span class="rxai-time">{played.time:.2f}</span>' if self._steps.is_timed else "",
            f"<span>{gap}<b>{kind}</b> {escape(row.summary)}</span>",
        ]
        colour = COLOURS.get(_lane_of(row.type), "transparent")
        css = "rxai-line" if played.event else "rxai-line rxai-boundary"
        return (
            f'<div class="{css}" role="option" aria-selected="{str(is_selected).lower()}"'
            f' data-row="{row.first}" style="border-color: {colour}">{"".join(cells)}</div>'
        )


def _problem(finding: Finding) -> str:
    return str(finding).rpartition("\n  fix: ")[0]


def detail(steps: Steps, row: StepRow, step: int, *, is_whole: bool) -> Element:
    played = steps.all[step]
    position = f"event {played.number}" if played.event else row.type
    title = f"<b>Response {played.response}, {position}</b>"
    if steps.is_timed:
        title += f" at {played.time:.3f} s"
        if step and row.type not in ("request", "resume"):
            title += f" (+{(played.time - steps.all[step - 1].time) * 1000:,.0f} ms)"
    findings = (
        f'<div class="rxai-card rxai-{finding.severity}">{escape(_problem(finding))}'
        f"<br><b>Fix:</b> {escape(finding.fix)}</div>"
        for finding in row.findings
    )
    more = None if is_whole else quiet("… " + button("Show all", "expand-event"))
    fields = played.event.to_json() if played.event else row.to_json()
    return div("", f"<div>{title}</div>", *findings, value_block(fields, more))
