"""What a check has found."""

from typing import Any, Literal

import attrs

from ..protocol.internal import Value, value

Severity = Literal["error", "warning"]


@value
class Finding(Value):
    """A problem in a stream: an error, which `useChat` rejects, or a warning, which it accepts."""

    severity: Severity
    event: int | None
    """The event's number in its response, from 1. None if no single event is at fault."""
    problem: str
    fix: str
    response: int = 1
    """Which response of a recording it is in."""

    def __str__(self) -> str:
        return f"{problem_line(self)}\n  fix: {self.fix}"


def problem_line(finding: Finding) -> str:
    """The finding's severity, place and problem, without its fix."""
    location = "" if finding.event is None else f" at event {finding.event}"
    return f"{finding.severity}{location}: {finding.problem}"


@attrs.frozen(repr=False)
class CheckReport:
    """The findings of a check. It is true if there is no error, so a test can `assert` it."""

    findings: tuple[Finding, ...]
    event_count: int
    is_judged: bool = True
    """False if there was no stream to judge: a refused request, or a body that a file lacks."""
    response_count: int = 1

    @property
    def errors(self) -> tuple[Finding, ...]:
        """What `useChat` rejects, or what kept the stream from being read."""
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """What `useChat` accepts, but is likely a mistake."""
        return tuple(finding for finding in self.findings if finding.severity == "warning")

    @property
    def ok(self) -> bool:
        """Whether there is no error."""
        return not self.errors

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> str:
        """The counts of events, errors and warnings, on one line."""
        counts = {
            "event": self.event_count,
            "error": len(self.errors),
            "warning": len(self.warnings),
        }
        return ", ".join(f"{count} {name}{'s' * (count != 1)}" for name, count in counts.items())

    def to_json(self) -> dict[str, Any]:
        """The report as JSON: `ok`, `events` and `findings`."""
        findings = [attrs.asdict(finding) for finding in self.findings]
        return {"ok": self.ok, "events": self.event_count, "findings": findings}

    def __repr__(self) -> str:
        lines = [
            f"response {f.response}: " * (self.response_count > 1) + str(f) for f in self.findings
        ]
        return "\n".join([*lines, self.summary()])
