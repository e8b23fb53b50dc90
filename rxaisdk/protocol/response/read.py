"""Reading a whole response: the reducer, the events' numbers and the end-of-stream rule."""

from collections.abc import Iterable

from ..model.errors import DISCONNECTS, ChatConnectionError, ChatError
from ..model.events import UIStreamEvent
from ..model.json_text import deep_merge
from ..model.limits import DEFAULT_LIMITS, Limits
from ..model.messages import UIMessage
from ..model.snapshot import ChatSnapshot, ChatStatus, reply_of
from ..reduce.apply import MergeMetadata, apply_event, ended, expecting_response, stream_error
from ..wire.sse import EventParser, LineSplitter


def after_event(error: ChatError, count: int) -> ChatError:
    """Say how far a stream had come, in an error that is about no one event."""
    if error.event_number is None and isinstance(error, DISCONNECTS):
        error.event_number = count
        error.args = (f"{f'After event {count}' if count else 'Before any event'}: {error}",)
    return error


class ResponseReader:
    """Folds the events of one response into `snapshot`."""

    __slots__ = ("_count", "_merge", "snapshot")

    def __init__(self, messages: Iterable[UIMessage], merge_metadata: MergeMetadata) -> None:
        self.snapshot = expecting_response(ChatSnapshot(messages, ChatStatus.SUBMITTED))
        self._merge = merge_metadata
        self._count = 0

    def feed(self, event: UIStreamEvent) -> None:
        self._count += 1
        try:
            self.snapshot = apply_event(self.snapshot, event, self._merge)
        except ChatError as error:
            raise error.at_event(self._count) from None

    def close(self, cause: ChatError | None = None) -> ChatError | None:
        """End the response. Return its error, with the partial message, or None if it is clean."""
        error = stream_error(self.snapshot, cause)
        if error is None:
            self.snapshot = ended(self.snapshot, None)
            return None
        error.partial_message = reply_of(self.snapshot)
        return after_event(error, self._count)


def raise_error(error: ChatError) -> None:
    raise error


def read_message(
    body: bytes | Iterable[bytes],
    *,
    messages: Iterable[UIMessage] = (),
    merge_metadata: MergeMetadata = deep_merge,
    limits: Limits = DEFAULT_LIMITS,
) -> UIMessage:
    """The assistant message that a response's body spells. It needs no event loop.

    `messages` is the transcript that was posted, which a continuation builds on. A broken or
    failed stream raises `ChatError`, with what had arrived in its `partial_message`.
    """
    if isinstance(body, str):
        raise TypeError("read_message takes bytes: pass response.content, not response.text")
    reader = ResponseReader(messages, merge_metadata)
    parser = EventParser(reader.feed, raise_error, limits)
    lines = LineSplitter(parser.feed, raise_error, limits)
    cause = None
    try:
        for data in [body] if isinstance(body, (bytes, bytearray)) else body:
            lines.feed(data)
        lines.close()
        parser.close()
    except ChatError as error:
        cause = error
    except (ConnectionError, TimeoutError) as error:  # From an iterable that reads a socket.
        cause = ChatConnectionError(f"the connection was lost ({type(error).__name__})")
        cause.__cause__ = error
    if failure := reader.close(cause):
        raise failure
    return reply_of(reader.snapshot)
