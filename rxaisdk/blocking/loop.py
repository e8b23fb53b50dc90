"""The one event loop that all blocking chats share: its start, a fork, and the process's exit."""

import asyncio
import atexit
import sys
import threading
from contextlib import suppress

from .._util.callbacks import log
from .._util.loops import after_fork, never_collect, running_loop
from .._util.threads import ShutdownSafePool

_WIND_DOWN_SECONDS = 5.0


class _LoopThread(threading.Thread):
    """The daemon thread that runs the shared loop until the process exits."""

    def __init__(self) -> None:
        super().__init__(name="rxaisdk-loop", daemon=True)
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(ShutdownSafePool(thread_name_prefix="rxaisdk-pool"))
        self.is_running = threading.Event()
        self._should_run = True

    def run(self) -> None:
        self.loop.call_soon(self.is_running.set)
        while self._should_run:
            try:
                self.loop.run_forever()
            except BaseException:  # asyncio lets SystemExit out, but the other chats must go on.
                log.exception("A task or callback tried to end the shared loop")
        self.loop.close()

    async def wind_down(self) -> None:
        try:
            if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
            await self.loop.shutdown_asyncgens()
        finally:
            self._should_run = False
            self.loop.stop()


_starting = threading.RLock()
_thread: _LoopThread | None = None


def refuse_gevent() -> None:
    """Under gevent, the loop's thread would be a greenlet, and every other would see its loop."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and any(map(monkey.is_module_patched, ("threading", "socket", "selectors"))):
        raise RuntimeError(
            "rxaisdk.blocking cannot run under gevent, which has patched threads or sockets in this"
            " process. Use threads in its place, such as gunicorn -k gthread"
        )


def shared_loop() -> asyncio.AbstractEventLoop:
    """The loop, which is started if it does not run in this process yet."""
    global _thread
    if _thread is None:
        refuse_gevent()
        with _starting:
            if _thread is None:
                thread = _LoopThread()
                thread.start()
                _thread = thread
    if not _thread.is_running.is_set():
        _thread.is_running.wait()
    return _thread.loop


def is_shared(loop: asyncio.AbstractEventLoop | None) -> bool:
    """False for the loop of a parent process, and after the exit has closed it."""
    return _thread is not None and loop is _thread.loop


def is_on_loop() -> bool:
    return is_shared(running_loop())


@after_fork
def _reset_after_fork() -> None:
    global _starting, _thread
    thread, _thread, _starting = _thread, None, threading.RLock()
    if thread:
        never_collect(thread.loop, asyncio.all_tasks(thread.loop))


@atexit.register
def _stop() -> None:
    global _thread
    if _thread:
        asyncio.run_coroutine_threadsafe(_thread.wind_down(), _thread.loop)
        with suppress(KeyboardInterrupt):
            _thread.join(_WIND_DOWN_SECONDS)
        _thread = None
