"""Reports of input that this client accepts but the TypeScript reference rejects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, str], None]

_listener: ContextVar[Listener | None] = ContextVar("tolerance_listener", default=None)


@contextmanager
def report_tolerated(listener: Listener) -> Iterator[None]:
    """Call `listener(problem, fix)` for each fault that is tolerated inside the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tolerate(problem: str, fix: str) -> None:
    if listener := _listener.get():
        listener(problem, fix)
