"""Running a chat's plain callbacks on the thread that waits for the chat.

There they hold up no other chat, and find what is bound to that thread: an sqlite3 connection, a
Django transaction, Streamlit's session.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context

from .loop import shared_loop
from .waiting import Wakeup


class InterruptedCallError(Exception):
    """A callback was cut short by what is no `Exception`, such as Ctrl-C."""


class _PendingCallback:
    """A callback that waits for a thread, and then its outcome."""

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback, self._context = callback, copy_context()
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        self._claims: dict[str, object] = {}
        self._result: object = None
        self._error: Exception | None = InterruptedCallError("it was interrupted")

    def is_for(self, claimant: object) -> bool:
        """True for the first to ask. Unlike taking a lock, it can be asked again after Ctrl-C."""
        return self._claims.setdefault("first", claimant) is claimant

    def perform(self) -> None:
        try:
            self._result, self._error = self._context.run(self._callback), None
        except Exception as error:
            self._error = error

    def report(self) -> None:
        self._loop.call_soon_threadsafe(self._done.set)

    async def result(self) -> object:
        await self._done.wait()
        if self._error:
            raise self._error
        return self._result


class CallerThreadExecutor:
    """Hands callbacks, one at a time, from the loop to a thread that is inside a blocking call.

    If there is no such thread, it starts one.
    """

    def __init__(self) -> None:
        self.active_calls: set[object] = set()
        """One for each blocking call and open `with` block. Callbacks wait for their threads."""
        self._waiting: list[tuple[int, Wakeup]] = []
        self._due: _PendingCallback | None = None
        self._one_at_a_time = asyncio.Lock()

    # On the loop

    async def call(self, callback: Callable[[], object]) -> object:
        async with self._one_at_a_time:
            call = self._due = _PendingCallback(callback)
            self._find_a_thread()
            return await call.result()

    def _find_a_thread(self) -> None:
        for _, wakeup in self._waiting.copy():
            wakeup.wake()
        if self._due and not self.active_calls:
            threading.Thread(target=self.run_due, name="rxaisdk-callback", daemon=True).start()

    # On a caller's thread

    @property
    def has_unclaimed_callback(self) -> bool:
        """Whether a callback is due, and no thread is waiting that would run it."""
        return bool(self._due and not self._waiting)

    @contextmanager
    def active_call(self) -> Iterator[None]:
        """During this block, callbacks wait for the calling thread."""
        call_token = object()
        try:
            self.active_calls.add(call_token)
            yield
        finally:
            self.leave(call_token)

    def leave(self, call_token: object) -> None:
        self.active_calls.discard(call_token)
        self._pass_on()

    def wait(self, wakeup: Wakeup) -> None:
        """Wait for `wakeup`. The thread that has waited longest runs the callbacks meanwhile."""
        place = threading.get_ident(), wakeup
        try:
            self._waiting.append(place)
            while not wakeup.is_ready:
                if self._due and self._longest_waiting() == place[0]:
                    self.run_due()
                else:
                    wakeup.wait_once()
        finally:
            if place in self._waiting:
                self._waiting.remove(place)
            self._pass_on()

    def run_due(self) -> None:
        if call := self._due:
            claimant = object()
            try:
                if call.is_for(claimant):
                    self._due = None
                    call.perform()
                    call.report()
            except BaseException:  # After Ctrl-C too, the chat must learn that the call is over.
                if call.is_for(claimant):
                    if self._due is call:
                        self._due = None
                    call.report()
                raise

    def _longest_waiting(self) -> int | None:
        return next(
            (thread for thread, wakeup in self._waiting.copy() if not wakeup.is_ready), None
        )

    def _pass_on(self) -> None:
        if self._due:
            shared_loop().call_soon_threadsafe(self._find_a_thread)
