"""How a plain thread waits for the shared loop.

It shares no lock with the loop, because Ctrl-C could leave that lock held.
"""

import asyncio
from collections.abc import Awaitable, Callable
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from .loop import is_on_loop, is_shared, shared_loop

T = TypeVar("T")

# On Windows, and for `_thread.interrupt_main()`, Ctrl-C is noticed only between two waits.
_WAIT_SECONDS = 0.2


def refuse_on_loop() -> None:
    if is_on_loop():
        raise RuntimeError(
            "a subscriber or an async callback cannot make a blocking call: it runs on the loop"
            " that it would wait for. To queue a message, use chat.turn(text).subscribe()"
        )


class Wakeup:
    """What a thread sleeps on, until the loop has something for it."""

    def __init__(self) -> None:
        self.is_ready = False
        self.loop = shared_loop()
        self._signals: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        """Wake the thread to run a callback. It then waits again, unless this `is_ready`."""
        self._signals.put(None)

    def set_ready(self) -> None:
        self.is_ready = True
        self._signals.put(None)

    def wait_once(self) -> None:
        try:
            self._signals.get(True, _WAIT_SECONDS)
        except Empty:
            if not is_shared(self.loop) and not self.is_ready:
                raise RuntimeError("this call began before a fork, or the exit") from None

    def wait(self) -> None:
        while not self.is_ready:
            self.wait_once()


_tasks: set[asyncio.Task[None]] = set()


class LoopCall(Wakeup, Generic[T]):
    """Work on the shared loop, in a copy of the caller's context."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        super().__init__()
        self._work = work
        self._task: asyncio.Task[None] | None = None
        self._result: T
        self._error: BaseException | None = None

    def start(self) -> None:
        self.loop.call_soon_threadsafe(self._begin)

    def run(self, wait: Callable[[Wakeup], None] = Wakeup.wait) -> T:
        """Start and `wait`. An interruption cancels the work, and a second one ends the wait."""
        refuse_on_loop()
        try:
            self.start()
            wait(self)
        except BaseException:
            if is_shared(self.loop):
                self.loop.call_soon_threadsafe(self._cancel)
                wait(self)
            raise
        return self.result()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result

    def _begin(self) -> None:
        self._task = asyncio.create_task(self._perform())
        _tasks.add(self._task)
        self._task.add_done_callback(self._end)

    async def _perform(self) -> None:
        try:
            self._result = await self._work()
        except GeneratorExit:
            raise
        except BaseException as error:  # Even a subscriber's SystemExit is for the caller.
            self._error = error

    def _cancel(self) -> None:
        self._task.cancel() if self._task else self.set_ready()

    def _end(self, task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        if task.cancelled():
            self._error = asyncio.CancelledError()
        self.set_ready()
