"""What has changed from one snapshot to another."""

from collections.abc import Iterator

from .messages import UIMessage
from .parts import UIPart
from .snapshot import ChatSnapshot, has_reply, reply_of


def differs_with_versions(old: ChatSnapshot, now: ChatSnapshot) -> bool:
    """As `!=`, but also true when only the versions differ: two of them can be equal."""
    return old._head.forks is not now._head.forks or old != now


def looks_different(old: ChatSnapshot, now: ChatSnapshot) -> bool:
    """False if `now` surely shows what `old` does. Rules keep what they do not change."""
    return old._reply is not now._reply or old._head is not now._head


def one_edit(old: ChatSnapshot, now: ChatSnapshot) -> dict[int, UIPart] | None:
    """Any part of the reply that changed, by index. None if there may be several edits."""
    if old._head.history is now._head.history and old._head.later is now._head.later:
        return now._reply.edits_since(old._reply)
    return None


def new_parts(old: ChatSnapshot, now: ChatSnapshot) -> Iterator[UIPart]:
    """The parts of `now` that `old` does not have in the same place."""
    edits = one_edit(old, now)
    if edits is not None:
        yield from edits.values()
        return
    for index, message in enumerate(now.messages):
        before = old.messages[index].parts if index < len(old.messages) else ()
        if before is not message.parts:
            for position, part in enumerate(message.parts):
                is_there = position < len(before)
                if not (is_there and (before[position] is part or before[position] == part)):
                    yield part


def messages_from_reply(old: ChatSnapshot, now: ChatSnapshot) -> tuple[UIMessage, ...] | None:
    """The reply of `now` and the messages after it. None if more than the reply may differ."""
    is_same = old._head is now._head and old._progress is now._progress
    return (reply_of(now), *now._head.later) if is_same and has_reply(old) else None
