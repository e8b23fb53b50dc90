"""Running a chat's plain callbacks on the thread that waits for the chat.

There they hold up no other chat, and find what is bound to that thread: an sqlite3 connection, a
Django transaction, Streamlit's session.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context

from .loop import shared_loop
from .waiting import Bell


class InterruptedCallError(Exception):
    """A callback was cut short by what is no `Exception`, such as Ctrl-C."""


class Desk:
    def __init__(self) -> None:
        self.visitors: set[object] = set()
        """One for each blocking call and open block. Callbacks are kept for these."""
        self._waiting: list[tuple[int, Bell]] = []
        self._due: deque[Callable[[], None]] = deque()
        self._one_at_a_time = asyncio.Lock()

    # On the loop

    async def call(self, callback: Callable[[], object]) -> object:
        loop, context = asyncio.get_running_loop(), copy_context()
        done, results, errors = asyncio.Event(), [], list[Exception]()

        def perform() -> None:
            try:
                results.append(context.run(callback))
            except Exception as error:
                errors.append(error)
            except BaseException as error:
                errors.append(InterruptedCallError(f"by {type(error).__name__}"))
                raise
            finally:
                loop.call_soon_threadsafe(done.set)

        async with self._one_at_a_time:
            self._due.append(perform)
            self._find_a_thread()
            await done.wait()
        if errors:
            raise errors[0]
        return results[0]

    def _find_a_thread(self) -> None:
        for _, bell in self._waiting.copy():
            bell.ring()
        if self._due and not self.visitors:
            threading.Thread(target=self.run_due, name="rxaisdk-callback", daemon=True).start()

    # On a caller's thread

    @property
    def is_wanted(self) -> bool:
        """Whether a callback is due, and no thread is waiting that would run it."""
        return bool(self._due and not self._waiting)

    def leave(self, visitor: object) -> None:
        self.visitors.discard(visitor)
        self._pass_on()

    def wait(self, bell: Bell) -> None:
        """Wait for `bell`. The thread that has waited the longest runs the callbacks meanwhile."""
        place = threading.get_ident(), bell
        try:
            self._waiting.append(place)
            while not bell.is_ready:
                if self._due and self._waiting[0][0] == place[0]:
                    self.run_due()
                else:
                    bell.nap()
        finally:
            if place in self._waiting:
                self._waiting.remove(place)
            self._pass_on()

    def run_due(self) -> None:
        if self._due:
            perform = None
            with suppress(IndexError):  # Another thread has just taken it.
                perform = self._due.popleft()
            if perform:
                perform()

    def _pass_on(self) -> None:
        if self._due:
            shared_loop().call_soon_threadsafe(self._find_a_thread)
