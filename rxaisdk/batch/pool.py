"""A `merge(max_concurrent=...)` that pulls. RxPY's takes in its whole source and queues it."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable

from .._util.callbacks import LOGGED_ERRORS, call_and_log
from .._util.loops import hand_over, running_loop
from ..operators.iterate import Backlog
from .lag import LagMeter

A = TypeVar("A")
B = TypeVar("B")

DEFAULT_CONCURRENCY = 8
# Only this many seconds of a delay are made up for, or a long one would end in a flood of requests.
_MAX_CATCH_UP_SECONDS = 0.25
_CANCELLED = "something that the batch's source was waiting for was cancelled"

_tasks: set[asyncio.Task[None]] = set()  # The loop holds its tasks weakly.


class Start(NamedTuple):
    """When the work on an item began."""

    number: int
    started: float
    """Seconds after the pool began."""
    waited: float
    """Seconds after the item was due."""
    lag: Callable[[], float | None]
    """Gives the event loop's longest stall since then."""


def pooled(
    items: Callable[[], AsyncIterator[A]],
    work: Callable[[Start, A], Awaitable[B]],
    backlog: Backlog,
    *,
    size: int | None,
    rate: float | None,
    within: AbstractAsyncContextManager[Any],
) -> Observable[B]:
    """What `work` makes of each item, `size` at a time and `rate` a second, inside `within`.

        items   a b c!          ! is an exception
        size 2  a-----A
                b-B c-----C
        out     --B---A---C!

    An item is read only when there is a free slot for it, and a value keeps its slot while it is
    in the reader's `backlog`. Disposing cancels the work.
    """
    running = 0

    def is_full() -> bool:
        return running + backlog.size >= size if size else backlog.size >= DEFAULT_CONCURRENCY

    async def drain(emit: Callable[[B], None], meter: LagMeter | None) -> Exception | None:
        nonlocal running
        source, clock = items(), asyncio.get_running_loop().time
        began = next_start = woke = clock()

        async def run_item(number: int, item: A, due: float) -> None:
            nonlocal running
            now = clock()
            start = Start(
                number,
                now - began,
                max(now - due, 0),
                lambda: meter.longest_since(now) if meter else None,
            )
            try:
                emit(await work(start, item))
            finally:
                running -= 1
                backlog.changed.set()

        async with asyncio.TaskGroup() as group:
            for number in itertools.count():
                asked = clock()
                while is_full():
                    backlog.changed.clear()
                    await backlog.changed.wait()
                    if not size:  # A reader that has held the work back wants no burst after that.
                        next_start = max(next_start, clock())
                held = clock() - asked
                try:
                    item = await anext(source)
                except StopAsyncIteration:
                    break
                except LOGGED_ERRORS as error:
                    raise_if_cancelled()
                    # Return it, since raising would cancel work that has been paid for.
                    return error if isinstance(error, Exception) else RuntimeError(_CANCELLED)
                if rate:
                    # All that are due start together, since a busy loop may take long to come back.
                    if next_start > woke:
                        await asyncio.sleep(next_start - clock())
                        woke = clock()
                    next_start = max(next_start, clock() - _MAX_CATCH_UP_SECONDS) + 1 / rate
                running += 1
                due = began + number / rate if rate else clock() - held
                group.create_task(run_item(number, item, due))
        return None

    async def run(observer: abc.ObserverBase[B]) -> None:
        failure: BaseException | None
        # A few chats do not keep a process busy, so a small pool does not measure the lag.
        meter = LagMeter() if rate or not size or size > DEFAULT_CONCURRENCY else None
        try:
            async with within:
                try:
                    failure = await drain(observer.on_next, meter)
                except BaseExceptionGroup as errors:  # The subscriber has raised, or `pytest.fail`.
                    failure = errors.exceptions[0]
        except Exception as error:
            failure = error
        finally:
            if meter:
                meter.close()
        call_and_log(observer.on_error, failure) if failure else call_and_log(observer.on_completed)

    def subscribe(observer: abc.ObserverBase[B], _: object) -> abc.DisposableBase:
        if (loop := running_loop()) is None:
            raise RuntimeError("a batch needs a running event loop: await it in an async function")
        task = loop.create_task(run(observer))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)

        def stop() -> None:
            if not hand_over(loop, stop) and task is not asyncio.current_task(loop):
                task.cancel()

        return Disposable(stop)

    return Observable(subscribe)


def raise_if_cancelled() -> None:
    """Raise if this task is being cancelled. Any other `CancelledError` is an ordinary failure."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
