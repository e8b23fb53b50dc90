"""Judging one response as the reference would.

This is the client's own parser and reducer, with a listener for all that they tolerate. Only
the rules that the client has no reason to know are added here.
"""

import re
from collections.abc import Iterable, Iterator

from ..protocol import (
    AppendPartEvent,
    ChatError,
    ChatLimitError,
    ChatSnapshot,
    ErrorEvent,
    FileUIPart,
    SteeringMessageUIPart,
    TextEndEvent,
    UIMessage,
    UIStreamEvent,
    apply_event,
)
from ..protocol.model.json_text import levels
from ..protocol.model.limits import DEFAULT_LIMITS
from ..protocol.model.text import excerpt
from ..protocol.model.tolerance import report_tolerated
from ..protocol.reduce.apply import expecting_response, unfinished_parts
from ..protocol.wire.http_head import (
    content_type_error,
    http_error,
    is_success,
    protocol_header_error,
)
from ..protocol.wire.other_formats import no_events_error, recognise
from ..protocol.wire.sse import EventParser, LineSplitter
from ..recording import Exchange
from .report import Finding, Severity

_FIELD = re.compile(r"(data|event|id|retry|)(:|$)")
_AT_ONCE_SECONDS = 0.002


class Audit:
    """`run` fills `findings`."""

    def __init__(self, messages: Iterable[UIMessage], response: int = 1) -> None:
        self.findings: list[Finding] = []
        self.snapshot = expecting_response(ChatSnapshot(messages), in_turn=True)
        self.is_over = False
        """A limit has been passed, and the rest cannot be read."""
        self._response = response
        self._severity: Severity = "error"
        self._first_stray: str | None = None
        self._in_stray_run = False
        self._parser = EventParser(self._on_event, self._on_error, DEFAULT_LIMITS)
        self._lines = LineSplitter(self._on_line, self._on_limit, DEFAULT_LIMITS)

    @property
    def event_count(self) -> int:
        return self._parser.count

    def run(self, exchange: Exchange) -> None:
        if self._check_head(exchange):
            with report_tolerated(self._reject):
                for _, data in exchange.reads:
                    if not self.is_over:
                        self._lines.feed(data)
                self._check_last_event()
            self._check_ending(exchange)

    def _add(self, severity: Severity, event: int | None, problem: str, fix: str) -> None:
        finding = Finding(severity, event, problem, fix, self._response)
        if finding not in self.findings[-1:]:
            self.findings.append(finding)

    def _reject(self, problem: str, fix: str) -> None:
        self._add(self._severity, self._parser.count, problem, fix)

    def _add_error(self, severity: Severity, event: int | None, error: ChatError) -> None:
        problem = re.sub(r"^Event \d+: ", "", str(error))
        self._add(severity, event, problem, getattr(error, "fix", "") or "Send less.")

    def _check_head(self, exchange: Exchange) -> bool:
        status, headers = exchange.status_code, exchange.headers
        if status is None and exchange.error:
            self._add(
                "error", None, str(exchange.breakage()), "Check the URL and the server's log."
            )
            return False
        if status is not None and not is_success(status):
            self._add_error("error", None, http_error(status, headers or {}, exchange.body))
            return False
        if headers is not None:  # useChat looks at neither, but proxies and other clients do.
            for error in content_type_error(headers, b""), protocol_header_error(headers):
                if error:
                    self._add("warning", None, str(error).split(". ")[0], error.fix.split(". ")[0])
        return True

    def _on_line(self, line: str) -> None:
        if _FIELD.match(line):
            self._in_stray_run = self._in_stray_run and not line
            return self._parser.feed(line)
        if not self._in_stray_run:
            self._in_stray_run, self._first_stray = True, self._first_stray or line
            problem = f"a line that is not SSE is skipped: {excerpt(line)}"
            self._add("warning", self._parser.count + 1, problem, "Start the line with `data: `.")

    def _on_limit(self, error: ChatError) -> None:
        self.is_over = True
        self._add_error("error", self._parser.count + 1, error)

    def _on_error(self, error: ChatError) -> None:
        is_ours = isinstance(error, ChatLimitError) and "max_depth" in str(error)
        self._add_error("warning" if is_ours else self._severity, error.event_number, error)

    def _on_event(self, event: UIStreamEvent) -> None:
        for problem, fix in _unneeded_rules(event, self._parser.text):
            self._reject(problem, fix)
        try:
            self.snapshot = apply_event(self.snapshot, event)
        except ChatError as error:
            self._on_error(error.at_event(self._parser.count))
        if isinstance(event, ErrorEvent):
            self._severity = "warning"  # The reference reads no further.
            self._reject(
                f"the server reports an error: {excerpt(event.error_text)}", "See its log."
            )

    def _check_last_event(self) -> None:
        self._severity = "warning"  # The reference drops an event that has no blank line after it.
        count = self._parser.count
        if not self.is_over:
            self._lines.close()
            self._parser.close()
        if self._parser.count > count:
            self._reject(
                "the last event has no blank line, so it is dropped", 'End it with "\\n\\n".'
            )

    def _check_ending(self, exchange: Exchange) -> None:
        progress = self.snapshot._progress
        if self._first_stray and not self._parser.count:
            # useChat would show nothing and report success, which is no acceptance.
            self.findings = [finding for finding in self.findings if finding.event is None]
            error = recognise(self._first_stray) or no_events_error(self._first_stray)
            return self._add_error("error", None, error)
        if broken := exchange.breakage():
            self._add("warning", None, str(broken), "Catch failures and send an `error` chunk.")
        if not (progress.finished or progress.failure):
            self._add("warning", None, "no `finish` came", 'End with {"type": "finish"}.')
        if not (progress.failure or self.snapshot.last_turn_aborted):
            for name in unfinished_parts(self.snapshot):
                self._add(
                    "warning", None, f"{excerpt(name)} is never closed", "Send its end chunk."
                )
        times = [time for time, _ in exchange.reads]
        if exchange.is_timed and self._parser.count > 3 and times[-1] - times[0] < _AT_ONCE_SECONDS:
            fix = "Flush after each event, and turn off buffering and compression in any proxy."
            self._add("warning", None, "the whole body arrived at once", fix)


def _unneeded_rules(event: UIStreamEvent, text: str) -> Iterator[tuple[str, str]]:
    """What the reference demands, though it has no bearing on what a chunk means."""
    if "proto" in text or "\\u00" in text:
        for node in (node for level in levels(event.to_json()) for node in level):
            if isinstance(node, dict):
                constructor = node.get("constructor")
                if "__proto__" in node or (
                    isinstance(constructor, dict) and "prototype" in constructor
                ):
                    yield (
                        "JavaScript refuses `__proto__` and `constructor.prototype`",
                        "Rename the key.",
                    )
    if isinstance(event, TextEndEvent):
        for citation in event.citations or ():
            source = citation.source
            needed = (
                [source.url] if source.source_type == "url" else [source.media_type, source.title]
            )
            if None in needed:
                yield "a citation's source is incomplete", "Send `url`, or `mediaType` and `title`."
            if min(citation.start_index or 0, citation.end_index or 0) < 0:
                yield "a citation's index is negative", "Count from 0."
    if isinstance(event, AppendPartEvent) and isinstance(event.part, SteeringMessageUIPart):
        for part in event.part.parts:
            references = part.provider_reference if isinstance(part, FileUIPart) else None
            if not all(isinstance(item, str) for item in (references or {}).values()):
                yield "`providerReference` has a value that is not a string", "Send strings."
