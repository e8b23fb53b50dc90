"""The idle timeout, at the cost of one clock reading for each wait."""

import asyncio
from collections.abc import Callable
from time import monotonic


class IdleTimer:
    """Calls `on_silence` when one wait has lasted `seconds`. A busy reader is not waiting."""

    __slots__ = ("_handle", "_on_silence", "_seconds", "waiting_since")

    def __init__(self, seconds: float | None, on_silence: Callable[[], None]) -> None:
        self.waiting_since: float | None = None
        """The reader sets this to `monotonic()` before it waits, and to None after."""
        self._seconds = seconds or 0.0
        self._on_silence = on_silence
        self._handle: asyncio.Handle | None = None
        if seconds:
            self._handle = asyncio.get_running_loop().call_later(seconds, self._check)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()

    def _check(self, is_overdue: bool = False) -> None:
        loop, since = asyncio.get_running_loop(), self.waiting_since
        left = self._seconds - (0 if since is None else monotonic() - since)
        if left > 0:
            self._handle = loop.call_later(left, self._check)
        elif is_overdue:
            self._on_silence()
        else:  # Look once more, since data that came while the loop was blocked is not read yet.
            self._handle = loop.call_soon(self._check, True)
