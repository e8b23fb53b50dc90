"""The state of a chat at one moment."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, Self

import attrs

from ..reduce.draft import Revision
from .errors import AiStreamError, ChatError
from .growing import copied_on_read
from .messages import UIMessage, as_messages
from .parts import ToolState, ToolUIPart, UIPart
from .value import Value, new, value


class ChatStatus(StrEnum):
    SUBMITTED = "submitted"
    """A request is out, and no content has come back."""
    STREAMING = "streaming"
    READY = "ready"
    ERROR = "error"


@value
class PendingApproval(Value):
    """A tool call that waits for a yes or a no."""

    approval_id: str
    tool_call_id: str
    tool_name: str
    input: Any = None
    reason: str | None = None
    """Why the server asks."""
    descriptor: Any = None


copied_on_read(PendingApproval, "input")


@attrs.frozen
class Frame:
    """All that a snapshot shows apart from the reply. Most events leave it as it is."""

    history: tuple[UIMessage, ...]
    status: ChatStatus
    error: ChatError | None
    finish_reason: str | None
    last_turn_aborted: bool
    queued: tuple[UIMessage, ...]


@attrs.frozen
class Progress:
    """How far the current response has come. Users do not see this."""

    first_open: int = 0
    """Parts before this index were left unfinished by something earlier, and take no deltas."""
    finished: bool = False
    done: bool = False
    failure: AiStreamError | None = None
    in_turn: bool = False
    """A controller ends the turn, which can outlast the response."""


class ChatSnapshot:
    """The transcript and the status at one moment. It never changes.

    Taking one costs the same for any transcript: `messages` is put together when first read.
    """

    __slots__ = ("_blank", "_frame", "_messages", "_progress", "_reply")
    __match_args__ = ("messages", "status", "error")

    _frame: Frame
    _progress: Progress
    _reply: Revision
    """The assistant message that events go to."""
    _blank: Revision | None
    """The revision that stands for "no reply yet", which `messages` leaves out."""
    _messages: tuple[UIMessage, ...] | None

    def __init__(
        self,
        messages: Iterable[UIMessage] = (),
        status: ChatStatus = ChatStatus.READY,
        error: ChatError | None = None,
        finish_reason: str | None = None,
        last_turn_aborted: bool = False,
        queued: Iterable[UIMessage] = (),
    ) -> None:
        history = self._messages = as_messages(messages)
        if history and history[-1].role == "assistant":
            history, self._reply, self._blank = history[:-1], Revision.of(history[-1]), None
        else:
            blank = UIMessage(f"assistant-{len(history)}", "assistant", ())
            self._reply = self._blank = Revision.of(blank)
        self._frame = Frame(
            history, ChatStatus(status), error, finish_reason, last_turn_aborted, tuple(queued)
        )
        self._progress = Progress()

    @property
    def messages(self) -> tuple[UIMessage, ...]:
        messages = self._messages
        if messages is None:
            messages = self._frame.history
            if self._reply is not self._blank:
                messages += (self._reply.message(),)
            self._messages = messages
        return messages

    @property
    def status(self) -> ChatStatus:
        return self._frame.status

    @property
    def error(self) -> ChatError | None:
        """Why the last turn failed."""
        return self._frame.error

    @property
    def is_streaming(self) -> bool:
        """Whether a turn is under way: the status is submitted or streaming."""
        return self._frame.status in (ChatStatus.SUBMITTED, ChatStatus.STREAMING)

    @property
    def finish_reason(self) -> str | None:
        return self._frame.finish_reason

    @property
    def last_turn_aborted(self) -> bool:
        """Whether `stop()` or the server's `abort` chunk ended the last turn."""
        return self._frame.last_turn_aborted

    @property
    def queued(self) -> tuple[UIMessage, ...]:
        """Messages that wait for their turn."""
        return self._frame.queued

    @property
    def pending_approvals(self) -> tuple[PendingApproval, ...]:
        """The approvals that wait for the user, since the last user message."""
        return tuple(
            PendingApproval(
                approval.id,
                call.tool_call_id,
                call.tool_name,
                call.input,
                approval.request_reason,
                approval.descriptor,
            )
            for call in current_calls(self.messages)
            if call.state is ToolState.APPROVAL_REQUESTED
            and (approval := call.approval)
            and not approval.is_automatic
        )

    def raise_for_error(self) -> Self:
        """Raise `error` if the turn failed, and otherwise return this snapshot."""
        if self.error is not None:
            raise self.error
        return self

    def _shown(self) -> tuple[Any, ...]:
        error = self.error and (type(self.error), self.error.args)
        return (attrs.evolve(self._frame, history=(), error=None), error, self.messages)

    def __eq__(self, other: object) -> bool:
        return self._shown() == other._shown() if type(other) is ChatSnapshot else NotImplemented

    def __hash__(self) -> int:
        return hash(self._shown())

    def __repr__(self) -> str:
        count = message_count(self)
        error = f", error={self.error!r}" if self.error else ""
        return f"<ChatSnapshot {self.status}, {count} message{'s' * (count != 1)}{error}>"

    def __reduce__(self) -> tuple[Any, ...]:
        state = (None, {"_progress": self._progress})
        return ChatSnapshot, (self.messages, *_beside_messages(self)), state


def _beside_messages(snapshot: ChatSnapshot) -> tuple[Any, ...]:
    return attrs.astuple(snapshot._frame, recurse=False)[1:]


def assemble(
    frame: Frame, progress: Progress, reply: Revision, blank: Revision | None
) -> ChatSnapshot:
    snapshot = new(ChatSnapshot)
    snapshot._frame = frame
    snapshot._progress = progress
    snapshot._reply = reply
    snapshot._blank = blank
    snapshot._messages = None
    return snapshot


def with_frame(snapshot: ChatSnapshot, **fields: Any) -> ChatSnapshot:
    """`snapshot` with another status, error or the like. The same object if nothing differs."""
    # In tuples, since those compare by identity first.
    if tuple(getattr(snapshot._frame, name) for name in fields) == tuple(fields.values()):
        return snapshot
    frame = attrs.evolve(snapshot._frame, **fields)
    return assemble(frame, snapshot._progress, snapshot._reply, snapshot._blank)


def with_progress(snapshot: ChatSnapshot, **fields: Any) -> ChatSnapshot:
    progress = attrs.evolve(snapshot._progress, **fields)
    return assemble(snapshot._frame, progress, snapshot._reply, snapshot._blank)


def with_messages(snapshot: ChatSnapshot, messages: Iterable[UIMessage]) -> ChatSnapshot:
    """`snapshot` with another transcript, and no response under way."""
    return ChatSnapshot(messages, *_beside_messages(snapshot))


def awaiting_reply(snapshot: ChatSnapshot, message_id: str) -> ChatSnapshot:
    """`snapshot`, with the events to come going to a new message."""
    blank = Revision.of(UIMessage(message_id, "assistant", ()))
    frame = snapshot._frame
    if snapshot._reply is not snapshot._blank:
        frame = attrs.evolve(frame, history=snapshot.messages)
    return assemble(frame, Progress(in_turn=snapshot._progress.in_turn), blank, blank)


def rewound(snapshot: ChatSnapshot, reply: UIMessage) -> ChatSnapshot:
    """`snapshot`, with its reply as it stood before the current response."""
    revision = Revision.of(reply)
    progress = Progress(first_open=len(reply.parts), in_turn=snapshot._progress.in_turn)
    return assemble(snapshot._frame, progress, revision, None if reply.parts else revision)


def reply_of(snapshot: ChatSnapshot) -> UIMessage:
    """The message that events go to. It is empty when none has come."""
    return snapshot._reply.message()


def message_count(snapshot: ChatSnapshot) -> int:
    return len(snapshot._frame.history) + (snapshot._reply is not snapshot._blank)


def last_message_of(snapshot: ChatSnapshot) -> UIMessage | None:
    """`messages[-1]`, at a cost that does not grow with the history."""
    if snapshot._reply is not snapshot._blank:
        return snapshot._reply.message()
    return snapshot._frame.history[-1] if snapshot._frame.history else None


def new_parts(old: ChatSnapshot, now: ChatSnapshot) -> Iterator[UIPart]:
    """The parts of `now` that `old` does not have in the same place."""
    if old._frame.history is now._frame.history:
        edits = now._reply.edits_since(old._reply)
        if edits is not None:
            yield from edits
            return
    for index, message in enumerate(now.messages):
        before = old.messages[index].parts if index < len(old.messages) else ()
        if before is not message.parts:
            for position, part in enumerate(message.parts):
                if position >= len(before) or before[position] != part:
                    yield part


def looks_different(old: ChatSnapshot, now: ChatSnapshot) -> bool:
    return old._reply is not now._reply or old._frame is not now._frame


def exchange_start(messages: tuple[UIMessage, ...]) -> int:
    """The index that follows the last user message."""
    index = len(messages)
    while index and messages[index - 1].role != "user":
        index -= 1
    return index


def current_calls(messages: tuple[UIMessage, ...]) -> Iterator[ToolUIPart]:
    """The tool calls since the last user message. A user message supersedes earlier ones."""
    for message in messages[exchange_start(messages) :]:
        yield from (part for part in message.parts if isinstance(part, ToolUIPart))
