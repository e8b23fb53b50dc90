"""Event loops, and the threads that they run on."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that runs on this thread, if any. asyncio exports this form, which never raises."""
    return asyncio._get_running_loop()


def hand_over(loop: asyncio.AbstractEventLoop | None, action: Callable[[], object]) -> bool:
    """If `loop` runs on another thread, give `action` to it and return True."""
    if loop is None or loop is running_loop() or not loop.is_running():
        return False
    loop.call_soon_threadsafe(action)
    return True


def call_on(loop: asyncio.AbstractEventLoop | None, action: Callable[[], object]) -> None:
    """Call `action` on the thread that runs `loop`, or at once if no other thread does."""
    if not hand_over(loop, action):
        action()


def await_on(loop: asyncio.AbstractEventLoop | None, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    """`work`, moved to `loop` if that runs on another thread."""
    if loop and loop is not asyncio.get_running_loop() and loop.is_running():
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
    return work


async def notice_closed_sockets() -> None:
    """Let the loop find out about connections that were closed while it was blocked.

    That takes three passes: one polls the sockets, one reports the loss, and one wakes the reader.
    """
    for _ in range(3):
        await asyncio.sleep(0)


def after_fork(callback: Callable[[], None]) -> Callable[[], None]:
    """A decorator: call `callback` in each child process, on systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)
    return callback


def never_collect(*inherited: object) -> None:
    """Keep what a child process has inherited from being finalized, even at the exit.

    A finalizer would take sockets out of the selector that the child shares with its parent, and
    the parent would then hear no more from them.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def in_loop_callback(action: Callable[[], object]) -> asyncio.Future[None]:
    """Call `action` soon, outside any task. Cancelling the result calls that off."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def call() -> None:
        try:
            if not done.done():
                action()
        except BaseException as error:
            if not done.done():
                done.set_exception(error)
        if not done.done():
            done.set_result(None)

    loop.call_soon(call)
    return done
