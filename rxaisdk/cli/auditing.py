"""Showing the turns that pass through `rxaisdk serve`, without changing a byte of them."""

from collections.abc import AsyncGenerator, Iterable, Iterator

import attrs

from .._util.text import excerpt
from ..chat import ChatRequest, ChatResponse, ChatTransport, TransportWrapper
from ..chat.transport import CallNext
from ..protocol import ChatSnapshot
from ..protocol.internal import Messages, Posted, as_chat_error
from ..testing import CheckReport
from ..testing.audit import Audit
from .terminal.console import Terminal
from .terminal.view import TurnView


class AuditingTransport(TransportWrapper):
    """Prints each response of `inner` when it has ended, so that those of two tabs do not mix.

    The body fields in `given` are the user's, and a page cannot replace them.
    """

    def __init__(self, inner: ChatTransport, out: Terminal, given: Iterable[str]) -> None:
        super().__init__(inner)
        self.has_rejected = False
        """Whether `useChat` would reject one of the streams."""
        self._out, self._given, self._count = out, set(given), 0

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        if request.is_resume:  # It may start anywhere in a stream, so it cannot be checked alone.
            response = await call_next(request)
            outcome = f"HTTP {response.status_code}" if response else "no stream is running"
            self._heading(request, f"resume: {outcome}")
            return response
        fields = {key: item for key, item in request.extra_body.items() if key not in self._given}
        try:
            response = await call_next(attrs.evolve(request, extra_body=fields))
        except Exception as error:
            self._heading(request, request.trigger)
            self._out.line_of(("No response", "bold red"), f": {as_chat_error(error)}")
            raise
        return response and attrs.evolve(response, body=self._audited(request, response))

    async def _audited(
        self, request: ChatRequest, response: ChatResponse
    ) -> AsyncGenerator[bytes, None]:
        audit = Audit(Posted(request.messages, request.trigger, request.message_id))
        audit.open(response.status_code, response.headers)
        has_left, breakage = True, None
        try:
            async for data in response.body:
                if not audit.is_over:
                    audit.feed(data)
                yield data
            has_left = False
        except Exception as error:
            has_left, breakage = False, as_chat_error(error)
            raise
        finally:
            audit.close(breakage, has_left=has_left)
            self._show(request, audit)

    def _show(self, request: ChatRequest, audit: Audit) -> None:
        self._heading(request, request.trigger)
        messages = request.messages
        is_asked = bool(messages) and messages[-1].role == "user"
        before = ChatSnapshot(messages[:-1] if is_asked else messages)
        view = TurnView(self._out, before, show_user=True)
        view.on_snapshot(ChatSnapshot(messages))
        for snapshot in _part_by_part(messages, audit.reader.snapshot.messages):
            view.on_snapshot(snapshot)
        view.close()
        self._out.line_of()
        if audit.is_stopped:
            self._out.line_of(("The client has stopped reading.", "yellow"))
        report = CheckReport(tuple(audit.findings), audit.event_count)
        for finding in report.findings:
            self._out.line_of((str(finding), "red" if finding.severity == "error" else "yellow"))
        self._out.line_of((report.summary(), "dim"))
        self.has_rejected |= audit.is_judged and not report.ok

    def _heading(self, request: ChatRequest, what: str) -> None:
        self._count += 1
        chat = excerpt(request.conversation_id, 40)
        self._out.line_of((f"\nRequest {self._count}, chat {chat}, {what}", "bold cyan"))


def _part_by_part(posted: Messages, answered: Messages) -> Iterator[ChatSnapshot]:
    """Snapshots that add the reply's parts in order, so that text and calls print in order."""
    if answered:
        *history, reply = answered
        known = len(posted[-1].parts) if len(posted) == len(answered) else 0
        # Make at most 200 snapshots, because the cost of each grows with its number of parts.
        stride = len(reply.parts) // 200 + 1
        for count in range(known, len(reply.parts), stride):
            yield ChatSnapshot((*history, attrs.evolve(reply, parts=reply.parts[:count])))
    yield ChatSnapshot(answered)
