"""Keeping one task running for the job that the state names."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..operators.clock import running_loop
from ..protocol import ChatSnapshot
from ..protocol.reduce.apply import apply_rule
from . import turns
from .calls import ToolResult, put_result
from .delivery import log
from .feed import ChatFeed, Push
from .fetch import Fetcher
from .state import ChatState, Fetch, RunTools
from .tools import run_all


class Jobs:
    def __init__(self, push: Push, current: Callable[[], ChatSnapshot]) -> None:
        self._push = push
        self._current = current
        self._job: Fetch | RunTools | None = None
        self._task: asyncio.Task[None] | None = None
        self._feed: ChatFeed | None = None
        self._closing: set[asyncio.Task[None]] = set()  # Requests that are on their way out.
        self._others: set[asyncio.Future[Any]] = set()

    def follow(self, chat: ChatState) -> None:
        """Cancel the job that is no longer wanted, and start the one that is."""
        if chat.job is self._job:
            return
        self._drop()
        loop = running_loop()
        if chat.job is None or loop is None:  # With no loop, the next await starts the job.
            return
        self._job = chat.job
        if isinstance(chat.job, Fetch):
            self._feed = ChatFeed(chat.job.received, self._push, self._current)
            self._task = loop.create_task(self._fetch(Fetcher(chat.job, chat, self._feed)))
        else:
            self._task = loop.create_task(self._run_tools(chat, chat.job))
        self._task.add_done_callback(self._on_done)

    def spawn(self, awaitable: Awaitable[Any]) -> None:
        """Run what an async callback returned."""

        async def run() -> None:
            try:
                await awaitable
            except Exception:
                log.exception("A callback raised")

        task = asyncio.ensure_future(run())
        self._others.add(task)
        task.add_done_callback(self._others.discard)

    async def connections_closed(self) -> None:
        if closing := self._closing - {asyncio.current_task()}:
            await asyncio.wait(closing)

    async def all_done(self) -> None:
        if tasks := (self._closing | self._others) - {asyncio.current_task()}:
            await asyncio.wait(tasks)

    def _drop(self) -> None:
        task, feed = self._task, self._feed
        self._job = self._task = self._feed = None
        if feed:
            feed.cancel()
        if task and not task.done():
            tasks: Any = self._closing if feed else self._others
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.cancel()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            log.error("A job failed", exc_info=error)
        if task is self._task:  # It did not end itself: the loop is shutting down.
            self._push(turns.halt)

    async def _fetch(self, fetcher: Fetcher) -> None:
        await self.connections_closed()
        await fetcher.run()

    async def _run_tools(self, chat: ChatState, job: RunTools) -> None:
        def report(result: ToolResult) -> None:
            if self._job is job:
                self._push(partial(_put_result, result=result))

        await run_all([(chat.settings.tools[call.tool_name], call) for call in job.calls], report)
        if self._job is job:
            self._push(turns.end_tools)


def _put_result(chat: ChatState, result: ToolResult) -> None:
    chat.snapshot = apply_rule(chat.snapshot, put_result, result)
