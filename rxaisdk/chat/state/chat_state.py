"""The state that a chat's one scan carries.

The reducer does no IO and calls none of the user's code. It names the `job` that should be
running, and lists the `effects` that subscribers should hear of.
"""

from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import attrs

from ...protocol import ChatError, ChatSnapshot, ToolUIPart, UIMessage
from ...protocol.internal import (
    NO_EXTRA,
    Messages,
    Place,
    ReadOptions,
    ResponseReader,
    Value,
    value,
)
from ..backoff import Pause, Reconnect, Retry
from ..transport import ChatRequest, ChatTransport
from .inputs import (
    ApprovalDecision,
    MoveQueue,
    Proceed,
    Send,
    SendOptions,
    Sent,
    ToolReported,
    Waiter,
)
from .phases import IN_TURN, TRANSITIONS, Move, Phase

Predicate = Callable[[Messages], bool | Awaitable[bool]]


class Settings(NamedTuple):
    transport: ChatTransport
    id: str
    read_options: ReadOptions
    tools: Mapping[str, Any]
    send_automatically_when: Predicate | None
    reconnect: Reconnect | None
    retry: Retry | None


# Jobs


class Fetch(NamedTuple):
    request: ChatRequest
    is_resume: bool = False
    tries: int = 0
    """How many before this one have been repeats, and in vain."""
    pause: Pause | None = None
    has_answers: bool = False


class RunTools(NamedTuple):
    calls: tuple[ToolUIPart, ...]


class CallPredicate(NamedTuple):
    """Call `send_automatically_when`. It is an effect too, so that subscribers hear first."""

    messages: Messages


Job = Fetch | RunTools | CallPredicate


# Effects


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


class Begin(NamedTuple):
    waiter: Waiter


class Release(NamedTuple):
    waiter: Waiter
    snapshot: ChatSnapshot


class CutShort(NamedTuple):
    """The turn has ended by the chat's own doing: with this error, or else by a stop."""

    error: ChatError | None


class Notice(Enum):
    CHECKPOINT = auto()
    SEEDED = auto()
    STOPPED = auto()


Effect = (
    Begin
    | Release
    | CutShort
    | Notice
    | ChatFinishDetails
    | ChatError
    | Sent
    | ToolReported
    | CallPredicate
    | Proceed
    | MoveQueue
)


@attrs.define(eq=False, repr=False, slots=False)
class ChatState:
    """Any input but a plain event edits a copy, so a command that raises changes nothing."""

    settings: Settings
    snapshot: ChatSnapshot
    reader: ResponseReader
    sent: Messages
    """The transcript as it was loaded or last posted. A call that is still like that is spent."""
    ran: Mapping[Place, ToolUIPart] = attrs.Factory(dict)
    """Since then, the calls that client tools were started on."""
    phase: Phase = Phase.IDLE
    job: Job | None = None
    """Between turns too, while a resume or the predicate finds out whether to start one."""
    options: SendOptions = SendOptions("")  # noqa: RUF009
    """The extras of the send that began this exchange, and of the commands since."""
    waiters: tuple[Waiter, ...] = ()
    queue: tuple[Send, ...] = ()
    unsent_decision: ApprovalDecision | None = None
    """The latest answer that the user wants sent, and that has not gone out."""
    automatic_requests: int = 0
    is_closed: bool = False
    effects: list[Effect] = attrs.Factory(list)
    command_error: Exception | None = None
    """What the last command raised."""

    def copy(self, snapshot: ChatSnapshot) -> "ChatState":
        copied = object.__new__(ChatState)
        copied.__dict__ = {
            **self.__dict__,
            "snapshot": snapshot,
            "effects": [],
            "command_error": None,
        }
        return copied

    def move(self, move: Move) -> None:
        self.phase = TRANSITIONS[self.phase][move]

    @property
    def in_turn(self) -> bool:
        return self.phase in IN_TURN

    @property
    def is_busy(self) -> bool:
        return self.job is not None or self.phase in IN_TURN
