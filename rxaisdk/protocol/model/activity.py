"""What a view needs to know of a snapshot, at a cost that does not grow with the history."""

from .messages import UIMessage
from .snapshot import ChatSnapshot, has_reply, reply_of


def first_open_part(snapshot: ChatSnapshot) -> int:
    """The index of the reply's first part that the current response can still add to."""
    return snapshot._progress.first_open


def messages_from_reply(old: ChatSnapshot, now: ChatSnapshot) -> tuple[UIMessage, ...] | None:
    """The reply of `now` and the messages after it. None if more than the reply may differ."""
    is_same = old._head is now._head and old._progress is now._progress
    return (reply_of(now), *now._head.later) if is_same and has_reply(old) else None
