"""The DEBUG log of a turn. It has no message, header, URL or error text, so it is safe to keep."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..._util.callbacks import log
from ...protocol import ChatError, ChatSnapshot, ToolUIPart
from ..request import ChatRequest


class TurnLog:
    """Logs one turn's requests and its end."""

    def __init__(self, chat_id: str) -> None:
        self._chat_id = chat_id

    @contextmanager
    def request(self, request: ChatRequest, tries: int) -> Iterator[Mapping[str, str]]:
        """It lasts until the end of the response, and gives the headers to add to the request."""
        id = self._chat_id
        if request.is_resume:
            log.debug("chat %r: resume after %d events", id, request.events_received)
        else:
            name = f"retry {tries}" if tries else "request"
            log.debug(
                "chat %r: %s, %s, %d messages", id, name, request.trigger, len(request.messages)
            )
        yield {}

    def response(self, status_code: int | None, error: ChatError | None) -> None:
        """The response has ended. It is called inside `request`, unless the turn was stopped."""
        outcome = type(error).__name__ if error else "closed"
        log.debug("chat %r: response %s, status %s", self._chat_id, outcome, status_code)

    def tool(self, call: ToolUIPart) -> AbstractContextManager[None]:
        """It lasts while a client tool runs."""
        return nullcontext()

    def end(self, snapshot: ChatSnapshot) -> None:
        outcome = "stopped" if snapshot.last_turn_aborted else "ready"
        outcome = type(snapshot.error).__name__ if snapshot.error else outcome
        log.debug("chat %r: turn ended, %s", self._chat_id, outcome)
