"""All that goes into a chat's scan, beside a response's head, events and close."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import attrs

from ...protocol import ChatError, ChatSnapshot, UIMessage
from ...protocol.internal import Messages, ToolResult, Value, value


@value
class ApprovalDecision(Value):
    """The answer to one approval. It carries no input: servers sign that."""

    approval_id: str
    approved: bool = attrs.field(validator=attrs.validators.instance_of(bool))
    reason: str | None = None


class Sent(NamedTuple):
    """A request has gone out at `time`, after `pause` seconds of backing off."""

    time: float
    pause: float
    is_resume: bool


class ToolReported(NamedTuple):
    """A client tool has given `result`, after running for `seconds`."""

    result: ToolResult
    seconds: float


class Waiter(Protocol):
    """Follows one turn. The reducer only passes it on, in effects."""

    def begin(self) -> None: ...
    def on_sent(self, sent: Sent) -> None: ...
    def on_tool(self, report: ToolReported) -> None: ...
    def leave(self) -> None: ...
    def end(self, snapshot: ChatSnapshot) -> None: ...
    def interrupt(self, error: BaseException) -> None: ...


class SendOptions(NamedTuple):
    """What goes with each command that may send."""

    reply_id: str
    """The id for a new reply. It is made beforehand, since `id_generator` is the user's code."""
    body: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}
    waiter: Waiter | None = None


# The user's commands


class Send(NamedTuple):
    message: UIMessage
    options: SendOptions
    goes_with_answers: bool = False


class Edit(NamedTuple):
    message: UIMessage
    message_id: str
    options: SendOptions


class Regenerate(NamedTuple):
    message_id: str | None
    options: SendOptions


class Continue(NamedTuple):
    options: SendOptions


class Resume(NamedTuple):
    options: SendOptions


class Respond(NamedTuple):
    decisions: tuple[ApprovalDecision, ...]
    options: SendOptions
    user_message: UIMessage | None = None


class Record(NamedTuple):
    answer: ApprovalDecision | ToolResult
    may_send: bool
    """False where no event loop runs."""


class SendQueued(NamedTuple):
    message_id: str | None


class RemoveQueued(NamedTuple):
    message_id: str


class Seed(NamedTuple):
    messages: Messages


class Abandon(NamedTuple):
    """The await was cancelled, the block left, or the subscription disposed."""

    waiter: Waiter


class Stop(NamedTuple):
    pass


class ClearError(NamedTuple):
    pass


class RemoveLastExchange(NamedTuple):
    pass


class Close(NamedTuple):
    pass


# What jobs report, beside the two above


class ToolsEnded(NamedTuple):
    obstacle: ChatError | None = None
    """What kept them from starting."""


class Decided(NamedTuple):
    """What `send_automatically_when` said or raised."""

    answer: bool | ChatError


class JobLost(NamedTuple):
    """It has ended with no report, as when the loop shuts down."""


# What the reducer leaves for later, when subscribers have had their say


class Proceed(NamedTuple):
    pass


class MoveQueue(NamedTuple):
    pass


Command = (
    Send
    | Edit
    | Regenerate
    | Continue
    | Resume
    | Respond
    | Record
    | SendQueued
    | RemoveQueued
    | Seed
    | Abandon
    | Stop
    | ClearError
    | RemoveLastExchange
    | Close
)
Report = Sent | ToolReported | ToolsEnded | Decided | JobLost | Proceed | MoveQueue
