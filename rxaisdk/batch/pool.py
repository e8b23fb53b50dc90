"""A `merge(max_concurrent=...)` that pulls. RxPY's takes in its whole source and queues it."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable

from .._util.callbacks import LOGGED_ERRORS, call_and_log
from .._util.loops import hand_over, running_loop

A = TypeVar("A")
B = TypeVar("B")

_CANCELLED = "something that the batch's source was waiting for was cancelled"

_running: set[asyncio.Task[None]] = set()  # The loop holds its tasks weakly.


def pooled(
    items: Callable[[], AsyncIterator[A]],
    work: Callable[[int, A], Awaitable[B]],
    size: int,
    within: AbstractAsyncContextManager[Any],
) -> Observable[B]:
    """What `work` makes of each item and its index, `size` at a time, inside `within`.

        items   a b c!          ! is an exception
        size 2  a-----A
                b-B c-----C
        out     --B---A---C!

    An item is read only when there is a free slot for it. Disposing cancels the work.
    """

    async def drain(emit: Callable[[B], None]) -> Exception | None:
        slots, source = asyncio.Semaphore(size), items()

        async def one(index: int, item: A) -> None:
            try:
                emit(await work(index, item))
            finally:
                slots.release()

        async with asyncio.TaskGroup() as group:
            for index in itertools.count():
                await slots.acquire()
                try:
                    item = await anext(source)
                except StopAsyncIteration:
                    break
                except LOGGED_ERRORS as error:
                    raise_if_cancelled()
                    # Return it, since raising would cancel work that has been paid for.
                    return error if isinstance(error, Exception) else RuntimeError(_CANCELLED)
                group.create_task(one(index, item))
        return None

    async def run(observer: abc.ObserverBase[B]) -> None:
        failure: BaseException | None
        try:
            async with within:
                try:
                    failure = await drain(observer.on_next)
                except BaseExceptionGroup as errors:  # The subscriber has raised, or `pytest.fail`.
                    failure = errors.exceptions[0]
        except Exception as error:
            failure = error
        call_and_log(observer.on_error, failure) if failure else call_and_log(observer.on_completed)

    def subscribe(observer: abc.ObserverBase[B], _: object) -> abc.DisposableBase:
        if (loop := running_loop()) is None:
            raise RuntimeError("a batch needs a running event loop: await it in an async function")
        task = loop.create_task(run(observer))
        _running.add(task)
        task.add_done_callback(_running.discard)

        def stop() -> None:
            if not hand_over(loop, stop) and task is not asyncio.current_task(loop):
                task.cancel()

        return Disposable(stop)

    return Observable(subscribe)


def raise_if_cancelled() -> None:
    """Raise if this task is being cancelled. Any other `CancelledError` is an ordinary failure."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
