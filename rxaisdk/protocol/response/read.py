"""Reading a whole response with no event loop."""

from collections.abc import Iterable

from ..model.errors import ChatConnectionError, ChatError
from ..model.json_values import deep_merge
from ..model.limits import DEFAULT_LIMITS, Limits
from ..model.messages import UIMessage, as_messages
from ..model.snapshot import ChatSnapshot, reply_of
from ..reduce.apply import MergeMetadata
from ..wire.sse import Item, as_reads
from .decoder import Decoder
from .inputs import Closed, Input, Opened, Posted, ReadOptions
from .reader import ReadStage, ResponseReader


class SingleResponse:
    """The fold and its snapshot, for a reader of one response that has no other state."""

    def __init__(
        self, posted: Posted, read_options: ReadOptions, *, awaits_close: bool = True
    ) -> None:
        self.reader = ResponseReader(read_options, awaits_close=awaits_close)
        self.snapshot, _ = self.reader.step(ChatSnapshot(), posted)

    def step(self, item: Input) -> None:
        self.snapshot, _ = self.reader.step(self.snapshot, item)

    def close(self, closed: Closed) -> ChatError | None:
        """End the response. Return its error, with the partial message, or None if it is clean."""
        self.step(closed)
        self.snapshot = self.reader.conclude(self.snapshot)
        if error := self.snapshot.error:
            error.partial_message = reply_of(self.snapshot)
        return error


def read_message(
    body: bytes | Iterable[Item],
    *,
    messages: Iterable[UIMessage] = (),
    merge_metadata: MergeMetadata = deep_merge,
    limits: Limits = DEFAULT_LIMITS,
    require_finish: bool = False,
) -> UIMessage:
    """The assistant message that a response spells. It needs no event loop.

    Args:
        body: Its bytes, whole or in pieces, or its chunks as dicts or as events.
        messages: The transcript that was posted, which a continuation builds on.
        merge_metadata: As for `ChatController`.
        limits: As for `ChatController`.
        require_finish: As for `ChatController`.

    Raises:
        ChatError: The stream is broken or has failed. `partial_message` is what had arrived.
    """
    read_options = ReadOptions(require_finish=require_finish, merge_metadata=merge_metadata)
    reading, cause = SingleResponse(Posted(as_messages(messages)), read_options), None
    reading.step(Opened())
    decoder = Decoder(reading.step, limits)
    try:
        for data in as_reads(body):
            decoder.feed(data)
            if decoder.is_over or reading.reader.stage is ReadStage.CLOSED:
                break
    except ChatError as error:
        cause = error
    except (ConnectionError, TimeoutError) as error:  # From an iterable that reads a socket.
        cause = ChatConnectionError(f"the connection was lost ({type(error).__name__})")
        cause.__cause__ = error
    if failure := reading.close(decoder.close(cause)):
        raise failure
    return reply_of(reading.snapshot)
