"""The small values that go into a chat and come out of it."""

import attrs

from ..protocol import ChatError, UIMessage
from ..protocol.model.value import Value, value


@value
class ApprovalDecision(Value):
    """The answer to one approval. It carries no input: servers sign that."""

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


@value
class Reconnect(Value):
    """Resume a response by itself after a cut or an idle timeout. The POST is never repeated."""

    attempts: int = attrs.field(default=5, validator=attrs.validators.ge(0))
    """Tries in a row that may bring nothing new."""
    delay: float = attrs.field(default=0.5, validator=attrs.validators.ge(0))
    """Seconds before the first try. It doubles with each, and jitter takes off up to half."""
    max_delay: float = 30.0
