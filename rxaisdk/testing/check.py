"""Will `useChat` accept this backend's stream? Every fault, with its fix."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.body import BodyReader
from ..chat.controller import random_id
from ..chat.request import lowercase
from ..operators.stage import Sink, join
from ..protocol import ChatConnectionError, ChatError, TextUIPart, UIMessage
from ..protocol.internal import Item, Posted, ReadStage, as_chat_error, as_messages, as_reads
from ..recording import Exchange, Recording
from .audit import Audit
from .report import CheckReport, Finding

_AT_ONCE_SECONDS = 0.002
_NO_RESPONSE = "Check the URL and the server's log."
_SAVE_WHOLE = (
    "Use RecordingTransport. Or in Firefox's about:config, set devtools.netmonitor.{}BodyLimit"
    " to 0, and capture again."
)


def check_stream(
    source: bytes | Iterable[Item] | Recording,
    *,
    messages: Iterable[UIMessage] = (),
    headers: Mapping[str, str] | None = None,
    status_code: int | None = None,
) -> CheckReport:
    """Check a response, or each response of a recording.

    Args:
        source: A body's bytes, whole or in pieces; its chunks as dicts or events; or a recording.
        messages: The transcript that was posted, if the response continues an earlier reply.
        headers: The response's headers, to check them too.
        status_code: The response's status, to check it too.
    """
    history = as_messages(messages)
    if not isinstance(source, Recording):
        audit = Audit(Posted(history))
        audit.open(status_code, None if headers is None else lowercase(headers))
        _feed(audit, as_reads(source))
        audit.close(None)
        return _report([audit])
    audits = []
    for number, exchange in enumerate(source.exchanges, 1):
        # A resume may start anywhere in a stream, so it cannot be judged alone.
        if not exchange.is_resume:
            request = exchange.request or ChatRequest("")
            posted = Posted(request.messages or history, request.trigger, request.message_id)
            audit = Audit(posted, number, is_request_cut=bool(exchange.request_warning))
            audits.append(audit)
            _check_exchange(audit, exchange)
            history = audit.reader.snapshot.messages
    return _report(audits, len(source.exchanges))


async def check_transport(
    transport: ChatTransport,
    messages: Iterable[UIMessage] | str = "Hello",
    *,
    extra_body: Mapping[str, Any] | None = None,
    id: str | None = None,
) -> CheckReport:
    """Make one request, and check the response and its timing.

    Args:
        transport: The transport to the route.
        messages: The transcript to post, or the text of one user message.
        extra_body: Fields to add to the request's body.
        id: The chat's id. By default a new one.
    """
    if isinstance(messages, str):
        messages = [UIMessage(random_id(), "user", [TextUIPart(messages)])]
    request = ChatRequest(id or random_id(), messages, extra_body=extra_body or {})
    audit = Audit(Posted(request.messages))
    async with transport:
        try:
            response = await transport.send(request)
        except Exception as error:
            audit.add("error", None, str(as_chat_error(error)), _NO_RESPONSE)
            return _report([audit])
        audit.open(response.status_code, response.headers)
        times = await _read_live(audit, response)
    _check_pace(audit, times)
    return _report([audit])


async def _read_live(audit: Audit, response: ChatResponse) -> list[float]:
    """Feed `audit` as the body arrives. Return the times of the first read and the last."""
    body, times = BodyReader(response.body), list[float]()

    def follow() -> None:
        if audit.is_over:
            body.stop()
        elif audit.reader.state.stage is ReadStage.CLOSING:
            body.expect_close()

    def feed(data: bytes) -> None:
        times[1:] = [asyncio.get_running_loop().time()]
        audit.feed(data)
        follow()

    def close(breakage: ChatError | None) -> None:
        lingered = ChatConnectionError("the response stays open after its last event")
        audit.close(lingered if body.has_lingered else breakage)

    join(body, Sink(feed, close))
    follow()
    await body.read()
    return times


def _feed(audit: Audit, reads: Iterable[bytes]) -> None:
    for data in reads:
        audit.feed(data)
        if audit.is_over:
            break


def _check_exchange(audit: Audit, exchange: Exchange) -> None:
    breakage = exchange.breakage()
    if exchange.request_warning:
        audit.add("warning", None, exchange.request_warning, _SAVE_WHOLE.format("request"))
    if exchange.ending == "missing" and not exchange.reads:
        return audit.add("warning", None, str(breakage), "Export the file again, with content.")
    if breakage and exchange.status_code is None and not exchange.reads:
        return audit.add("error", None, str(breakage), _NO_RESPONSE)
    audit.open(exchange.status_code, exchange.headers)
    _feed(audit, (data for _, data in exchange.reads))
    if exchange.ending == "stopped" and audit.is_judged and not audit.event_count:
        audit.is_judged = False
        return audit.add("warning", None, "the client stopped before any event", "Let it run.")
    if exchange.ending == "missing":  # How the response went on and ended is not known.
        audit.add("warning", None, str(breakage), _SAVE_WHOLE.format("response"))
    else:
        audit.close(breakage, has_left=exchange.ending == "stopped")
    if exchange.was_data_stream:
        problem = "the response is the AI SDK v4 data stream format (its translation was checked)"
        fix = "Use toUIMessageStreamResponse(), or a Relay over DataStreamChatTransport."
        audit.add("error", None, problem, fix)
    if not exchange.is_framed:
        problem = "these are chunks with no SSE around them, so only the chunks were checked"
        audit.add("warning", None, problem, "On the wire, useChat needs `data: ` lines.")
    if exchange.is_timed:
        _check_pace(audit, [time for time, _ in exchange.reads])


def _check_pace(audit: Audit, times: Sequence[float]) -> None:
    if audit.event_count > 3 and times[-1] - times[0] < _AT_ONCE_SECONDS:
        fix = "Flush after each event, and turn off buffering and compression in any proxy."
        audit.add("warning", None, "the whole body arrived at once", fix)


def _report(audits: list[Audit], response_count: int = 1) -> CheckReport:
    findings = [finding for audit in audits for finding in audit.findings]
    count = sum(audit.event_count for audit in audits)
    if not count and all(finding.severity != "error" for finding in findings):
        problem = "the file has no response with events in it, so nothing was checked"
        findings.append(Finding("error", None, problem, "Save or export a complete response."))
    is_judged = any(audit.is_judged for audit in audits) and not any(
        not audit.is_judged and any(f.severity == "error" for f in audit.findings)
        for audit in audits
    )
    return CheckReport(tuple(findings), count, is_judged, response_count)
