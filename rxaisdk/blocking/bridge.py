"""One controller on the shared loop: calls into it, callbacks out of it, a fork and the exit."""

import asyncio
import atexit
import inspect
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from reactivex import Observable

from .._util.callbacks import log, maybe_await
from .._util.loops import after_fork, never_collect
from ..chat import ChatController
from ..chat.hosted import HostedController
from ..operators.stage import join
from ..protocol import ChatSnapshot
from ..protocol.internal import stopped
from .executor import CallerThreadExecutor, InterruptedCallError
from .loop import is_on_loop, is_shared, refuse_gevent, shared_loop
from .waiting import LoopCall, refuse_on_loop

T = TypeVar("T")


class ControllerBridge:
    """Runs a controller on the shared loop, and its plain callbacks on the caller's thread."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        refuse_gevent()
        for name in "on_checkpoint", "on_finish", "on_error", "on_stop":
            if callback := options.get(name):
                options[name] = partial(self._run_callback, name, callback)
        self._make = partial(HostedController, *arguments, **options)
        self.controller, self.executor = self._make(), CallerThreadExecutor()
        self._is_closed = False
        _bridges[id(self)] = self

    def on_shared_loop(self) -> HostedController:
        """The controller, once it belongs to the shared loop, and not to one of the caller's."""
        self.controller.loop = shared_loop()
        return self.controller

    def observe(self, pick: Callable[[ChatController], Observable[T]]) -> Observable[T]:
        """It is picked at each subscription, since a fork can replace the controller."""
        return Observable(lambda observer, _: join(pick(self.on_shared_loop()), observer))

    # Calls

    def require_free(self) -> None:
        """Raise if this code would wait for itself."""
        refuse_on_loop()
        self.controller.callbacks.refuse_deadlock()

    def may_wait(self) -> bool:
        with suppress(RuntimeError):
            self.require_free()
            return True
        return False

    def run(self, work: Callable[[ChatController], Awaitable[T]]) -> T:
        """Wait for `work`, and for the callbacks that it has set off."""
        self.require_free()
        with self.executor.active_call():
            return self._loop_call(work).run(self.executor.wait)

    def run_or_schedule(self, work: Callable[[ChatController], Awaitable[object]]) -> None:
        """As `run`, or without waiting where that would deadlock.

        The garbage collector can end a generator's `with` block on any thread, even the loop's.
        """
        if self.may_wait():
            self.run(work)
        else:  # An empty context keeps it from counting as part of a tool or a callback.
            outside = self._loop_call(work)
            outside.loop.call_soon_threadsafe(outside.start, context=Context())

    def command(self, give: Callable[[ChatController], None]) -> None:
        """Call a plain method, and wait for what it sets off where waiting is possible."""
        controller = self.on_shared_loop()
        if is_on_loop():
            return give(controller)

        async def apply() -> tuple[bool, bool]:
            was_busy = controller.is_busy
            give(controller)
            return was_busy, controller.is_busy

        with self.executor.active_call():
            was_busy, is_busy = LoopCall(apply).run()
            # The callbacks of a turn stay with the thread that runs it, whoever stops it.
            if self.may_wait() and not (was_busy and len(self.executor.active_calls) > 1):
                self.run(partial(self._wait_for_effects, has_sent=is_busy and not was_busy))

    def submit(self, give: Callable[[ChatController], Any]) -> Future[ChatSnapshot]:
        """Call any method, and wait on the loop for what `run` or `command` would wait for."""
        controller = self.on_shared_loop()

        async def apply(chat: ChatController) -> ChatSnapshot:
            was_busy, result = controller.is_busy, None
            try:
                if (awaitable := give(chat)) is None:
                    await self._wait_for_effects(chat, has_sent=controller.is_busy and not was_busy)
                else:
                    result = await awaitable
            except Exception:  # A GUI seldom looks at the future.
                log.exception("A command of chat.background failed")
                raise
            return result or chat.snapshot

        work = self._with_callbacks(apply)()
        return asyncio.run_coroutine_threadsafe(work, shared_loop())

    def submit_close(self) -> Future[ChatSnapshot]:
        closing = self.submit(ChatController.aclose)
        closing.add_done_callback(lambda _: _entered.discard(self))
        return closing

    async def _wait_for_effects(self, controller: ChatController, *, has_sent: bool) -> None:
        if has_sent:
            try:
                await controller.idle()
            except asyncio.CancelledError:
                controller.stop()
                raise
        await self.controller.saved()
        self.controller.raise_if_unsaved()

    def _loop_call(self, work: Callable[[ChatController], Awaitable[T]]) -> LoopCall[T]:
        return LoopCall(self._with_callbacks(work))

    def _with_callbacks(
        self, work: Callable[[ChatController], Awaitable[T]]
    ) -> Callable[[], Coroutine[Any, Any, T]]:
        controller = self.on_shared_loop()

        async def perform() -> T:
            try:
                return await work(controller)
            finally:
                await controller.saved()
                await controller.callbacks.wait(controller.callbacks.tasks)

        return perform

    # Callbacks

    async def _run_callback(
        self, name: str, callback: Callable[..., object], *arguments: Any
    ) -> None:
        call, is_save = partial(callback, *arguments), name == "on_checkpoint"
        if not is_save:
            await self.controller.saved()  # As on a controller, `on_finish` finds the chat saved.
        with self.controller.callbacks.user_call(name):
            result = None
            try:
                is_async = inspect.iscoroutinefunction(call)
                result = call() if is_async else await self.executor.call(call)
            except InterruptedCallError:
                if is_save:  # Ctrl-C is meant for the turn, and must not cost the transcript.
                    result = await self.executor.call(call)
            await maybe_await(result)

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

    def reset_after_fork(self) -> None:
        """After a fork. A turn under way is the parent's, and the child has it as stopped."""
        old = self.controller
        if old.is_busy or old.callbacks.tasks or old.is_saving or self.executor.active_calls:
            never_collect(old, self.executor)
            snapshot = stopped(old.snapshot) if old.snapshot.is_streaming else old.snapshot
            self.controller = self._make(id=old.id, messages=snapshot.messages)
        self.executor = CallerThreadExecutor()


_bridges: "weakref.WeakValueDictionary[int, ControllerBridge]" = weakref.WeakValueDictionary()
# They hold connections, so they must live until they are closed.
_entered: set[ControllerBridge] = set()


def _each_bridge() -> list[ControllerBridge]:
    return [bridge for reference in _bridges.valuerefs() if (bridge := reference())]


@after_fork
def _reset_after_fork() -> None:
    for bridge in _each_bridge():
        bridge.reset_after_fork()


@atexit.register  # It is registered after the loop's handler, and so runs before it.
def _close_all() -> None:
    for bridge in _each_bridge():
        if is_shared(bridge.controller.loop):
            try:
                bridge.close()
            except Exception:
                log.exception("A chat failed to close at the exit")
