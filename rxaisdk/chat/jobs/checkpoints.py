"""Calling `on_checkpoint`: in order, and one call at a time."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context

from ..._util.callbacks import LOGGED_ERRORS, log
from ..._util.loops import running_loop
from ...protocol import ChatError
from ...protocol.internal import Messages, callback_error
from ..callbacks import CallbackRunner
from ..subject import ReportError


class Saver:
    """A queue of transcripts to save, each in the context of the turn that changed it."""

    def __init__(
        self,
        save: Callable[[Messages], object],
        callbacks: CallbackRunner,
        report_error: ReportError,
    ) -> None:
        self._save, self._callbacks, self._report_error = save, callbacks, report_error
        self._waiting: deque[tuple[Messages, Context]] = deque()
        self._running: tuple[Awaitable[object], Context] | None = None
        self._task: asyncio.Task[None] | None = None
        self._latest: Messages = ()
        self._has_failed = False
        self._failure: ChatError | None = None  # It is kept until it has been raised.

    @property
    def is_busy(self) -> bool:
        return self._running is not None

    def put(self, messages: Messages) -> None:
        self._waiting.append((messages, copy_context()))
        if self._running is None:
            self._start_next()
        self._ensure_task()

    async def done(self) -> None:
        while task := self._ensure_task():
            await asyncio.wait([task])  # Unlike `await task`, this lets a cancelled turn be saved.

    async def ensure_saved(self) -> ChatError | None:
        """Why the latest transcript is not saved, if so. A save that has failed is repeated."""
        await self.done()
        if self._has_failed:
            self.put(self._latest)
            await self.done()
        return self._failure

    def raise_failure(self) -> None:
        """Raise, once, if the latest transcript was not saved."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _ensure_task(self) -> asyncio.Task[None] | None:
        """An async save that was begun with no loop running waits here for one."""
        if self._running and not self._task and (loop := running_loop()):
            self._task = loop.create_task(self._finish_all())
        return self._task

    def _start_next(self) -> None:
        self._running = None
        while self._waiting and self._running is None:
            self._latest, context = self._waiting.popleft()
            self._failure, self._has_failed = None, False
            try:
                result = context.run(self._save, self._latest)
            except BaseException as error:
                self._fail(error)
            else:
                self._running = (result, context) if inspect.isawaitable(result) else None

    async def _finish_all(self) -> None:
        try:
            while self._running:
                result, context = self._running
                try:
                    await asyncio.create_task(self._finish(result), context=context)
                except asyncio.CancelledError as error:  # At a shutdown, the later saves still run.
                    self._fail(error)
                self._start_next()
        finally:
            self._task = self._running = None

    async def _finish(self, result: Awaitable[object]) -> None:
        try:
            with self._callbacks.user_call("on_checkpoint"):
                await result
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            raise error
        self._failure, self._has_failed = callback_error(error, "on_checkpoint"), True
        if isinstance(error, LOGGED_ERRORS):
            log.error("on_checkpoint raised", exc_info=error)
        else:
            self._report_error(error)
