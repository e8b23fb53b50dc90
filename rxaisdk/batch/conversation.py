"""Running one prompt in an ordinary chat."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from .._util.callbacks import LOGGED_ERRORS, maybe_await
from .._util.text import excerpt
from ..chat import (
    ApprovalDecision,
    ChatController,
    ChatRequest,
    ChatResponse,
    ChatTransport,
    TransportWrapper,
    Turn,
)
from ..chat.controller import random_id
from ..chat.transport import CallNext
from ..operators import TurnMetrics
from ..protocol import (
    AbortEvent,
    ChatError,
    ChatLimitError,
    ChatSnapshot,
    ChatTimeoutError,
    PendingApproval,
    ReasoningDeltaEvent,
    TextDeltaEvent,
    ToolState,
    UIStreamEvent,
)
from ..protocol.internal import (
    DEFAULT_LIMITS,
    as_chat_error,
    callback_error,
    exchange_start,
    is_success,
    open_calls,
)
from .pool import Start, raise_if_cancelled
from .prompts import Prompt, Question, questions_of, split_prompt
from .result import BatchResult

Answer = bool | ApprovalDecision
Approve = Callable[[PendingApproval], Answer | Awaitable[Answer]]


class _RetryCounter(TransportWrapper):
    """One chat's requests. A chat ends at a failure, so a send that follows one is a retry."""

    retries = 0
    _has_failed = False

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        if request.is_resume:
            return await call_next(request)
        self.retries += self._has_failed
        self._has_failed = True
        response = await call_next(request)
        self._has_failed = not (response and is_success(response.status_code))
        return response


class Conversation:
    """One prompt's chat: its questions, its approvals, and the figures of all its turns."""

    def __init__(
        self, transport: ChatTransport, approve: Approve | None, options: Mapping[str, Any]
    ) -> None:
        self._transport, self._approve, self._options = _RetryCounter(transport), approve, options
        self._snapshot = ChatSnapshot()
        self._metrics: list[TurnMetrics] = []
        self._metadata: list[Any] = []
        self._tools: list[tuple[str, float | None]] = []
        self._deltas = 0
        self._began = asyncio.get_running_loop().time()
        self._deadline = asyncio.timeout(None)

    async def result(self, start: Start, given: Prompt) -> BatchResult:
        prompt, fields = split_prompt(given)
        error: ChatError | None = None
        try:
            questions = questions_of(prompt, self._options.get("id_generator", random_id))
            async with ChatController(self._transport, **self._options) as chat, self._deadline:
                for question in questions:
                    await self._ask(chat, question)
                    if self._snapshot.pending_approvals or open_calls(self._snapshot):
                        break
        except LOGGED_ERRORS as failure:
            raise_if_cancelled()
            # Drop the traceback, whose frames would keep the chat alive as long as the result.
            error = as_chat_error(failure, "the chat").with_traceback(None)
            if self._deadline.expired():
                error = ChatTimeoutError(
                    f"the prompt took longer than {self._options['timeout']:g} s (timeout)"
                )
        return BatchResult(
            start.number,
            prompt,
            self._snapshot,
            error,
            _sum_metrics(self._metrics),
            tuple(self._metadata),
            tuple(self._tools),
            self._deltas,
            fields,
            self._transport.retries,
            start.started,
            start.waited,
            start.lag(),
        )

    async def _ask(self, chat: ChatController, question: Question) -> None:
        if question.history:
            chat.seed_messages((*chat.snapshot.messages, *question.history))
        first = len(self._metrics)
        limit = self._options.get("limits", DEFAULT_LIMITS).max_automatic_requests
        try:
            await self._run_turn(chat.send_message(question.message))
            while self._approve and (asked := self._snapshot.pending_approvals):
                # Unlike a person, `approve` would go on for ever.
                if len(self._metrics) - first > limit:
                    text = f"stopped after {limit} rounds of approvals in a row"
                    raise ChatLimitError(f"{text} (Limits.max_automatic_requests)")
                decisions = [await _decide(self._approve, approval) for approval in asked]
                await self._run_turn(chat.respond_to_approvals(decisions))
        finally:
            self._note_calls(self._metrics[first:])

    async def _run_turn(self, turn: Turn) -> None:
        """Run `turn`, and raise unless it succeeds."""
        try:
            await turn
        finally:
            self._snapshot = turn.snapshot
            self._metrics.append(turn.metrics)
            self._metadata += turn.metadata
            self._deltas += _count_deltas(turn, self._metrics[-1])
        # The chat takes these two for an end like any other, but half an answer is no result.
        if self._snapshot.raise_for_error().last_turn_aborted:
            reasons = [
                f": {excerpt(e.reason)}"
                for e in _events(turn)
                if type(e) is AbortEvent and e.reason
            ]
            raise ChatError("the server aborted the turn" + "".join(reasons[:1]))
        if self._snapshot.finish_reason == "error":
            raise ChatError("the response finished with the reason `error`")
        # The chat's `timeout` starts anew with each turn, so what follows the first needs this one.
        if (timeout := self._options["timeout"]) is not None:
            self._deadline.reschedule(self._began + timeout)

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


def _count_deltas(turn: Turn, metrics: TurnMetrics) -> int:
    if metrics.time_to_first_token is None:
        return 0
    if metrics.requests == 1:
        return len(metrics.token_gaps) + 1
    # No gap leads to a response's first delta, and the metrics do not say how many had one.
    return sum(type(event) in (TextDeltaEvent, ReasoningDeltaEvent) for event in _events(turn))


def _events(turn: Turn) -> list[UIStreamEvent]:
    events: list[UIStreamEvent] = []
    turn.events.subscribe(events.append, lambda _: None)
    return events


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
