"""The explorer's pane for the selected step: what went over the wire, as it was."""

import re
from collections.abc import Iterator
from html import escape

from .._util.text import excerpt, printable
from ..protocol.internal import is_success
from ..recording.trace import TraceEntry
from ..testing import Finding
from ..testing.report import problem_line
from ..view.html import button, quiet, value_block
from ..view.tree import Element, Node, div
from .steps import StepRow, Steps

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{]\s*[\]}]|[\[\]{},:]|[^\s"\[\]{},:]+')
_PREVIEW_LENGTH = 200_000  # More characters than `value_block` shows before "Show all".


def finding_card(finding: Finding, prefix: str = "") -> str:
    return (
        f'<div class="rxai-card rxai-{finding.severity}">{prefix}{escape(problem_line(finding))}'
        f"<br><b>Fix:</b> {escape(finding.fix)}</div>"
    )


def detail(steps: Steps, row: StepRow, step: int, *, is_whole: bool) -> Element:
    entry = steps.all[step]
    number = entry.request.number
    if entry.kind == "request":
        title = f"<b>Request {number}</b>"
    else:
        position = f"event {entry.number}" if entry.kind == "event" else "end"
        title = f"<b>Response {number}, {position}</b>"
    if steps.is_timed:
        title += f" at {entry.time:.3f} s"
        if entry.kind != "request":
            title += f" (+{steps.waits[step] * 1000:,.0f} ms)"
    more = None if is_whole else quiet("… " + button("Show all", "expand-event"))
    content = {"request": _request, "event": _event, "end": _end}[entry.kind](entry, more)
    return div("", f"<div>{title}</div>", *map(finding_card, row.findings), *content)


def _fact(name: str, value: object) -> str:
    return f'<div><span class="rxai-quiet">{escape(name)}:</span> {escape(str(value))}</div>'


def _request(entry: TraceEntry, more: str | None) -> Iterator[Node]:
    exchange = entry.request.exchange
    if exchange.chat_id:
        yield _fact("Chat", excerpt(exchange.chat_id, 200))
    if exchange.is_resume:
        yield quiet("It asks to resume the chat's stream, and posts nothing.")
    elif entry.request.trigger:
        yield _fact("Trigger", excerpt(entry.request.trigger))
    if entry.request.is_retry:
        yield quiet("It is a retry: the chat's previous request had the same messages, and failed.")
    if exchange.status_code:
        yield _fact("Response", f"HTTP {exchange.status_code}")
    for name, content in (exchange.headers or {}).items():
        yield _fact(excerpt(name), excerpt(content, 200))
    if exchange.posted is None and not exchange.is_resume:
        yield quiet("The file does not have the request's body.")
    elif not exchange.is_resume:
        yield "<div><b>Body, as posted</b></div>"
        yield value_block(exchange.posted, more)


def _event(entry: TraceEntry, more: str | None) -> Iterator[Node]:
    if entry.not_applied:
        yield f'<div class="rxai-card"><b>Not applied:</b> {escape(entry.not_applied)}</div>'
    if entry.request.exchange.was_data_stream or not entry.request.exchange.is_framed:
        yield quiet("The file is not SSE, so this event was converted from it on loading.")
    text = entry.data[: _PREVIEW_LENGTH if more else None]
    is_json = entry.event or entry.payload() is not None
    yield value_block(_indented(text) if is_json and text != "[DONE]" else text, more)


def _end(entry: TraceEntry, more: str | None) -> Iterator[Node]:
    request, exchange = entry.request, entry.request.exchange
    yield _fact("Outcome", request.outcome or "closed")
    if request.error:
        yield _fact(type(request.error).__name__, request.error)
    elif reason := entry.snapshot.finish_reason:
        yield _fact("Finish reason", reason)
    if not exchange.is_timed and exchange.ended_at is not None:
        yield _fact("Duration", f"{exchange.ended_at - exchange.time:.3f} s")
    body = exchange.body
    if body and not (is_success(exchange.status_code or 200) and b"data:" in body):
        yield quiet("Body, which has no events:")
        yield value_block(printable(body.decode(errors="replace")), more)


def _indented(json: str) -> str:
    """`json` with only its white space changed, so numbers, escapes and keys stay as they were."""
    pieces, depth = [], 0
    for token in _JSON_TOKEN.findall(json):
        if token in ("{", "[", ","):
            depth += token != ","
            token += "\n" + "  " * depth
        elif token in ("}", "]"):
            depth -= 1
            token = "\n" + "  " * depth + token
        pieces.append(": " if token == ":" else token)
    return "".join(pieces)
