"""What the reducer asks for: the job that should be running, and effects to perform once."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from ...protocol import ChatError, ChatSnapshot, ToolUIPart
from ...protocol.internal import Messages
from ..backoff import Pause
from ..request import ChatRequest
from ..transport import Interruption

TurnId = int
"""Names the `Turn` or the `chat.turn()` subscription that a command came from. It is never 0."""


class Action(Protocol):
    """A command of the user's, or a report of a job's."""

    def apply(self, chat: Any, /) -> None:
        """Edit the `ChatDraft`."""


# Jobs


class Fetch(NamedTuple):
    request: ChatRequest
    tries: int = 0
    """The retries or reconnects in a row, before this one, that brought no new event."""
    pause: Pause | None = None
    has_answers: bool = False
    """The request carries decisions or results, which must be saved before it goes out."""
    follows_cut: bool = False
    """It resumes a response that did not end well."""


class RunTools(NamedTuple):
    calls: tuple[ToolUIPart, ...]


class CallPredicate(NamedTuple):
    """Call `send_automatically_when`. It is an effect too, which runs after the subscribers."""

    messages: Messages


Job = Fetch | RunTools | CallPredicate


# Effects


class TurnBegan(NamedTuple):
    turn: TurnId


class TurnEnded(NamedTuple):
    turn: TurnId
    snapshot: ChatSnapshot


class Finished(NamedTuple):
    """The chat's turn has ended in `snapshot`, with a response that had these `headers`."""

    snapshot: ChatSnapshot
    headers: Mapping[str, str]


class Rested(NamedTuple):
    """The last job of the turn with this number is over, and the chat shows `snapshot`."""

    turn_number: int
    snapshot: ChatSnapshot


class RequestSent(NamedTuple):
    """A request has gone out at `time`, after `pause` seconds of backing off."""

    time: float
    pause: float
    is_resume: bool


class ToolRan(NamedTuple):
    tool_call_id: str
    seconds: float


class Interrupted(NamedTuple):
    """Call the transport's `on_interrupted`."""

    request: ChatRequest
    interruption: Interruption


class FollowUp(NamedTuple):
    """Apply `action` once subscribers have seen this step, and could give their commands."""

    action: Action


class CommandRefused(NamedTuple):
    """The command has raised `error`, and has changed nothing."""

    error: Exception


class Notice(Enum):
    CHECKPOINT = auto()
    SEEDED = auto()
    STOPPED = auto()
    CLOSING = auto()
    """The response's outcome is known, and only its close is left."""


Effect = (
    TurnBegan
    | TurnEnded
    | RequestSent
    | ToolRan
    | Interrupted
    | FollowUp
    | Notice
    | CallPredicate
    | Finished
    | Rested
    | ChatError
    | CommandRefused
)
