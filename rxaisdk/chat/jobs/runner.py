"""Keeping one task running for the job that the state names. Jobs do the IO, and decide nothing."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextvars import Context
from typing import Any, NamedTuple

from ..._util.callbacks import LOGGED_ERRORS, call_and_log, log
from ...operators.chain import EventOperator
from ...operators.stage import Inlet
from ...protocol import ChatError
from ...protocol.internal import Closed, Messages, Opened, ReadOptions, ToolResult, callback_error
from ..callbacks import CallbackRunner
from ..state.chat_state import ChatState
from ..state.commands import TimeOut
from ..state.effects import Action, CallPredicate, Fetch, Interrupted, Job, Rested, RunTools
from ..state.reports import JobLost, NotSent, PredicateAnswered, ToolReported, ToolsEnded
from ..subject import ReportError
from ..transport import ChatTransport
from .checkpoints import Saver
from .fetch import Fetcher, FetchProgress, ReadResponse
from .tools import ClientTool, run_all
from .turn_log import TurnLog

Predicate = Callable[[Messages], bool | Awaitable[bool]]


class ChatIO(NamedTuple):
    """The chat's options that only its jobs use."""

    transport: ChatTransport
    operators: tuple[EventOperator, ...]
    tools: Mapping[str, ClientTool]
    send_automatically_when: Predicate | None
    on_checkpoint: Callable[[Messages], object] | None
    timeout: float | None
    new_log: Callable[[str], TurnLog]


class JobRunner:
    """Starts and cancels the task of each job. A job that is no longer wanted reports nothing."""

    def __init__(
        self,
        io: ChatIO,
        read: ReadResponse,
        inputs: Inlet[Any],
        callbacks: CallbackRunner,
        report_error: ReportError,
    ) -> None:
        self.saver = io.on_checkpoint and Saver(io.on_checkpoint, callbacks, report_error)
        self.closing: set[asyncio.Task[None]] = set()
        """The requests that were cancelled, until their connections are closed."""
        self._io, self._read, self._inputs = io, read, inputs
        self._callbacks, self._report_error = callbacks, report_error
        self._job: Job | None = None
        self._task: asyncio.Task[None] | None = None
        self._fetcher: Fetcher | None = None
        # By turn number. An edit begins a turn before the end of the last one has been published.
        self._turns: dict[int, tuple[TurnLog, asyncio.TimerHandle | None]] = {}

    def follow(self, chat: ChatState) -> None:
        """Cancel the job that is no longer wanted, and start the chat's in its context."""
        job, context = chat.job, chat.context
        if job is not self._job:
            self._drop()
            self._job = job
            if isinstance(job, Fetch):
                self._start(
                    self._fetch(job, chat.settings.read_options, self._log_of(chat)), context
                )
            elif isinstance(job, RunTools):
                self._start(self._run_tools(job, self._log_of(chat)), context)

    def end_turn(self, rested: Rested) -> None:
        turn_log, timer = self._turns.pop(rested.turn_number, (None, None))
        if timer:
            timer.cancel()
        if turn_log:
            turn_log.end(rested.snapshot)

    def _log_of(self, chat: ChatState) -> TurnLog:
        """A turn's first job begins its log, and starts the clock of its timeout."""
        number, seconds = chat.turn_number, self._io.timeout
        if number not in self._turns:
            context, timer = Context() if chat.context is None else chat.context.copy(), None
            if seconds is not None:
                loop, timeout = asyncio.get_running_loop(), TimeOut(number, seconds)
                timer = loop.call_later(seconds, self._push, timeout, context=context)
            self._turns[number] = context.run(self._io.new_log, chat.settings.id), timer
        return self._turns[number][0]

    def expect_close(self) -> None:
        if self._fetcher:
            self._fetcher.expect_close()

    def tell_transport(self, effect: Interrupted) -> None:
        request, interruption = effect
        if self._fetcher:
            interruption = self._fetcher.as_received(interruption)
        call_and_log(self._io.transport.on_interrupted, request, interruption)

    def call_predicate(self, job: CallPredicate) -> None:
        """A plain predicate is answered at once, within the command that led to it."""
        predicate = self._io.send_automatically_when
        if job is not self._job or predicate is None:
            return
        try:
            answer = predicate(job.messages)
            if not inspect.isawaitable(answer):
                return self._report(job, PredicateAnswered(bool(answer)))
        except LOGGED_ERRORS as error:
            return self._report(job, _predicate_failed(error))
        if job is self._job:
            self._start(self._await_predicate(job, answer), None)
        else:
            self._callbacks.start(answer)

    @property
    def is_saving(self) -> bool:
        return bool(self.saver and self.saver.is_busy)

    async def settled(self) -> None:
        """Wait until the connections that were dropped are closed, and checkpoints saved."""
        if self.closing and (closing := self.closing - {asyncio.current_task()}):
            await asyncio.wait(closing)
        if self.saver:
            await self.saver.done()

    async def ensure_saved(self) -> None:
        if self.saver:
            await self.saver.ensure_saved()
            self.saver.raise_failure()

    def raise_if_unsaved(self) -> None:
        if self.saver:
            self.saver.raise_failure()

    def _push(self, report: Action | Opened | Closed) -> None:
        self._inputs.observer.on_next(report)

    def _start(self, work: Coroutine[Any, Any, None], context: Context | None) -> None:
        self._task = asyncio.create_task(work, context=None if context is None else context.copy())
        self._task.add_done_callback(self._on_done)

    def _drop(self) -> None:
        task, self._task = self._task, None
        if isinstance(self._job, Fetch) and self._fetcher:
            self._fetcher.drop()
        if task and task.cancel():
            if isinstance(self._job, Fetch):
                self.closing.add(task)
                task.add_done_callback(self.closing.discard)
            else:
                self._callbacks.track(task)

    def _report(self, job: Job, last_report: Action | Opened | Closed) -> None:
        if job is self._job:
            if self._task:
                self._task.remove_done_callback(self._on_done)
            self._task = None  # It is about to end, and needs no cancelling.
            try:
                self._push(last_report)
            except Exception:  # Without a report, the turn would wait for this job for ever.
                log.exception("The chat could not take in the end of a request or a tool")
                self._push(JobLost())

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._report_error(error)
        if task is self._task:
            self._push(JobLost())

    async def _fetch(self, job: Fetch, options: ReadOptions, turn_log: TurnLog) -> None:
        if self.closing:
            await asyncio.wait(self.closing)
        # Save a decision before sending it, so that a restart does not ask for it again.
        if job.has_answers and self.saver and (unsaved := await self.saver.ensure_saved()):
            return self._report(job, NotSent(unsaved))
        previous = self._fetcher.progress() if self._fetcher else FetchProgress()
        fetcher = self._fetcher = Fetcher(job, previous, options, bool(self._io.operators))
        end = await fetcher.run(
            self._io.transport, self._read, self._inputs.observer.on_next, turn_log
        )
        self._report(job, end)

    async def _run_tools(self, job: RunTools, turn_log: TurnLog) -> None:
        if self.saver and (unsaved := await self.saver.ensure_saved()):
            return self._report(job, ToolsEnded(unsaved))
        clock = asyncio.get_running_loop().time
        began = clock()

        def report(result: ToolResult) -> None:
            if job is self._job:
                self._push(ToolReported(result, clock() - began))

        runs = [(self._io.tools[call.tool_name], call) for call in job.calls]
        await run_all(runs, report, self._callbacks, turn_log)
        self._report(job, ToolsEnded())

    async def _await_predicate(self, job: CallPredicate, answer: Awaitable[bool]) -> None:
        try:
            with self._callbacks.user_call("send_automatically_when"):
                report = PredicateAnswered(bool(await answer))
        except LOGGED_ERRORS as error:
            report = _predicate_failed(error)
        self._report(job, report)


def _predicate_failed(error: BaseException) -> PredicateAnswered:
    if isinstance(error, ChatError):
        return PredicateAnswered(error)
    return PredicateAnswered(callback_error(error, "send_automatically_when"))
