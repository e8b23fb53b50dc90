"""How long this process keeps a chat waiting, and whether that spoils the chat's times."""

import asyncio
import bisect
from collections.abc import Mapping
from typing import Any

_TICK = 0.004
_TIMER_RESOLUTION = 0.001
_TOLERANCE = 0.05
# The possible error of each time, as a multiple of the longest stall. A request takes several
# passes of the loop to connect and go out, and a median hardly moves with one stall.
_ERROR_FACTORS = {"time_to_first_token": 2, "median_gap": 0.1, "longest_gap": 1, "duration": 2}


class LagMeter:
    """Measures how late the event loop runs a timer. A response is read just as late."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # Each stall that is longer than all after it, with the time at which it ended.
        self._stalls: list[tuple[float, float]] = []
        self._schedule()

    def longest_since(self, time: float) -> float:
        index = bisect.bisect_left(self._stalls, (time, 0.0))
        return max(self._stalls[index][1] if index < len(self._stalls) else 0.0, self._lateness())

    def close(self) -> None:
        self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = self._loop.call_later(_TICK, self._tick)
        self._due = self._loop.time() + _TICK + _TIMER_RESOLUTION

    def _lateness(self) -> float:
        return max(self._loop.time() - self._due, 0.0)

    def _tick(self) -> None:
        lateness = self._lateness()
        while self._stalls and self._stalls[-1][1] <= lateness:
            self._stalls.pop()
        self._stalls.append((self._loop.time(), lateness))
        self._schedule()


def doubtful_times(row: Mapping[str, Any]) -> list[str]:
    """The names of the times in a result's `row` that its `lag` may have put off by over 5%."""
    lag = row.get("lag") or 0
    errors = {name: lag * factor for name, factor in _ERROR_FACTORS.items() if row.get(name)}
    return [name for name, error in errors.items() if error > row[name] * _TOLERANCE]


def too_busy(doubtful: Mapping[str, int], results: int) -> list[str]:
    """The times that are `doubtful` in enough of the results to move their 99th percentile."""
    return [name for name in _ERROR_FACTORS if doubtful.get(name, 0) > results // 100]
