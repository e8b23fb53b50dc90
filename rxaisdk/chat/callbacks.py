"""Running the user's async callbacks, and refusing the waits that would deadlock."""

import asyncio
import inspect
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._util.callbacks import log


class _UserCall:
    """A call into the user's code. The tasks that it starts inherit it with their context."""

    def __init__(self, runner: "CallbackRunner", name: str | None) -> None:
        self.runner: CallbackRunner | None = runner
        """None once the call has returned."""
        self.name = name
        """What it is, if the chat waits for it."""
        self.task = asyncio.current_task()


# It says which of the user's functions the running code is a part of, and carries nothing else.
_user_calls: ContextVar[tuple[_UserCall, ...]] = ContextVar("user_calls", default=())


class CallbackRunner:
    """The tasks that one chat has started for the user's code."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._waiting: list[object] = []  # The tasks among them that are in `wait`.

    def start(self, result: object) -> None:
        """Run what a callback returned, if the callback was async."""
        if inspect.isawaitable(result):
            self.track(asyncio.create_task(self._finish(result)))

    def track(self, task: asyncio.Task[None]) -> None:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def others(self, tasks: Iterable[asyncio.Task[None]]) -> set[asyncio.Task[None]]:
        """Those of `tasks` that are running, and that the calling code can wait for.

        A callback cannot wait for itself, and two callbacks must not wait for each other.
        """
        own = self._own_tasks()
        skipped = {asyncio.current_task(), *own, *(self._waiting if own else ())}
        return {task for task in tasks if not (task.done() or task in skipped)}

    async def wait(self, tasks: Iterable[asyncio.Task[None]]) -> None:
        if others := self.others(tasks):
            self._waiting += (own := self._own_tasks())
            try:
                await asyncio.wait(others)
            finally:
                for task in own:
                    self._waiting.remove(task)

    @contextmanager
    def user_call(self, name: str | None) -> Iterator[None]:
        """Mark a block as the user's code. With a `name`, the chat cannot go on until it ends."""
        call = _UserCall(self, name)
        token = _user_calls.set((*(each for each in _user_calls.get() if each.runner), call))
        try:
            yield
        finally:
            call.runner = None
            _user_calls.reset(token)

    def refuse_deadlock(self) -> None:
        """Raise if the calling code is in a `user_call` that the chat is waiting for."""
        for call in _user_calls.get():
            if call.runner is self and call.name:
                raise RuntimeError(
                    f"{call.name} cannot wait for its own chat: that would deadlock."
                    " To queue a message, use chat.turn(text).subscribe()"
                )

    def _own_tasks(self) -> list[Any]:
        """The task of the callback that the calling code runs in, or was started by."""
        return [call.task for call in _user_calls.get() if call.runner is self and not call.name][
            -1:
        ]

    async def _finish(self, result: Awaitable[object]) -> None:
        try:
            with self.user_call(None):
                await result
        except Exception:
            log.exception("A callback raised")
        except asyncio.CancelledError:
            log.warning("An async callback was cancelled before it was done")
            raise
