"""Judging one response as the reference would.

This is the client's own parser and reader, with a listener for all that they tolerate. Only the
rules that the client has no reason to know are added here.
"""

import re
from collections.abc import Iterator, Mapping

from .._util.text import excerpt
from ..protocol import (
    AppendPartEvent,
    ChatError,
    ErrorEvent,
    FileUIPart,
    SteeringMessageUIPart,
    TextEndEvent,
    UIStreamEvent,
)
from ..protocol.internal import (
    DEFAULT_LIMITS,
    MAX_ERROR_BODY,
    EventParser,
    LineSplitter,
    Opened,
    Posted,
    ReadOptions,
    ReadStage,
    ResponseReader,
    TooDeepError,
    header_faults,
    http_error,
    is_success,
    levels,
    loose_ends,
    no_events_error,
    recognise,
    report_tolerated,
)
from .report import Finding, Severity

_FIELD = re.compile(r"(data|event|id|retry|)(:|$)")
_MOST_FINDINGS = 1000
_REFUSED = {
    401: "The route wants credentials: send its cookie or its Authorization header.",
    403: "The route wants other credentials, or an Origin header of its own site.",
    404: "Check the URL, and whether the route wants the id of a chat that exists.",
    405: "Check the URL: this one takes no POST.",
    429: "The route is limiting requests: wait, and try again.",
}
_REFUSED_BODY = "The route may want fields of its own in the body, UUIDs, or only the last message."


class Audit:
    """Call `open`, `feed` until `is_over`, and `close`. They fill `findings`."""

    def __init__(self, posted: Posted, response: int = 1, *, is_request_cut: bool = False) -> None:
        self.findings: list[Finding] = []
        self.reader = ResponseReader(ReadOptions(skips_unknown_calls=True)).step(posted)
        self.is_over = False
        """The rest cannot be read, or is not worth it."""
        self.is_judged = False
        """There was a stream to judge."""
        self.is_stopped = False
        """The client left before the outcome was known."""
        self._response, self._is_request_cut = response, is_request_cut
        self._head = Opened()
        self._error_body = bytearray()
        self._severity: Severity = "error"
        self._first_stray: str | None = None
        self._in_stray_run = False
        self._chunk_text = ""
        self._parser = EventParser(
            self._on_event, self._on_error, DEFAULT_LIMITS, on_chunk=self._on_chunk
        )
        self._lines = LineSplitter(self._on_lines, self._on_limit, DEFAULT_LIMITS)

    @property
    def event_count(self) -> int:
        return self._parser.count

    def add(self, severity: Severity, event: int | None, problem: str, fix: str) -> None:
        finding = Finding(severity, event, problem, fix, self._response)
        if finding in self.findings[-1:] or len(self.findings) > _MOST_FINDINGS:
            return
        if len(self.findings) == _MOST_FINDINGS:
            self.is_over, problem = True, f"the check stops after {_MOST_FINDINGS:,} findings"
            finding = Finding("error", event, problem, "Fix those first.", self._response)
        self.findings.append(finding)

    def open(self, status_code: int | None, headers: Mapping[str, str] | None) -> None:
        self._head = Opened(status_code or 200, headers)
        self.reader = self.reader.step(self._head)
        self.is_judged = is_success(self._head.status_code)
        if self.is_judged and headers is not None:
            for fault in header_faults(headers):  # Proxies and other clients look at these.
                self._add_error("warning", None, fault)

    def feed(self, data: bytes) -> None:
        if self.is_judged:
            with report_tolerated(self._reject):
                self._lines.feed(data)
        else:
            self._error_body += data[:MAX_ERROR_BODY]
            self.is_over = len(self._error_body) >= MAX_ERROR_BODY

    def close(self, breakage: ChatError | None, *, has_left: bool = False) -> None:
        if not self.is_judged:
            return self._report_status()
        self.is_stopped = has_left and self.reader.state.stage is ReadStage.READING
        if self.is_stopped:
            return  # What the client's stop has left undone is no fault of the server's.
        with report_tolerated(self._reject):
            self._check_last_event()
        if not self._parser.count and not self.is_over:
            # useChat would show nothing and report success, which must not pass the check.
            self.findings = [finding for finding in self.findings if finding.event is None]
            return self._add_error("error", None, self._no_events(breakage))
        if breakage:
            self.add("warning", None, str(breakage), "Catch failures and send an `error` chunk.")
        for problem, fix in loose_ends(self.reader.snapshot):
            self.add("warning", None, problem, fix)

    def _report_status(self) -> None:
        status, headers = self._head
        error = http_error(status, headers or {}, bytes(self._error_body))
        if 400 <= status < 500:
            fix = _REFUSED.get(status, _REFUSED_BODY)
            self.add("error", None, f"the request was refused: {error}", fix)
        else:
            fix = "See the server's log." if status >= 500 else "Check the URL, or log in first."
            self.add("error", None, str(error), fix)

    def _no_events(self, breakage: ChatError | None) -> ChatError:
        if stray := self._first_stray:
            return recognise(stray) or no_events_error(stray)
        problem = f"the response has no events{f': {breakage}' if breakage else ''}"
        return ChatError(problem, fix="Send each chunk as `data: {...}` and a blank line.")

    def _reject(self, problem: str, fix: str) -> None:
        self.add(self._severity, self._parser.count, problem, fix)

    def _add_error(self, severity: Severity, event: int | None, error: ChatError) -> None:
        self.add(severity, event, error.problem, error.fix or "Send less.")

    def _on_lines(self, lines: list[str]) -> None:
        for line in lines:
            if _FIELD.match(line):
                self._in_stray_run = self._in_stray_run and not line
                self._parser.feed((line,))
            elif not self._in_stray_run:
                self._in_stray_run, self._first_stray = True, self._first_stray or line
                problem = f"a line that is not SSE is skipped: {excerpt(line)}"
                self.add(
                    "warning", self._parser.count + 1, problem, "Start the line with `data: `."
                )

    def _on_limit(self, error: ChatError) -> None:
        if not self.is_over:
            self.is_over = True
            self._add_error("error", self._parser.count + 1, error)

    def _on_error(self, error: ChatError) -> None:
        is_ours = isinstance(error, TooDeepError)
        self._add_error("warning" if is_ours else self._severity, error.event_number, error)

    def _on_chunk(self, _: int, text: str) -> None:
        self._chunk_text = text

    def _on_event(self, event: UIStreamEvent) -> None:
        for problem, fix in _unneeded_rules(event, self._chunk_text):
            self._reject(problem, fix)
        if self._is_request_cut and event.type.startswith("tool-output"):
            with report_tolerated(lambda *_: None):  # Its call may be in what the file lacks.
                self.reader = self.reader.step(event)
        else:
            self.reader = self.reader.step(event)
        if isinstance(event, ErrorEvent):
            self._severity = "warning"  # The reference reads no further.
            problem = f"the server reports an error: {excerpt(event.error_text)}"
            self._reject(problem, "See its log.")

    def _check_last_event(self) -> None:
        self._severity = "warning"  # The reference drops an event that has no blank line after it.
        count = self._parser.count
        if not self.is_over:
            self._lines.close()
            self._parser.close()
        if self._parser.count > count:
            problem = "the last event has no blank line, so it is dropped"
            self._reject(problem, 'End it with "\\n\\n".')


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
