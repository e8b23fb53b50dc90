"""The two ways to follow a turn to its end: an await, and an observable."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, Disposable, SingleAssignmentDisposable

from ..operators.clock import hand_over, running_loop
from ..protocol import ChatSnapshot
from .commands import abandon
from .pipeline import Pipeline
from .state import ChatState, Release, Waiter

AwaitedCommand = Callable[[ChatState, Waiter], None]


async def run(pipeline: Pipeline, command: AwaitedCommand) -> ChatSnapshot:
    loop, home = asyncio.get_running_loop(), pipeline.loop
    if home and home is not loop and home.is_running():
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(run(pipeline, command), home)
        )
    ended: asyncio.Future[ChatSnapshot] = loop.create_future()

    def waiter(snapshot: ChatSnapshot) -> None:
        if not ended.done():
            ended.set_result(snapshot)

    pipeline.dispatch(lambda chat: command(chat, waiter))
    try:
        snapshot = await ended
    except asyncio.CancelledError:
        pipeline.dispatch(partial(abandon, waiter=waiter))
        await pipeline.jobs.connections_closed()
        raise
    await pipeline.jobs.connections_closed()
    return snapshot


def observe(pipeline: Pipeline, make: Callable[[], AwaitedCommand]) -> Observable[ChatSnapshot]:
    def subscribe(observer: abc.ObserverBase[ChatSnapshot], _: Any = None) -> abc.DisposableBase:
        relay = SingleAssignmentDisposable()

        def join(_: ChatSnapshot) -> None:
            relay.disposable = pipeline.observable(pipeline.snapshots).subscribe(observer.on_next)

        def waiter(snapshot: ChatSnapshot) -> None:
            relay.dispose()
            if snapshot.error:
                observer.on_error(snapshot.error)
            else:
                observer.on_completed()

        def send(chat: ChatState) -> None:
            make()(chat, waiter)
            # As an effect, so that the observer gets none of the snapshots from before the send.
            chat.effects.insert(0, Release(join, chat.snapshot))

        def start() -> None:
            try:
                if running_loop() is None:
                    raise RuntimeError("turn() needs the chat's event loop to be running")
                pipeline.dispatch(send)
            except Exception as error:
                observer.on_error(error)

        if not hand_over(pipeline.loop, start):
            start()
        stop = Disposable(lambda: pipeline.dispatch(partial(abandon, waiter=waiter)))
        return CompositeDisposable(relay, stop)

    return Observable(subscribe)
