"""What `rxaisdk batch` says at its end: percentiles, throughput, and failures by cause."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..._util.text import excerpt
from ...batch.files.result_lines import Line
from ...batch.lag import doubtful_times, too_busy
from ...batch.table import TIMES
from ...batch.usage import total_usage
from .console import Terminal

_PERCENTILES = 50, 90, 95, 99
_MOST_CAUSES = 20
# A batch has fallen behind its rate if a chat started this many seconds late.
_LATE = 0.1
# Errors are grouped without their words that have digits, such as the id of a request.
_NUMBERED_WORD = re.compile(r"\b(?=\w*\d)\w+")


class BatchStats:
    """Collects the report: the times of each result that succeeded, and the failures by cause."""

    def __init__(self, prompts: int, rate: float | None) -> None:
        self.prompts, self._rate = prompts, rate
        self.succeeded = self.earlier = self.failed = self._unanswered = self._deltas = 0
        self._requests = self._retries = 0
        self._usage: Counter[str] = Counter()
        self._with_usage = 0
        self._doubtful: Counter[str] = Counter()
        self._waits = array("d")
        self._last_start = self._lag = 0.0
        self._times = {name: array("d") for name in TIMES}
        self._failures: dict[tuple[str, str | None], dict[str, Any]] = {}

    def add_earlier(self, line: Line) -> None:
        self.earlier += 1
        self._add_costs(line)
        self._add_success(line)

    def add(self, line: Line) -> None:
        self._add_costs(line)
        self._waits.append(line["waited"])
        self._last_start = max(self._last_start, line["started"])
        if line["status"] == "ready":
            self._deltas += line["deltas"]
            return self._add_success(line)
        self.failed += 1
        cause, error = line["cause"], line["error"]
        key: tuple[str, str | None] = cause, _NUMBERED_WORD.sub("", error)
        if key not in self._failures and len(self._failures) >= _MOST_CAUSES:
            key, error = (cause, None), "(other messages)"
        self._failures.setdefault(key, {"cause": cause, "count": 0, "example": error})["count"] += 1

    def _add_costs(self, line: Line) -> None:
        self._requests += line.get("requests") or 0
        self._retries += line.get("retries") or 0
        if usage := total_usage(line["metadata"]):
            self._usage.update(usage)
            self._with_usage += 1

    def _add_success(self, line: Line) -> None:
        self._doubtful.update(doubtful_times(line))
        self._lag = max(self._lag, line.get("lag") or 0)
        self.succeeded += 1
        self._unanswered += bool(line.get("pending_approvals") or line.get("open_calls"))
        for name, times in self._times.items():
            if line.get(name) is not None:
                times.append(line[name])

    def to_json(self, seconds: float) -> dict[str, Any]:
        """`seconds` is how long this run took."""

        def rate(count: int) -> float | None:
            return round(count / seconds, 3) if count and seconds else None

        gaps, span = len(self._waits) - 1, self._last_start
        return {
            "prompts": self.prompts,
            "good": self.succeeded,
            "unanswered": self._unanswered,
            "failed": self.failed,
            "not_run": self.prompts - self.succeeded - self.failed,
            "earlier": self.earlier,
            "seconds": round(seconds, 3),
            "prompts_per_second": rate(self.succeeded - self.earlier),
            "deltas_per_second": rate(self._deltas),
            "requests": self._requests,
            "retries": self._retries,
            "usage": dict(self._usage) or None,
            "with_usage": self._with_usage,
            "rate": self._rate,
            "started_per_second": round(gaps / span, 3) if gaps > 0 and span else None,
            "waited": _percentiles(sorted(self._waits)),
            "late": sum(wait > _LATE for wait in self._waits) if self._rate else 0,
            "lag": self._lag,
            "too_busy": too_busy(self._doubtful, self.succeeded),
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
    counts = f"{report['good']:,} succeeded"
    counts += f" ({report['earlier']:,} from earlier runs)" * bool(report["earlier"])
    counts += f", {report['failed']:,} failed"
    counts += f", {report['not_run']:,} not run" * bool(report["not_run"])
    total = f"{report['prompts']:,} prompt{'s' * (report['prompts'] != 1)}"
    out.line_of((total, "bold"), f": {counts}")
    if count := report["unanswered"]:
        waiting = "ended at an open approval, or at a client tool's call with no result"
        out.line_of((f"{count:,} of those that succeeded {waiting}.", "yellow"))
    if report["good"]:
        out.line_of("\n", (" " * 19 + "".join(f"{f'p{p}':>11}" for p in _PERCENTILES), "bold"))
        for name in (*TIMES, "waited") if report["rate"] else TIMES:
            cells = "".join(f"{_time(seconds):>11}" for seconds in report[name].values())
            out.line_of(f"{name.replace('_', ' '):19}{cells}")
    if report["prompts_per_second"]:
        prompts, deltas = report["prompts_per_second"], report["deltas_per_second"] or 0
        rates = f"{prompts:,.2f} successful prompts and {deltas:,.0f} deltas a second"
        out.line_of("\n", ("Throughput", "bold"), f": {rates}, for {_time(report['seconds'])}")
    _print_load(report, out)
    if failures := report["failures"]:
        out.line_of("\n", ("Failures", "bold red"))
        for failure in failures:
            cause, example = failure["cause"], excerpt(failure["example"], 200)
            text = example if example.startswith(cause) else f"{cause}: {example}"
            out.line_of(f"{failure['count']:>7,}  {text}")


def _print_load(report: dict[str, Any], out: Terminal) -> None:
    """What the route was asked to do, and whether this process kept up."""
    retries = f"{report['retries']:,} of them retries after a 429, a 503 or no connection"
    if report["retries"]:
        out.line_of(("Requests", "bold"), f": {report['requests']:,}, ", (retries, "yellow"))
    if usage := report["usage"]:
        counts = ", ".join(f"{n:,} {name.removesuffix('_tokens')}" for name, n in usage.items())
        results = f"{report['with_usage']:,} of {report['good'] + report['failed']:,} results"
        out.line_of(("Tokens", "bold"), f": {counts}, as the route counted them in {results}")
    if report["rate"] and report["started_per_second"]:
        rates = (
            f"{report['started_per_second']:,.2f} chats a second, of {report['rate']:g} asked for"
        )
        out.line_of(("Started", "bold"), f": {rates}")
    if report["late"]:
        late = f"The batch fell behind its rate: {report['late']:,} started over {_LATE} s late."
        out.line_of((late, "yellow"))
    if names := ", ".join(name.replace("_", " ") for name in report["too_busy"]):
        busy = f"This process was too busy to measure these within 5%: {names}."
        advice = f"It stalled for up to {_time(report['lag'])}. Lower --rate or --concurrency."
        out.line_of((f"{busy} {advice}", "yellow"))


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"
