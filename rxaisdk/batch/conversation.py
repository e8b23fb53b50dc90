"""Seeing one prompt through an ordinary chat."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from .._util.callbacks import LOGGED_ERRORS, maybe_await
from .._util.text import excerpt
from ..chat import ApprovalDecision, ChatController, ChatTransport, Turn
from ..chat.controller import random_id
from ..operators import TurnMetrics
from ..protocol import (
    AbortEvent,
    ChatError,
    ChatLimitError,
    ChatSnapshot,
    PendingApproval,
    ReasoningDeltaEvent,
    TextDeltaEvent,
    ToolState,
    UIStreamEvent,
)
from ..protocol.internal import DEFAULT_LIMITS, as_chat_error, callback_error, exchange_start
from .pool import raise_if_cancelled
from .prompts import Prompt, Question, questions_of
from .result import BatchResult

Answer = bool | ApprovalDecision
Approve = Callable[[PendingApproval], Answer | Awaitable[Answer]]


class Conversation:
    """One prompt's chat: its questions, its approvals, and the figures of all its turns."""

    def __init__(
        self, transport: ChatTransport, approve: Approve | None, options: Mapping[str, Any]
    ) -> None:
        self._transport, self._approve, self._options = transport, approve, options
        self._snapshot = ChatSnapshot()
        self._metrics: list[TurnMetrics] = []
        self._metadata: list[Any] = []
        self._tools: list[tuple[str, float | None]] = []
        self._tokens = 0

    async def result(self, index: int, prompt: Prompt) -> BatchResult:
        error = None
        try:
            questions = questions_of(prompt, self._options.get("id_generator", random_id))
            async with ChatController(self._transport, **self._options) as chat:
                for question in questions:
                    await self._ask(chat, question)
                    if self._snapshot.pending_approvals:
                        break
        except LOGGED_ERRORS as failure:
            raise_if_cancelled()
            # Drop the traceback, whose frames would keep the chat alive as long as the result.
            error = as_chat_error(failure, "the chat").with_traceback(None)
        return BatchResult(
            index,
            prompt,
            self._snapshot,
            error,
            _sum_metrics(self._metrics),
            tuple(self._metadata),
            tuple(self._tools),
            self._tokens,
        )

    async def _ask(self, chat: ChatController, question: Question) -> None:
        if question.history:
            chat.seed_messages((*chat.snapshot.messages, *question.history))
        first = len(self._metrics)
        limit = self._options.get("limits", DEFAULT_LIMITS).max_automatic_requests
        try:
            await self._run_turn(chat.send_message(question.message))
            while self._approve and (asked := self._snapshot.pending_approvals):
                if (
                    len(self._metrics) - first > limit
                ):  # Unlike a person, `approve` would go on for ever.
                    text = f"stopped after {limit} rounds of approvals in a row"
                    raise ChatLimitError(f"{text} (Limits.max_automatic_requests)")
                decisions = [await _decide(self._approve, approval) for approval in asked]
                await self._run_turn(chat.respond_to_approvals(decisions))
        finally:
            self._note_calls(self._metrics[first:])

    async def _run_turn(self, turn: Turn) -> None:
        """Run `turn`, and raise unless it has ended well."""
        events: list[UIStreamEvent] = []
        try:
            await turn
        finally:
            turn.events.subscribe(events.append, lambda _: None)
            self._snapshot = turn.snapshot
            self._metrics.append(turn.metrics)
            self._metadata += turn.metadata
            kinds = Counter(map(type, events))
            self._tokens += kinds[TextDeltaEvent] + kinds[ReasoningDeltaEvent]
        # The chat takes these two for an end like any other, but half an answer is no result.
        if self._snapshot.raise_for_error().last_turn_aborted:
            reasons = [
                f": {excerpt(e.reason)}" for e in events if type(e) is AbortEvent and e.reason
            ]
            raise ChatError("the server aborted the turn" + "".join(reasons[:1]))
        if self._snapshot.finish_reason == "error":
            raise ChatError("the response finished with the reason `error`")

    def _note_calls(self, turns: Sequence[TurnMetrics]) -> None:
        """Do this after each question, since a server may use a call's id again for the next."""
        if any(turn.requests for turn in turns):
            messages = self._snapshot.messages
            times = {id: time for turn in turns for id, time in turn.tool_durations.items()}
            for message in messages[exchange_start(messages) :]:
                for call in message.tool_calls():
                    is_denied = call.state is ToolState.OUTPUT_DENIED
                    seconds = None if is_denied else times.get(call.tool_call_id)
                    self._tools.append((call.tool_name, seconds))


async def _decide(approve: Approve, approval: PendingApproval) -> ApprovalDecision:
    try:
        answer = await maybe_await(approve(approval))
    except LOGGED_ERRORS as error:
        raise_if_cancelled()
        raise callback_error(error, "approve") from error
    if isinstance(answer, ApprovalDecision):
        return answer
    if answer not in (True, False):  # Going by truth value would take "no" for a yes.
        kind = type(answer).__name__
        raise ChatError(f"approve must return True, False or an ApprovalDecision, not {kind}")
    return ApprovalDecision(approval.approval_id, bool(answer))


def _sum_metrics(turns: Sequence[TurnMetrics]) -> TurnMetrics:
    """As if each of `turns` had begun at the moment that the one before it ended."""
    if len(turns) == 1:
        return turns[0]
    first, duration = None, 0.0
    tools: dict[str, float] = {}
    for turn in turns:
        if first is None and turn.time_to_first_token is not None:
            first = duration + turn.time_to_first_token
        duration += turn.duration
        tools |= {id: tools.get(id, 0) + time for id, time in turn.tool_durations.items()}
    gaps = tuple(gap for turn in turns for gap in turn.token_gaps)
    return TurnMetrics(first, gaps, duration, tools, sum(turn.requests for turn in turns))
