"""One controller on the shared loop: calls into it, callbacks out of it, a fork and the exit."""

import asyncio
import atexit
import inspect
import os
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from .._util.callbacks import log
from ..chat import ChatController
from ..chat.deadlock import awaited_by_chat, refuse_deadlock
from ..chat.jobs.runner import Jobs
from ..protocol.internal import stopped
from .executor import CallerThreadExecutor, InterruptedCallError
from .loop import is_on_loop, is_shared, keep_for_ever, shared_loop
from .waiting import LoopCall, refuse_on_loop

T = TypeVar("T")


class ControllerBridge:
    def __init__(self, *arguments: Any, **options: Any) -> None:
        for name, callback in options.items():
            if name.startswith("on_") and callback:
                options[name] = partial(self._call_back, name, callback)
        self._make = partial(ChatController, *arguments, **options)
        self.controller, self.executor = self._make(), CallerThreadExecutor()
        self._callbacks: set[asyncio.Task[None]] = set()
        self._is_closed = False
        _bridges[id(self)] = self

    @property
    def _jobs(self) -> Jobs:
        return self.controller._pipeline.jobs

    @property
    def _is_busy(self) -> bool:
        return self.controller._pipeline.state.is_busy

    def on_shared_loop(self) -> ChatController:
        """The controller, once it belongs to the shared loop, and not to one of the caller's."""
        self.controller._pipeline.loop = shared_loop()
        return self.controller

    # Calls

    def require_free(self) -> None:
        """Raise if this code would wait for itself."""
        refuse_on_loop()
        refuse_deadlock(self._jobs)

    def may_wait(self) -> bool:
        with suppress(RuntimeError):
            self.require_free()
            return True
        return False

    def run(self, work: Callable[[ChatController], Awaitable[T]]) -> T:
        """Wait for `work`, and for the callbacks that it has set off."""
        self.require_free()
        with self._active_call():
            return self._loop_call(work).run(self.executor.wait)

    def run_or_schedule(self, work: Callable[[ChatController], Awaitable[object]]) -> None:
        """`run`, where it can wait: the collector can close a generator's block on any thread."""
        if self.may_wait():
            self.run(work)
        else:  # In a context of its own, so that it is no part of a tool or a callback.
            outside = self._loop_call(work)
            outside.loop.call_soon_threadsafe(outside.start, context=Context())

    def command(self, give: Callable[[ChatController], None]) -> None:
        """Call a plain method, and wait for what it sets off where waiting is possible."""
        controller = self.on_shared_loop()
        if is_on_loop():
            return give(controller)

        async def apply() -> tuple[bool, bool]:
            was_busy = self._is_busy
            give(controller)
            return was_busy, self._is_busy

        with self._active_call():
            was_busy, is_busy = LoopCall(apply).run()
            # The callbacks of a turn stay with the thread that runs it, whoever stops it.
            if self.may_wait() and not (was_busy and len(self.executor.active_calls) > 1):
                self.run(partial(self._wait_for_effects, has_sent=is_busy and not was_busy))

    async def _wait_for_effects(self, controller: ChatController, *, has_sent: bool) -> None:
        if has_sent:
            try:
                await controller.idle()
            except asyncio.CancelledError:
                controller.stop()
                raise
        if saver := self._jobs.saver:
            await saver.done()
            saver.raise_failure()

    def _loop_call(self, work: Callable[[ChatController], Awaitable[T]]) -> LoopCall[T]:
        controller = self.on_shared_loop()

        async def perform() -> T:
            try:
                return await work(controller)
            finally:
                await self._jobs.settled()
                if self._callbacks:
                    await asyncio.wait(self._callbacks)

        return LoopCall(perform)

    @contextmanager
    def _active_call(self) -> Iterator[None]:
        executor, call_token = self.executor, object()
        try:
            executor.active_calls.add(call_token)
            yield
        finally:
            executor.leave(call_token)

    # Callbacks

    def _call_back(self, name: str, callback: Callable[..., object], *arguments: Any) -> object:
        task = asyncio.create_task(self._perform(name, partial(callback, *arguments)))
        self._callbacks.add(task)
        task.add_done_callback(self._callbacks.discard)
        return task

    async def _perform(self, name: str, call: Callable[[], object]) -> None:
        is_save = name == "on_checkpoint"
        if not is_save and self._jobs.saver:
            await self._jobs.saver.done()  # As on a controller, `on_finish` finds the chat saved.
        with awaited_by_chat(self._jobs, name):
            result = None
            try:
                result = (
                    call() if inspect.iscoroutinefunction(call) else await self.executor.call(call)
                )
            except InterruptedCallError:
                if is_save:  # Ctrl-C is meant for the turn, and must not cost the transcript.
                    result = await self.executor.call(call)
            if inspect.isawaitable(result):
                await result

    # Beginning and end

    def open(self) -> None:
        self.run(ChatController.__aenter__)
        _entered.add(self)

    def close(self, *, must_wait: bool = True) -> None:
        if self._is_closed:
            return
        if must_wait:
            self.require_free()
        try:
            self.run_or_schedule(ChatController.aclose)
        finally:
            self._is_closed = True
            _entered.discard(self)

    def leave_to_the_parent(self) -> None:
        """After a fork. A turn under way is the parent's, and the child has it as stopped."""
        old = self.controller
        if self._is_busy or self._callbacks or self.executor.active_calls:
            keep_for_ever(old, self.executor)
            snapshot = stopped(old.snapshot) if old.snapshot.is_streaming else old.snapshot
            self.controller = self._make(id=old.id, messages=snapshot.messages)
        self.executor, self._callbacks = CallerThreadExecutor(), set()


_bridges: "weakref.WeakValueDictionary[int, ControllerBridge]" = weakref.WeakValueDictionary()
_entered: set[ControllerBridge] = set()  # Only these hold connections between turns.


def _each_bridge() -> list[ControllerBridge]:
    return [bridge for reference in _bridges.valuerefs() if (bridge := reference())]


def _after_fork() -> None:
    for bridge in _each_bridge():
        bridge.leave_to_the_parent()


@atexit.register  # After the loop's own, so it runs before that.
def _close_all() -> None:
    for bridge in _each_bridge():
        if is_shared(bridge.controller._pipeline.loop):
            try:
                bridge.close()
            except Exception:
                log.exception("A chat failed to close at the exit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
