"""Reading a whole response with no event loop."""

from collections.abc import Iterable

from ..model.errors import ChatConnectionError, ChatError
from ..model.json_values import deep_merge
from ..model.limits import DEFAULT_LIMITS, Limits
from ..model.messages import UIMessage, as_messages
from ..model.snapshot import ChatSnapshot, reply_of
from ..reduce.apply import MergeMetadata
from ..wire.sse import EventParser, Item, LineSplitter, as_reads
from .inputs import Closed, Input, Posted, ReadOptions
from .reader import ResponseReader, open_reader
from .state import ReadStage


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
    options = ReadOptions(require_finish=require_finish, merge_metadata=merge_metadata)
    reader = open_reader(Posted(as_messages(messages)), options)

    def read(item: Input) -> None:
        nonlocal reader
        reader = reader.step(item)

    parser = EventParser(read, lambda error: read(Closed(error)), limits)
    lines, cause = LineSplitter(parser.feed, parser.close, limits), None
    try:
        for data in as_reads(body):
            lines.feed(data)
            if reader.state.stage is ReadStage.CLOSED:
                break
    except ChatError as error:
        cause = error
    except (ConnectionError, TimeoutError) as error:  # From an iterable that reads a socket.
        cause = ChatConnectionError(f"the connection was lost ({type(error).__name__})")
        cause.__cause__ = error
    lines.close()
    parser.close(cause)
    return reply_of(final_snapshot(reader).raise_for_error())


def final_snapshot(reader: ResponseReader, cause: ChatError | None = None) -> ChatSnapshot:
    """Close a response that no other attempt follows. An error gets its `partial_message`."""
    snapshot = reader.step(Closed(cause)).concluded()
    if snapshot.error:
        snapshot.error.partial_message = reply_of(snapshot)
    return snapshot
