"""Will `useChat` accept this backend's stream? Every fault, with its fix."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..chat.response import GRACE_SECONDS
from ..chat.transport import as_chat_error, close_body, lowercase
from ..protocol import TextUIPart, UIMessage
from ..protocol.model.limits import DEFAULT_LIMITS
from ..protocol.wire.http_head import MAX_ERROR_BODY, is_success
from ..recording import Exchange, Recording
from .audit import Audit
from .report import CheckReport


def check_stream(
    source: bytes | Iterable[bytes] | Recording,
    *,
    messages: Iterable[UIMessage] = (),
    headers: Mapping[str, str] | None = None,
    status_code: int | None = None,
) -> CheckReport:
    """Check a response's body, or each response of a recording.

    `messages` is the transcript that was posted, which a continuation builds on. The head is
    checked if it is given.
    """
    if isinstance(source, str):
        raise TypeError("check_stream takes bytes: pass response.content, not response.text")
    if not isinstance(source, Recording):
        reads = [(0.0, data) for data in ([source] if isinstance(source, bytes) else source)]
        head = None if headers is None else lowercase(headers)
        source = Recording((Exchange(status_code=status_code, headers=head, reads=reads),))
    audits = []
    for number, exchange in enumerate(source.exchanges, 1):
        # A resume may start anywhere in a stream, so it cannot be judged alone.
        if not exchange.is_resume:
            posted = exchange.request.messages if exchange.request else ()
            audit = Audit(posted or messages, number)
            audit.run(exchange)
            audits.append(audit)
            messages = audit.snapshot.messages
    findings = tuple(finding for audit in audits for finding in audit.findings)
    return CheckReport(findings, sum(audit.event_count for audit in audits))


async def check_transport(
    transport: ChatTransport,
    messages: Iterable[UIMessage] | str = "Hello",
    *,
    extra_body: Mapping[str, Any] | None = None,
) -> CheckReport:
    """Post a transcript, or one user message, and check the response and its timing."""
    if isinstance(messages, str):
        messages = [UIMessage("check-message", "user", [TextUIPart(messages)])]
    request = ChatRequest(f"check-{os.urandom(4).hex()}", messages, extra_body=extra_body or {})
    exchange = Exchange(request, is_timed=True)
    async with transport:
        try:
            await _capture(await transport.send(request), exchange)
        except Exception as error:
            exchange.ending, exchange.error = "broken", str(as_chat_error(error))
    return check_stream(Recording((exchange,)))


async def _capture(response: ChatResponse, exchange: Exchange) -> None:
    exchange.status_code, exchange.headers = response.status_code, response.headers
    clock, size = asyncio.get_running_loop().time, 0
    room = DEFAULT_LIMITS.max_response_bytes if is_success(response.status_code) else MAX_ERROR_BODY
    try:
        async with asyncio.timeout(None) as deadline:
            async for data in response.body:
                exchange.reads.append((clock(), data))
                size += len(data)
                if size > room:
                    break
                if data.rstrip().endswith(b"[DONE]") and deadline.when() is None:
                    deadline.reschedule(clock() + GRACE_SECONDS)
    except TimeoutError:
        if not deadline.expired():
            raise
        exchange.ending, exchange.error = "broken", "the response stays open after [DONE]"
    finally:
        await close_body(response.body)
