"""Short waits for tests on real sockets, where virtual time would outrun the bytes."""

import asyncio
import sys
import time

SPEED = 10


def hasten_silence(monkeypatch):
    """On the running loop, a wait in which no socket stirs takes a tenth of its time.

    Work, and a wait that a socket ends, count as they are. So a busy machine does not bring a
    timeout any nearer than it would on the real clock.
    """
    loop, skipped = asyncio.get_running_loop(), 0.0
    select = loop._selector.select

    def now():
        return time.monotonic() + skipped

    def hasty_select(timeout):
        nonlocal skipped
        events = select(timeout and timeout / SPEED)
        if timeout and not events:
            skipped += timeout - timeout / SPEED
        return events

    monkeypatch.setattr(loop._selector, "select", hasty_select)
    monkeypatch.setattr(loop, "time", now)
    for name, module in list(sys.modules.items()):
        if name.startswith("rxaisdk.") and vars(module).get("monotonic") is time.monotonic:
            monkeypatch.setattr(module, "monotonic", now)
