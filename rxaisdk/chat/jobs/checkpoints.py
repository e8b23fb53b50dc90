"""Calling `on_checkpoint`: in order, and one call at a time."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable

from ..._util.callbacks import LOGGED_ERRORS, log
from ..._util.loops import running_loop
from ...protocol import ChatError
from ...protocol.internal import Messages
from ..deadlock import awaited_by_chat
from ..transport import as_chat_error


class Saver:
    def __init__(
        self,
        save: Callable[[Messages], object],
        chat: object,
        report_error: Callable[[BaseException], None],
    ) -> None:
        self._save, self._chat, self._report_error = save, chat, report_error
        self._waiting: deque[Messages] = deque()
        self._running: Awaitable[object] | None = None
        self._task: asyncio.Task[None] | None = None
        self._latest: Messages = ()
        self._is_lost = False
        self._failure: ChatError | None = None  # Until it has been raised.

    def put(self, messages: Messages) -> None:
        self._waiting.append(messages)
        if self._running is None:
            self._start_next()
        self._keep_going()

    async def done(self) -> None:
        while task := self._keep_going():
            await asyncio.wait([task])  # Not `await task`: a cancelled turn still saves.

    async def ensure_saved(self) -> ChatError | None:
        """Why the latest transcript is not saved, if so. A save that has failed is repeated."""
        await self.done()
        if self._is_lost:
            self.put(self._latest)
            await self.done()
        return self._failure

    def raise_failure(self) -> None:
        """Raise, once, if the latest transcript was not saved."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _keep_going(self) -> asyncio.Task[None] | None:
        if self._running and not self._task and (loop := running_loop()):
            self._task = loop.create_task(self._finish_all())
        return self._task

    def _start_next(self) -> None:
        self._running = None
        while self._waiting and self._running is None:
            self._latest, self._failure, self._is_lost = self._waiting.popleft(), None, False
            try:
                result = self._save(self._latest)
            except BaseException as error:
                self._fail(error)
            else:
                self._running = result if inspect.isawaitable(result) else None

    async def _finish_all(self) -> None:
        try:
            while self._running:
                try:
                    with awaited_by_chat(self._chat, "on_checkpoint"):
                        await self._running
                except BaseException as error:
                    self._fail(error)
                self._start_next()
        finally:
            self._task = self._running = None

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            raise error
        self._failure = ChatError(str(as_chat_error(error, "on_checkpoint")))
        self._failure.__cause__, self._is_lost = error, True
        if isinstance(error, LOGGED_ERRORS):
            log.error("on_checkpoint raised", exc_info=error)
        else:
            self._report_error(error)
