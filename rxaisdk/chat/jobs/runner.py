"""Keeping one task running for the job that the state names. Jobs do the IO, and decide nothing."""

import asyncio
import inspect
import random
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from typing import Any

from ..._util.callbacks import LOGGED_ERRORS, log
from ...protocol import ChatError
from ...protocol.internal import Closed, Decoder, Opened, ToolResult
from ..body import BodyReader
from ..deadlock import awaited_by_chat
from ..notes import STOPPED_AFTER, Notes
from ..state.chat_state import CallPredicate, Fetch, Job, RunTools, Settings
from ..state.inputs import Decided, JobLost, Sent, ToolReported, ToolsEnded
from ..transport import as_chat_error, notes_of
from .checkpoints import Saver
from .tools import run_all

_callback: ContextVar[object] = ContextVar("callback", default=None)
"""The task of the async callback that this code runs in, or was started by."""


class Jobs:
    def __init__(
        self,
        settings: Settings,
        push: Callable[[Any], None],
        report_error: Callable[[BaseException], None],
    ) -> None:
        self.saver: Saver | None = None
        self._settings, self._push, self._report_error = settings, push, report_error
        self._job: Job | None = None
        self._task: asyncio.Task[None] | None = None
        self._reader: BodyReader | None = None
        self._decoder: Decoder | None = None
        self._answered: Notes | None = None  # Of this turn's last request, once that is over.
        self._closing: set[asyncio.Task[None]] = set()  # Requests that are on their way out.
        self._others: set[asyncio.Task[None]] = set()
        self._waiting: list[object] = []  # Callbacks that are waiting for the others.

    def follow(self, job: Job | None) -> None:
        """Cancel the job that is no longer wanted, and start the one that is."""
        if job is not self._job:
            self._drop()
            self._job = job
            if isinstance(job, Fetch):
                if not notes_of(job.request)["sameTurn"]:
                    self._answered = None
                self._start(self._fetch(job))
            elif isinstance(job, RunTools):
                self._start(self._run_tools(job))

    def expect_close(self) -> None:
        if self._reader:
            self._reader.expect_close()

    def note_cut_short(self, error: ChatError | None) -> None:
        if self._answered and self._answered.on_cut_short:
            self._answered.on_cut_short(error)

    def ask(self, job: CallPredicate) -> None:
        """A plain predicate is answered at once, within the command that led to it."""
        predicate = self._settings.send_automatically_when
        if job is not self._job or predicate is None:
            return
        try:
            answer = predicate(job.messages)
            if not inspect.isawaitable(answer):
                return self._report(job, Decided(bool(answer)))
        except LOGGED_ERRORS as error:
            return self._report(job, _refused(error))
        if job is self._job:
            self._start(self._await_answer(job, answer))
        else:
            self.spawn(answer)

    def spawn(self, result: object) -> None:
        """Run what a callback returned, if it was an async one."""

        async def run(awaitable: Awaitable[Any]) -> None:
            _callback.set(asyncio.current_task())
            try:
                await awaitable
            except Exception:
                log.exception("A callback raised")

        if inspect.isawaitable(result):
            _keep(asyncio.create_task(run(result)), self._others)

    async def settled(self) -> None:
        """Wait until the connections that were dropped are closed, and checkpoints saved."""
        if self._closing and (closing := self._closing - {asyncio.current_task()}):
            await asyncio.wait(closing)
        if self.saver:
            await self.saver.done()

    @property
    def is_quiet(self) -> bool:
        """Whether no callback is running, but the one that asks."""
        return not self._besides_the_caller(self._others)

    async def all_done(self) -> None:
        if tasks := self._besides_the_caller(self._closing | self._others):
            self._waiting.append(caller := _callback.get())
            try:
                await asyncio.wait(tasks)
            finally:
                self._waiting.remove(caller)

    def _besides_the_caller(self, tasks: set[asyncio.Task[None]]) -> set[asyncio.Task[None]]:
        """Two callbacks that each await `idle()` must not wait for each other."""
        caller = _callback.get()
        skipped = [caller, *self._waiting] if caller in self._others else []
        return tasks - {asyncio.current_task(), *skipped}

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._on_done)

    def _drop(self) -> None:
        job, task, decoder = self._job, self._task, self._decoder
        self._task = self._reader = self._decoder = None
        if task is None or task.done():
            return
        if isinstance(job, Fetch):
            notes_of(job.request)[STOPPED_AFTER] = decoder.parser.count if decoder else 0
        if decoder:
            decoder.stop()
        _keep(task, self._closing if isinstance(job, Fetch) else self._others)
        task.cancel()

    def _report(self, job: Job, last_word: object) -> None:
        if job is self._job:
            if self._task:
                self._task.remove_done_callback(self._on_done)
            self._task = None  # It ends by itself.
            if isinstance(job, Fetch):
                self._answered = notes_of(job.request)
            try:
                self._push(last_word)
            except Exception:  # Or the turn would wait for ever for this job.
                log.exception("The chat could not take in the end of a request or a tool")
                self._push(JobLost())

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._report_error(error)
        if task is self._task:
            self._push(JobLost())

    async def _fetch(self, job: Fetch) -> None:
        request, transport = job.request, self._settings.transport
        if self._closing:
            await asyncio.wait(self._closing)
        # Or after a crash, the user is asked about what has been done.
        if job.has_answers and self.saver and (unsaved := await self.saver.ensure_saved()):
            self.note_cut_short(unsaved)
            return self._report(job, Closed(unsaved))
        clock, pause = asyncio.get_running_loop().time, 0.0
        if job.pause:
            began = clock()
            await asyncio.sleep(max(job.pause.backoff * random.uniform(0.5, 1), job.pause.at_least))
            pause = clock() - began
        self._answered = None
        self._push(Sent(clock(), pause, job.is_resume))
        try:
            response = await (transport.reconnect if job.is_resume else transport.send)(request)
            if response is None and not job.is_resume:
                raise TypeError("send() returned None")
            opened = Opened(response.status_code, response.headers) if response else Opened(204)
        except Exception as error:
            return self._report(job, Closed(as_chat_error(error)))
        if response is None:
            return self._report(job, opened)
        reader = BodyReader()
        decoder = Decoder(self._push, self._settings.read_options.limits, opened.status_code)
        if job is self._job:
            self._reader, self._decoder = reader, decoder
            self._push(opened)
        else:  # The transport has swallowed the cancellation.
            decoder.stop()
        self._report(job, decoder.close(await reader.read(response.body, decoder)))

    async def _run_tools(self, job: RunTools) -> None:
        if self.saver and (unsaved := await self.saver.ensure_saved()):
            return self._report(job, ToolsEnded(unsaved))
        clock = asyncio.get_running_loop().time
        began = clock()
        outside = copy_context()  # Subscribers are no part of the tool that reports.

        def report(result: ToolResult) -> None:
            if job is self._job:
                outside.run(self._push, ToolReported(result, clock() - began))

        await run_all([(self._settings.tools[c.tool_name], c) for c in job.calls], report, self)
        self._report(job, ToolsEnded())

    async def _await_answer(self, job: CallPredicate, answer: Awaitable[bool]) -> None:
        try:
            with awaited_by_chat(self, "send_automatically_when"):
                decided = Decided(bool(await answer))
        except LOGGED_ERRORS as error:
            decided = _refused(error)
        self._report(job, decided)


def _refused(error: BaseException) -> Decided:
    failure = ChatError(str(as_chat_error(error, "send_automatically_when")))
    failure.__cause__ = error
    return Decided(error if isinstance(error, ChatError) else failure)


def _keep(task: asyncio.Task[None], tasks: set[asyncio.Task[None]]) -> None:
    tasks.add(task)
    task.add_done_callback(tasks.discard)
