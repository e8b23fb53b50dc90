"""A batch as a plot: how long its users would have waited."""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from .._util.text import excerpt
from ..batch import BatchResult
from ..batch.lag import doubtful_times, too_busy
from ..batch.result import each_result
from ..batch.table import row_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKED = 0.5, 0.9, 0.99
_MOST_TOOLS = 10
_MOST_POINTS = 1000
_LEGEND_WIDTH = 80
# The axis is logarithmic if the largest value is this many times the median, because a linear one
# would then show only the tail.
_LONG_TAIL = 20


class _Run:
    """The times of the prompts that succeeded, in seconds."""

    def __init__(self, name: str, results: Iterable[BatchResult], colour: str) -> None:
        self.colour = colour
        self.firsts: list[float] = []
        self.gaps: list[float] = []
        self.durations: list[float] = []
        self.tools: dict[str, list[float]] = defaultdict(list)
        self._doubtful: Counter[str] = Counter()
        failed = 0
        for result in each_result(results):
            if result.error:
                failed += 1
            else:
                self._add(result)
        counts = f"{len(self.durations):,} good"
        if failed:
            counts += f", {failed:,} failed and left out"
        if names := ", ".join(too_busy(self._doubtful, len(self.durations))).replace("_", " "):
            counts += f"\nthis process was too busy to measure: {names}"
        self.label = f"{excerpt(name, 200)}: {counts}" if name else counts

    def _add(self, result: BatchResult) -> None:
        metrics = result.metrics
        if result.lag:
            self._doubtful.update(doubtful_times(row_of(result)._asdict()))
        if metrics.time_to_first_token is not None:
            self.firsts.append(metrics.time_to_first_token)
        self.gaps += metrics.token_gaps
        self.durations.append(metrics.duration)
        for name, seconds in result.tools:
            if seconds is not None:
                self.tools[name].append(seconds)


def latency(results: Iterable[BatchResult] | Mapping[str, Iterable[BatchResult]]) -> "Figure":
    """The distributions of time to first token, gaps and duration, and the time by tool.

    `results` are the results of one batch. To compare batches, pass a mapping from a name to the
    results of each.
    """
    from matplotlib.lines import Line2D  # matplotlib takes long to import.

    from .figure import NotebookFigure

    named = results if isinstance(results, Mapping) else {"": results}
    runs = [_Run(str(name), each, f"C{n}") for n, (name, each) in enumerate(named.items())]
    # Each run has a row of the legend to itself, and the figure grows to make room for them.
    labels = [
        "\n".join(textwrap.fill(line, _LEGEND_WIDTH) for line in run.label.splitlines())
        for run in runs
    ]
    height = 5.8 + 0.22 * sum(label.count("\n") + 1 for label in labels)
    figure = NotebookFigure((9, height), layout="constrained")
    firsts, gaps, durations, tools = figure.subplots(2, 2).flat
    _plot_distribution(firsts, "Time to first token", [(run.firsts, run.colour) for run in runs])
    _plot_distribution(gaps, "Gaps between deltas", [(run.gaps, run.colour) for run in runs])
    _plot_distribution(durations, "Duration", [(run.durations, run.colour) for run in runs])
    _plot_tools(tools, runs)
    lines = [Line2D([], [], color=run.colour) for run in runs]
    legend = figure.legend(lines, labels, loc="outside upper center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _plot_distribution(axes: "Axes", title: str, series: Sequence[tuple[list[float], str]]) -> None:
    """Plot the cumulative distribution of each series of times, in its colour."""
    import numpy

    spans = []
    for times, colour in series:
        if times:
            ordered, count = numpy.sort(times), len(times)
            ranks = numpy.linspace(1, count, min(count, _MOST_POINTS)).round().astype(int)
            xs, ys = [ordered[0], *ordered[ranks - 1]], [0, *ranks / count]
            axes.step(xs, ys, where="post", color=colour)
            marks = numpy.quantile(ordered, _MARKED, method="inverted_cdf")
            axes.plot(marks, _MARKED, "o", color=colour, markersize=4)
            spans.append((marks[0], ordered[-1]))
    axes.set_yticks([0, *_MARKED], ["0", "p50", "p90", "p99"])
    axes.set_ylim(0, 1.04)
    axes.grid(axis="y", alpha=0.3)
    _label_axes(axes, title, spans)


def _plot_tools(axes: "Axes", runs: Sequence[_Run]) -> None:
    import numpy

    totals: dict[str, float] = defaultdict(float)
    for run in runs:
        for name, times in run.tools.items():
            totals[name] += sum(times)
    names = sorted(totals, key=lambda name: -totals[name])[:_MOST_TOOLS]
    spans, height = [], 0.7 / max(len(runs), 2)
    for index, run in enumerate(runs):
        for row, name in enumerate(names):
            if name in run.tools:
                median, p90 = numpy.quantile(run.tools[name], [0.5, 0.9], method="inverted_cdf")
                y = row + (index - (len(runs) - 1) / 2) * height
                axes.barh(y, median, height * 0.9, color=run.colour, alpha=0.55)
                axes.plot([median, p90], [y, y], color=run.colour, marker="|", markevery=[1])
                spans.append((median, p90))
    labels = [excerpt(name, 32) for name in names]
    axes.set_yticks(range(len(names)), labels, parse_math=False, size=9)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    some = f", top {len(names)} of {len(totals)}" * (len(totals) > len(names))
    _label_axes(axes, f"Time by tool, p50 to p90{some}", spans)


def _label_axes(axes: "Axes", title: str, spans: Sequence[tuple[float, float]]) -> None:
    """Add the title and the time axis. `spans` has each series' median and largest value."""
    from matplotlib.ticker import MaxNLocator

    axes.set_title(title, loc="left", size=11)
    axes.spines[["top", "right"]].set_visible(False)
    if not spans:
        axes.text(0.5, 0.5, "none", ha="center", color="#6b7280", transform=axes.transAxes)
        axes.set_xticks([])
        return
    usual, largest = max(min(median for median, _ in spans), 0.001), max(top for _, top in spans)
    if largest > usual * _LONG_TAIL:
        axes.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(usual)), linscale=0.5)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x * 1000:g} ms" if 0 < x < 1 else f"{x:g} s")
    axes.set_xlim(0, largest * 1.08 or 0.001)
