"""The value that a chat's one scan carries, and the draft in which the reducer edits a copy."""

from collections.abc import Collection, Mapping, Sequence
from contextvars import Context
from typing import Any, NamedTuple

from ...protocol import ToolUIPart, UIMessage
from ...protocol.internal import (
    Input,
    MergeMetadata,
    Messages,
    Place,
    ReadOptions,
    ResponseReader,
    with_head,
)
from ..backoff import Reconnect, Retry
from ..details import ApprovalDecision
from ..request import ChatRequest
from .effects import Effect, Job, TurnId
from .phases import IN_TURN, TRANSITIONS, Move, Phase


class Settings(NamedTuple):
    """The chat's options, as far as the reducer decides by them."""

    id: str
    read_options: ReadOptions
    tool_names: Collection[str]
    has_predicate: bool
    reconnect: Reconnect | None
    retry: Retry | None
    merge_metadata: MergeMetadata
    """As the user gave it, for use outside the reducer."""


class SendOptions(NamedTuple):
    """What goes with each command that may send."""

    reply_id: str = ""
    """The id for a new reply. It is made beforehand, since `id_generator` is the user's code."""
    body: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}
    turn: TurnId | None = None
    context: Context | None = None
    """The sender's context variables."""


class QueuedMessage(NamedTuple):
    message: UIMessage
    options: SendOptions
    goes_with_answers: bool = False
    """It is the `user_text` of decisions, and goes out in the same request."""


class _Fields:
    """What a `ChatState` and a `ChatDraft` both have."""

    settings: Settings
    sent: Messages
    """The transcript as it was loaded or last posted. A call that is unchanged since then is
    neither run nor sent again."""
    ran: Mapping[Place, ToolUIPart] = {}
    """Since then, the calls that client tools were started on."""
    phase = Phase.IDLE
    job: Job | None = None
    """There is one between turns too, while a resume or the predicate decides whether to start."""
    options = SendOptions()
    """The extras of the send that began this exchange, and of the commands since."""
    context: Context | None = None
    """While the chat is busy, the context variables of the code that set it going."""
    turns: tuple[TurnId, ...] = ()
    """The ids of the `Turn`s that end when the chat is next at rest."""
    queue: tuple[QueuedMessage, ...] = ()
    last_request: ChatRequest | None = None
    """The last that has gone out, unless a new turn has been posted since."""
    unsent_decision: ApprovalDecision | None = None
    """The latest decision that the user wants sent, and that has not gone out."""
    automatic_requests = 0
    has_advanced = False
    """The response has brought new events, though the user's operators may have dropped them."""
    turn_number = 0
    """How often the chat has come to rest. It tells one turn's jobs from the next one's."""
    is_closed = False

    @property
    def in_turn(self) -> bool:
        return self.phase in IN_TURN

    @property
    def is_busy(self) -> bool:
        return self.job is not None or self.phase in IN_TURN


class ChatState(_Fields):
    """All that a chat knows, apart from what its `ResponseReader` does. It never changes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        object.__setattr__(self, "__dict__", fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a ChatState is a value: edit a ChatDraft")


Effects = Sequence[tuple[Context | None, Effect]]
"""Each with the context to perform it in, if it belongs to a turn."""

Step = tuple[ChatState, ResponseReader, Effects]
"""The scan's state. A token replaces only the reader, which has the snapshot and new events."""


class ChatDraft(_Fields):
    """A copy of the state for one input to edit. If a command raises, the draft is dropped."""

    def __init__(self, state: ChatState, reader: ResponseReader) -> None:
        self.__dict__ = state.__dict__.copy()
        self.reader, self.snapshot = reader, reader.snapshot
        self._new_events = reader.new_events
        self._effects: list[tuple[Context | None, Effect]] = []

    def read(self, item: Input) -> None:
        if self.snapshot is not self.reader.snapshot:
            self.reader = self.reader.with_snapshot(self.snapshot)
        self.reader = self.reader.step(item)
        self.snapshot = self.reader.snapshot

    def move(self, move: Move) -> None:
        self.phase = TRANSITIONS[self.phase][move]

    def emit(self, *effects: Effect) -> None:
        for effect in effects:
            self._effects.append((self.context, effect))

    def show_queue(self) -> None:
        if not (self.queue or self.snapshot.queued):
            return
        queued = tuple([each.message for each in self.queue])
        if queued != self.snapshot.queued:
            self.snapshot = with_head(self.snapshot, queued=queued)

    def finish(self) -> Step:
        self.show_queue()
        if not self.is_busy:
            self.context = None
        fields = self.__dict__
        reader = fields.pop("reader").with_snapshot(
            fields.pop("snapshot"), fields.pop("_new_events")
        )
        effects = fields.pop("_effects")
        return ChatState(fields), reader, effects
