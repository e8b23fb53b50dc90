"""Calling `on_checkpoint`: in order, and one call at a time."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable

from ..operators.clock import running_loop
from ..protocol import ChatError
from ..protocol.reduce.calls import Messages
from .delivery import HARMLESS, log
from .holding import holding_up
from .transport import as_chat_error


class Saver:
    def __init__(self, save: Callable[[Messages], object], chat: object) -> None:
        self._save, self._chat = save, chat
        self._waiting: deque[Messages] = deque()
        self._running: Awaitable[object] | None = None
        self._task: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None

    def put(self, messages: Messages) -> None:
        self._waiting.append(messages)
        if self._running is None:
            self._start_next()
        self._keep_going()

    async def done(self) -> None:
        while task := self._keep_going():
            await asyncio.wait([task])  # Not `await task`: a cancelled turn still saves.

    def raise_failure(self) -> None:
        """Raise, once, if the latest transcript was not saved."""
        failure, self._failure = self._failure, None
        if failure:
            raise ChatError(str(as_chat_error(failure, "on_checkpoint"))) from failure

    def _keep_going(self) -> asyncio.Task[None] | None:
        if self._running and not self._task and (loop := running_loop()):
            self._task = loop.create_task(self._finish_all())
        return self._task

    def _start_next(self) -> None:
        self._running = None
        while self._waiting and self._running is None:
            try:
                result, self._failure = self._save(self._waiting.popleft()), None
            except HARMLESS as error:
                self._fail(error)
            else:
                self._running = result if inspect.isawaitable(result) else None

    async def _finish_all(self) -> None:
        try:
            while self._running:
                try:
                    with holding_up(self._chat, "on_checkpoint"):
                        await self._running
                except HARMLESS as error:
                    self._fail(error)
                self._start_next()
        finally:
            self._task = self._running = None

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        log.error("on_checkpoint raised", exc_info=error)
