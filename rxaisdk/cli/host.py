"""An event loop for a command that also asks questions."""

import asyncio
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from typing import Self, TypeVar

T = TypeVar("T")


@contextmanager
def _on_interrupt(handler: Callable[..., object]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class CommandLoop:
    """The command is plain code on the main thread, and the loop runs whenever that waits."""

    def __enter__(self) -> Self:
        self._runner, self._entered = asyncio.Runner(), AsyncExitStack()
        self._loop = self._runner.get_loop()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._runner:
            self.run(self._entered.aclose)

    def enter(self, make: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """Enter what `make` returns, until the host closes."""
        return self.run(lambda: self._entered.enter_async_context(make()))

    def run(self, start: Callable[[], Awaitable[T]]) -> T:
        """Call `start` on the loop, and wait for its result."""

        async def result() -> T:
            return await start()

        return self._runner.run(result())

    @contextmanager
    def on_interrupt(self, callback: Callable[[], object]) -> Iterator[None]:
        """Inside, Ctrl-C calls `callback` on the loop."""
        with _on_interrupt(lambda *_: self._loop.call_soon_threadsafe(callback)):
            yield

    def ask(self, prompt: str) -> str | None:
        """A line from the user, or None after Ctrl-C or Ctrl-D.

        The loop must go on meanwhile, to answer a WebSocket's pings. It is the loop that moves to
        a thread, since only on the main one can Ctrl-C end `input` and restore the terminal.
        """
        aside = threading.Thread(target=self._loop.run_forever, name="rxaisdk-loop")
        aside.start()
        try:
            if sys.stdout.isatty():
                return input(prompt)
            print(prompt, end="", file=sys.stderr, flush=True)
            return input()
        except (EOFError, KeyboardInterrupt):
            print(file=sys.stderr)
            return None
        finally:
            with _on_interrupt(lambda *_: None):
                self._loop.call_soon_threadsafe(self._loop.stop)
                aside.join()
