"""The state of a chat at one moment, and the ways to make one snapshot from another."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple, Self

from ..._util.text import excerpt
from .errors import AiStreamError, ChatError
from .messages import UIMessage, as_messages, breaks_off
from .parts import ToolState, ToolUIPart
from .streaming import Revision
from .value import Value, build, copied_on_read, new, value
from .versions import NO_FORKS, Fork, Forks, forks_of, resolve_position, with_forks


class ChatStatus(StrEnum):
    """The status of a chat: submitted, streaming, ready or error."""

    SUBMITTED = "submitted"
    """A request is out, and no content has come back."""
    STREAMING = "streaming"
    READY = "ready"
    ERROR = "error"


@value
class PendingApproval(Value):
    """An open approval: a tool call that waits for the user's decision."""

    approval_id: str
    tool_call_id: str
    tool_name: str
    input: Any = None
    reason: str | None = None
    """Why the server asks."""
    descriptor: Any = None


copied_on_read(PendingApproval, "input", "descriptor")


def is_asking(call: ToolUIPart) -> bool:
    """Whether `call` waits for the user's yes or no."""
    is_open = call.state is ToolState.APPROVAL_REQUESTED
    return is_open and call.approval is not None and not call.approval.is_automatic


def _lacks_result(call: ToolUIPart) -> bool:
    return call.state is ToolState.INPUT_AVAILABLE and not call.provider_executed


def pending_approval(call: ToolUIPart) -> PendingApproval:
    approval = call.approval
    assert approval
    names = approval.id, call.tool_call_id, call.tool_name
    return PendingApproval(
        *names, call._field("input"), approval.request_reason, approval._field("descriptor")
    )


class SnapshotHead(NamedTuple):
    """All that a snapshot shows apart from the reply. Most events leave it as it is."""

    status: ChatStatus
    error: ChatError | None
    finish_reason: str | None
    last_turn_aborted: bool
    queued: tuple[UIMessage, ...]
    forks: Forks = NO_FORKS
    history: tuple[UIMessage, ...] = ()
    later: tuple[UIMessage, ...] = ()
    """The messages after the reply, when an approval has continued an earlier one."""
    blank: Revision | None = None
    """The revision that stands for "no reply yet", which `messages` leaves out."""


class Progress(NamedTuple):
    """How far the current response has come. Users do not see this."""

    first_open: int = 0
    """Parts before this index were left unfinished by something earlier, and take no deltas."""
    finished: bool = False
    done: bool = False
    failure: AiStreamError | None = None
    is_unsent: bool = False
    """This snapshot ends the turn of a message that was not sent."""
    awaits_close: bool = False
    """The status changes when the reader says so, and not at [DONE] or an `error` chunk."""


_FRESH = Progress()


class ChatSnapshot:
    """The transcript and the status at one moment. It never changes.

    Taking one costs the same for any transcript: `messages` is put together when first read.
    """

    __slots__ = ("_draft", "_head", "_messages", "_progress", "_reply")
    __match_args__ = ("messages", "status", "error")

    _head: SnapshotHead
    _progress: Progress
    _reply: Revision
    """The assistant message that events go to."""
    _draft: Any
    """The reducer's index of the reply. Each snapshot takes it from the one that it is made of."""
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
        shown, forks = as_messages(messages), forks_of(messages)
        head = SnapshotHead(
            ChatStatus(status), error, finish_reason, last_turn_aborted, tuple(queued), forks
        )
        self._head, self._reply = _split(head, shown, None, None)
        self._messages = with_forks(shown, forks)
        self._progress, self._draft = _FRESH, None

    @property
    def messages(self) -> tuple[UIMessage, ...]:
        """The transcript. The tuple also carries the other versions, for `dump_messages`."""
        messages = self._messages
        if messages is None:
            head, reply = self._head, self._reply
            messages = head.history
            if reply is not head.blank:
                messages += (reply.message(),)
                if head.later:
                    messages += head.later
            if head.forks:
                messages = with_forks(messages, head.forks)
            self._messages = messages
        return messages

    @property
    def reply(self) -> UIMessage | None:
        """The reply to the last user message, or None if nothing of it has arrived.

        It is also None in the snapshot from awaiting a queued message that was not sent.
        """
        if self._progress.is_unsent:
            return None
        if self._reply is not self._head.blank and not self._head.later:
            return self._reply.message()
        messages = self.messages
        answers = reversed(messages[exchange_start(messages) :])
        return next((message for message in answers if message.role == "assistant"), None)

    @property
    def status(self) -> ChatStatus:
        """The chat's status: submitted, streaming, ready or error."""
        return self._head.status

    @property
    def error(self) -> ChatError | None:
        """Why the last turn failed."""
        return self._head.error

    @property
    def is_streaming(self) -> bool:
        """Whether a turn is under way: the status is submitted or streaming."""
        return self._head.status in _UNDER_WAY

    @property
    def finish_reason(self) -> str | None:
        """Why the last response ended, if the server said."""
        return self._head.finish_reason

    @property
    def last_turn_aborted(self) -> bool:
        """Whether `stop()` or the server's `abort` chunk ended the last turn."""
        return self._head.last_turn_aborted

    @property
    def queued(self) -> tuple[UIMessage, ...]:
        """The messages that wait in the queue to be sent."""
        return self._head.queued

    @property
    def pending_approvals(self) -> tuple[PendingApproval, ...]:
        """The open approvals. Those before the last user message are left out."""
        messages = self.messages
        calls = (call for n in current_places(self) for call in messages[n].tool_calls())
        return tuple(map(pending_approval, filter(is_asking, calls)))

    @property
    def can_retry(self) -> bool:
        """Whether to offer `retry_turn`: the last turn failed or was stopped.

        After a load, it is whether the transcript breaks off before the end of a reply.
        """
        if self.is_streaming or not (last := last_message_of(self)) or self.pending_approvals:
            return False
        if self.error or self.last_turn_aborted:
            return True
        return not saw_its_end(self) and breaks_off(last)

    def versions(self, position: int) -> tuple[UIMessage, ...]:
        """Each message that has stood at `messages[position]` after the same history, oldest first.

        `len(messages)` is a position too: it has the replies before a regenerate that failed.
        """
        position = resolve_position(position, message_count(self))
        older, newer = self._head.forks.get(position, Fork())
        shown = self.messages[position : position + 1]
        return (*(b.messages[0] for b in older), *shown, *(b.messages[0] for b in newer))

    def version_index(self, position: int) -> int | None:
        """The index of the shown version in `versions(position)`, or None at `len(messages)`."""
        position = resolve_position(position, count := message_count(self))
        return len(self._head.forks.get(position, Fork()).older) if position < count else None

    def raise_for_error(self) -> Self:
        """Raise `error` if the turn failed, and otherwise return this snapshot."""
        if self.error is not None:
            raise self.error
        return self

    def require_reply(self) -> UIMessage:
        """The finished reply. Raises `error` if the turn failed.

        It raises a `ChatError` too if there is no reply, or if the turn is running, was stopped, or
        waits for a decision or for a tool's result.
        """
        reply = self.raise_for_error().reply
        if self.is_streaming or self.last_turn_aborted:
            problem = "the turn is still running" if self.is_streaming else "the turn was stopped"
        elif approvals := self.pending_approvals:
            problem = f"the call of {excerpt(approvals[0].tool_name, 60)!r} waits for a decision"
        elif reply is None:
            problem = "nothing of it has come"
        elif names := [call.tool_name for call in reply.tool_calls() if _lacks_result(call)]:
            problem = f"the call of {excerpt(names[0], 60)!r} waits for its result"
        elif self.can_retry:
            problem = "the transcript breaks off in the middle of it"
        else:
            return reply
        error = ChatError(f"there is no finished reply: {problem}")
        error.partial_message = reply
        raise error

    def _outcome(self) -> tuple[Any, ...]:
        error = self.error
        return self.status, error and (type(error), error.args), *self._head[2:5]

    def __eq__(self, other: object) -> bool:
        if type(other) is not ChatSnapshot:
            return NotImplemented
        if self._head.status is not other._head.status:
            return False
        return self._outcome() == other._outcome() and self.messages == other.messages

    def __hash__(self) -> int:
        return hash((self._outcome(), self.messages))

    def __repr__(self) -> str:
        count = message_count(self)
        error = f", error={self.error!r}" if self.error else ""
        return f"<ChatSnapshot {self.status}, {count} message{'s' * (count != 1)}{error}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.messages, self._head[:5], reply_place(self), self._progress)


_BLANK = {"role": "assistant", "parts": ()}
_UNDER_WAY = ChatStatus.SUBMITTED, ChatStatus.STREAMING


def _split(
    head: SnapshotHead, messages: tuple[UIMessage, ...], place: int | None, reply_id: str | None
) -> tuple[SnapshotHead, Revision]:
    count = len(messages)
    if place is None:
        place = count - 1 if messages and messages[-1].role == "assistant" else count
    if place < count:
        reply = Revision.of(messages[place])
        return _replaced(
            head, {"history": messages[:place], "later": messages[place + 1 :], "blank": None}
        ), reply
    blank = Revision.of(build(UIMessage, {"id": reply_id or f"assistant-{count}", **_BLANK}))
    return _replaced(head, {"history": tuple(messages), "later": (), "blank": blank}), blank


def _restore(messages: Any, outcome: Any, place: int, progress: Progress) -> ChatSnapshot:
    head, reply = _split(
        SnapshotHead(*outcome)._replace(forks=forks_of(messages)), messages, place, None
    )
    return assemble(head, progress, reply)


# Making one snapshot from another


def assemble(
    head: SnapshotHead, progress: Progress, reply: Revision, draft: Any = None
) -> ChatSnapshot:
    snapshot = new(ChatSnapshot)
    snapshot._head = head
    snapshot._progress = progress
    snapshot._reply = reply
    snapshot._draft = draft
    snapshot._messages = None
    return snapshot


def _replaced(record: Any, fields: dict[str, Any]) -> Any:
    """A named tuple's `_replace`, in half of its time."""
    return tuple.__new__(type(record), map(fields.get, record._fields, record))


def with_head(snapshot: ChatSnapshot, **fields: Any) -> ChatSnapshot:
    """`snapshot` with another status, error or the like. The same object if nothing differs."""
    head = snapshot._head
    for name, item in fields.items():
        old = getattr(head, name)
        if old is not item and (type(item) is not str or old != item):
            draft, snapshot._draft = snapshot._draft, None
            return assemble(_replaced(head, fields), snapshot._progress, snapshot._reply, draft)
    return snapshot


def with_progress(snapshot: ChatSnapshot, **fields: Any) -> ChatSnapshot:
    draft, snapshot._draft = snapshot._draft, None
    return assemble(snapshot._head, _replaced(snapshot._progress, fields), snapshot._reply, draft)


def unanswered(snapshot: ChatSnapshot) -> ChatSnapshot:
    """`snapshot` with no `reply`, for the sender of a queued message that was not sent."""
    return assemble(snapshot._head, snapshot._progress._replace(is_unsent=True), snapshot._reply)


def with_messages(
    snapshot: ChatSnapshot,
    messages: tuple[UIMessage, ...],
    place: int | None = None,
    reply_id: str | None = None,
) -> ChatSnapshot:
    """`snapshot` with another transcript, and nothing open in it.

    Events will go to the message at `place`, or if that is past the end to a new one, with
    `reply_id`. By default they go to the last message, if it is the assistant's.
    """
    head, reply = _split(snapshot._head, messages, place, reply_id)
    progress = Progress(len(reply.message().parts), awaits_close=snapshot._progress.awaits_close)
    return assemble(head, progress, reply)


def with_reply(snapshot: ChatSnapshot, reply: UIMessage) -> ChatSnapshot:
    """`snapshot` with its reply put back to `reply`."""
    head = snapshot._head
    messages = (*head.history, reply, *head.later) if has_reply(snapshot) else head.history
    return with_messages(snapshot, messages, len(head.history), reply.id)


# Reading one, at a cost that does not grow with the history


def reply_of(snapshot: ChatSnapshot) -> UIMessage:
    """The message that events go to. It is empty when none has come."""
    return snapshot._reply.message()


def saw_its_end(snapshot: ChatSnapshot) -> bool:
    """Whether the last response said that it was complete. A stored transcript does not tell."""
    progress = snapshot._progress
    return progress.finished or progress.done or snapshot.finish_reason is not None


def first_open_part(snapshot: ChatSnapshot) -> int:
    """The index of the reply's first part that the current response can still add to."""
    return snapshot._progress.first_open


def has_reply(snapshot: ChatSnapshot) -> bool:
    return snapshot._reply is not snapshot._head.blank


def reply_place(snapshot: ChatSnapshot) -> int:
    return len(snapshot._head.history)


def message_count(snapshot: ChatSnapshot) -> int:
    return reply_place(snapshot) + has_reply(snapshot) + len(snapshot._head.later)


def last_message_of(snapshot: ChatSnapshot) -> UIMessage | None:
    head = snapshot._head
    if snapshot._reply is not head.blank and not head.later:
        return snapshot._reply.message()
    return (head.later or head.history or (None,))[-1]


def exchange_start(messages: tuple[UIMessage, ...]) -> int:
    """The index that follows the last user message."""
    index = len(messages)
    while index and messages[index - 1].role != "user":
        index -= 1
    return index


def current_places(snapshot: ChatSnapshot) -> list[int]:
    """The messages whose calls are live: those after the last user message, and the reply."""
    messages, place = snapshot.messages, reply_place(snapshot)
    start = exchange_start(messages)
    return [place] * (place < start) + list(range(start, len(messages)))
