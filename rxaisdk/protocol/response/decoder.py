"""From a response's bytes to the fold's inputs."""

from collections.abc import Callable

from ..model.errors import ChatError, ChatLimitError
from ..model.events import UIStreamEvent
from ..model.limits import Limits
from ..wire.http_head import MAX_ERROR_BODY, is_success
from ..wire.sse import EventParser, LineSplitter
from .inputs import Closed


class Decoder:
    """Call `feed` with each read until `is_over`, and then `close`. Events go to `emit`."""

    feed: Callable[[bytes], None]

    def __init__(
        self, emit: Callable[[UIStreamEvent], None], limits: Limits, status_code: int = 200
    ) -> None:
        self.is_over = False
        self.parser = EventParser(emit, self.stop, limits)
        self._lines = LineSplitter(self.parser.feed, self.stop, limits)
        self._error: ChatError | None = None
        self._body = bytearray()
        self.feed = self._lines.feed if is_success(status_code) else self._keep

    def stop(self, error: ChatError | None = None) -> None:
        """Emit nothing more, not even the rest of this read."""
        if not self.is_over:
            self.is_over, self._error, self.parser.emit = True, error, lambda event: None
            if isinstance(error, ChatLimitError):
                error.at_event(self.parser.count + 1)

    def close(self, cause: ChatError | None = None) -> Closed:
        """Emit a last event that lacks its blank line. `cause` is what broke the connection."""
        error = self._error
        if not self.is_over:
            self._lines.close()
            self.parser.close()
        # A broken connection explains an event that was cut short.
        return Closed(error or cause or self._error, bytes(self._body))

    def _keep(self, data: bytes) -> None:
        self._body += data[: MAX_ERROR_BODY - len(self._body)]
        self.is_over = len(self._body) == MAX_ERROR_BODY
