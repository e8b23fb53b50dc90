"""The values that a chat takes from its user, and gives back."""

from collections.abc import Mapping
from typing import Any

import attrs

from ..operators import TurnMetrics
from ..protocol import ChatError, ChatSnapshot, UIMessage
from ..protocol.internal import DISCONNECTS, NO_EXTRA, Value, reply_of, value

_NOT_TIMED = TurnMetrics(None, (), 0.0, {}, requests=0)


@value
class ApprovalDecision(Value):
    """The user's yes or no to one approval. It cannot change the input, which servers sign."""

    approval_id: str
    approved: bool = attrs.field(validator=attrs.validators.instance_of(bool))
    reason: str | None = None


@value
class ChatFinishDetails(Value):
    """How a turn ended."""

    message: UIMessage
    """The reply. It has no parts if nothing arrived."""
    messages: tuple[UIMessage, ...]
    is_abort: bool
    is_disconnect: bool
    is_error: bool
    finish_reason: str | None
    error: ChatError | None
    headers: Mapping[str, str] = attrs.field(default=NO_EXTRA, repr=False)
    """Those of the turn's last response, with lowercase names."""
    metrics: TurnMetrics = attrs.field(default=_NOT_TIMED, repr=False, eq=False, kw_only=True)
    """The turn's timing. Tokens are timed if `finishes` had a subscriber when the turn began."""


def finish_fields(snapshot: ChatSnapshot, error: ChatError | None) -> dict[str, Any]:
    """The `ChatFinishDetails` that the last snapshot of a turn, and its error, tell."""
    return {
        "message": reply_of(snapshot),
        "messages": snapshot.messages,
        "is_abort": snapshot.last_turn_aborted,
        "is_disconnect": isinstance(error, DISCONNECTS),
        "is_error": error is not None,
        "finish_reason": snapshot.finish_reason,
        "error": error,
    }
