"""What jobs report to the scan, and what each report does to the state."""

from typing import NamedTuple

from ...protocol import ChatError, ToolOutputAvailableEvent
from ...protocol.internal import Closed, ToolResult, apply_rule, put_first_result
from .chat_state import ChatDraft
from .effects import CallPredicate, Fetch, Notice, RequestSent, RunTools, ToolRan
from .phases import Move
from .transitions import cancel_turn, fail, follow_reader, notify_transport, proceed


class Sending(NamedTuple):
    sent: RequestSent

    def apply(self, chat: ChatDraft) -> None:
        assert isinstance(chat.job, Fetch)
        chat.last_request = chat.job.request
        chat.emit(self.sent)


class Advanced(NamedTuple):
    """Before the user's operators, the response has had events that no earlier attempt had."""

    def apply(self, chat: ChatDraft) -> None:
        chat.has_advanced = True


class NotSent(NamedTuple):
    """The request cannot go out, because the answers in it could not be saved."""

    error: ChatError

    def apply(self, chat: ChatDraft) -> None:
        notify_transport(chat, self.error)
        chat.read(Closed(self.error))
        follow_reader(chat)


class ToolReported(NamedTuple):
    """A client tool has given `result`, after running for `seconds`."""

    result: ToolResult
    seconds: float

    def apply(self, chat: ChatDraft) -> None:
        chat.snapshot = apply_rule(chat.snapshot, put_first_result, self.result)
        if not (isinstance(self.result, ToolOutputAvailableEvent) and self.result.preliminary):
            chat.emit(Notice.CHECKPOINT, ToolRan(self.result.tool_call_id, self.seconds))


class ToolsEnded(NamedTuple):
    error: ChatError | None = None
    """What kept them from starting."""

    def apply(self, chat: ChatDraft) -> None:
        job, chat.job = chat.job, None
        assert isinstance(job, RunTools)
        chat.move(Move.COMPLETE)
        if self.error:
            chat.ran = {place: call for place, call in chat.ran.items() if call not in job.calls}
            fail(chat, self.error)
        else:
            proceed(chat, wants_resend=True)


class PredicateAnswered(NamedTuple):
    """What `send_automatically_when` said or raised."""

    answer: bool | ChatError

    def apply(self, chat: ChatDraft) -> None:
        asked, chat.job = chat.job, None
        if isinstance(self.answer, ChatError):
            fail(chat, self.answer)
        else:  # If an answer was recorded meanwhile, the predicate is asked again.
            is_outdated = asked != CallPredicate(chat.snapshot.messages)
            proceed(chat, wants_resend=self.answer, may_ask=is_outdated)


class JobLost(NamedTuple):
    """The job has ended with no report, as when the loop shuts down."""

    def apply(self, chat: ChatDraft) -> None:
        cancel_turn(chat)
