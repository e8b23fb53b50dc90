"""The DEBUG log of a turn. It has no message, header, URL or error text, so it is safe to keep."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..._util.callbacks import log
from ...protocol import ChatError, ChatSnapshot, ToolUIPart
from ..request import ChatRequest


class RequestLog:
    """What is known of one request so far."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        """Those to add to the request, so that the server can join the trace."""
        self.status_code = 0
        self.error: ChatError | None = None


class TurnLog:
    """Logs one turn's requests and its end."""

    def __init__(self, chat_id: str) -> None:
        self._chat_id = chat_id

    @contextmanager
    def request(self, request: ChatRequest, tries: int) -> Iterator[RequestLog]:
        """It lasts until the end of the response's body."""
        id, entry = self._chat_id, RequestLog()
        if request.is_resume:
            log.debug("chat %r: resume after %d events", id, request.events_received)
        else:
            name = f"retry {tries}" if tries else "request"
            log.debug(
                "chat %r: %s, %s, %d messages", id, name, request.trigger, len(request.messages)
            )
        outcome = "dropped"
        try:
            yield entry
            outcome = error_name(entry.error) if entry.error else "closed"
        finally:
            log.debug("chat %r: response %s, status %s", id, outcome, entry.status_code or None)

    def tool(self, call: ToolUIPart) -> AbstractContextManager[None]:
        """It lasts while a client tool runs."""
        return nullcontext()

    def end(self, snapshot: ChatSnapshot) -> None:
        outcome = "stopped" if snapshot.last_turn_aborted else "ready"
        outcome = error_name(snapshot.error) if snapshot.error else outcome
        log.debug("chat %r: turn ended, %s", self._chat_id, outcome)


def error_name(error: Exception) -> str:
    return type(error).__name__
