"""What `rxaisdk batch` says at its end: percentiles, throughput, and failures by cause."""

import math
import re
from array import array
from collections.abc import Sequence
from typing import Any

from ..._util.text import excerpt
from ...batch.table import TIMES
from ..files.result_lines import Line
from .console import Terminal

_PERCENTILES = 50, 90, 99
_MOST_CAUSES = 20
# Errors are grouped without their words that have digits, such as the id of a request.
_NUMBERED_WORD = re.compile(r"\b(?=\w*\d)\w+")


class BatchStats:
    """Collects the report: the times of each result that succeeded, and the failures by cause."""

    def __init__(self, prompts: int) -> None:
        self.prompts = prompts
        self.succeeded = self.earlier = self.failed = self._unanswered = self._tokens = 0
        self._times = {name: array("d") for name in TIMES}
        self._failures: dict[tuple[str, str | None], dict[str, Any]] = {}

    def add_earlier(self, line: Line) -> None:
        self.earlier += 1
        self._add_success(line)

    def add(self, line: Line) -> None:
        if line["status"] == "ready":
            self._tokens += line["tokens"]
            return self._add_success(line)
        self.failed += 1
        cause, error = line["cause"], line["error"]
        key: tuple[str, str | None] = cause, _NUMBERED_WORD.sub("", error)
        if key not in self._failures and len(self._failures) >= _MOST_CAUSES:
            key, error = (cause, None), "(other messages)"
        self._failures.setdefault(key, {"cause": cause, "count": 0, "example": error})["count"] += 1

    def _add_success(self, line: Line) -> None:
        self.succeeded += 1
        self._unanswered += bool(line.get("pending_approvals") or line.get("open_calls"))
        for name, times in self._times.items():
            if line.get(name) is not None:
                times.append(line[name])

    def to_json(self, seconds: float) -> dict[str, Any]:
        """`seconds` is how long this run took."""

        def rate(count: int) -> float | None:
            return round(count / seconds, 3) if count and seconds else None

        return {
            "prompts": self.prompts,
            "good": self.succeeded,
            "unanswered": self._unanswered,
            "failed": self.failed,
            "not_run": self.prompts - self.succeeded - self.failed,
            "earlier": self.earlier,
            "seconds": round(seconds, 3),
            "prompts_per_second": rate(self.succeeded - self.earlier),
            "tokens_per_second": rate(self._tokens),
            **{name: _percentiles(sorted(times)) for name, times in self._times.items()},
            "failures": sorted(self._failures.values(), key=lambda failure: -failure["count"]),
        }


def _percentiles(ordered: Sequence[float]) -> dict[str, float | None]:
    """The percentiles by nearest rank, so that each is a time that was really measured."""
    return {
        f"p{percent}": ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None
        for percent in _PERCENTILES
    }


def print_report(report: dict[str, Any], out: Terminal) -> None:
    counts = f"{report['good']:,} good"
    counts += f" ({report['earlier']:,} from earlier runs)" * bool(report["earlier"])
    counts += f", {report['failed']:,} failed"
    counts += f", {report['not_run']:,} not run" * bool(report["not_run"])
    total = f"{report['prompts']:,} prompt{'s' * (report['prompts'] != 1)}"
    out.line_of((total, "bold"), f": {counts}")
    if count := report["unanswered"]:
        waiting = "ended at an approval or a client tool's call that nobody answered"
        out.line_of((f"{count:,} of the good {waiting}.", "yellow"))
    if report["good"]:
        out.line_of("\n", (" " * 19 + "".join(f"{f'p{p}':>11}" for p in _PERCENTILES), "bold"))
        for name in TIMES:
            cells = "".join(f"{_time(seconds):>11}" for seconds in report[name].values())
            out.line_of(f"{name.replace('_', ' '):19}{cells}")
    if report["prompts_per_second"]:
        prompts, tokens = report["prompts_per_second"], report["tokens_per_second"] or 0
        rates = f"{prompts:,.2f} good prompts and {tokens:,.0f} tokens a second"
        out.line_of("\n", ("Throughput", "bold"), f": {rates}, for {_time(report['seconds'])}")
    if failures := report["failures"]:
        out.line_of("\n", ("Failures", "bold red"))
        for failure in failures:
            cause, example = failure["cause"], excerpt(failure["example"], 200)
            text = example if example.startswith(cause) else f"{cause}: {example}"
            out.line_of(f"{failure['count']:>7,}  {text}")


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"
