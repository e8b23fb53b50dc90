"""Code that a turn is waiting for cannot wait for that chat in its turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A list for each holder, emptied when it is done: tasks that it has started inherit the variable.
_holders: ContextVar[tuple[list[tuple[object, str]], ...]] = ContextVar("holders", default=())


@contextmanager
def awaited_by_chat(chat: object, what: str) -> Iterator[None]:
    entry = [(chat, what)]
    token = _holders.set((*filter(None, _holders.get()), entry))
    try:
        yield
    finally:
        entry.clear()
        _holders.reset(token)


def refuse_deadlock(chat: object) -> None:
    for entry in _holders.get():
        for held, what in tuple(entry):
            if held is chat:
                raise RuntimeError(
                    f"{what} cannot wait for its own chat, which is waiting for it."
                    " To queue a message, use chat.turn(text).subscribe()"
                )
