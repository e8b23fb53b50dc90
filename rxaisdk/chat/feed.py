"""From a response's bytes to the chat's scan: `sse_lines`, `parse_events`, and in they go."""

import asyncio
from collections.abc import AsyncIterable, Callable

from reactivex import Observer

from ..operators import parse_events, sse_lines
from ..operators.metrics import mark_first_event
from ..operators.stage import Inlet, join
from ..protocol import ChatError, ChatSnapshot, DoneEvent, ErrorEvent, Limits, UIStreamEvent
from ..protocol.reduce.apply import stream_error
from ..protocol.response.read import after_event
from .received import Received
from .response import GRACE_SECONDS
from .resume import NothingToResumeError, Resumption, Update
from .state import Announce, ChatState, Command
from .transport import as_chat_error, close_body

Push = Callable[[UIStreamEvent | Command], None]

_LAST_WORDS = {DoneEvent, ErrorEvent}


class ChatFeed:
    """One request's way into the scan. After `cancel`, nothing more goes in."""

    def __init__(self, received: Received, push: Push, current: Callable[[], ChatSnapshot]) -> None:
        self.received = received
        self.is_cancelled = False
        self._push = push
        self._current = current
        self._asked_at = asyncio.get_running_loop().time()
        self._is_reading = False
        self._failure: Exception | None = None
        self._deadline: asyncio.Timeout | None = None

    @property
    def snapshot(self) -> ChatSnapshot:
        return self._current()

    def cancel(self) -> None:
        self.is_cancelled, self._is_reading = True, False

    def dispatch(self, command: Command) -> None:
        if not self.is_cancelled:
            self._push(command)

    def show(self, event: UIStreamEvent) -> None:
        if not self._is_reading:
            return
        received, push = self.received, self._push
        if received.first is None:
            mark_first_event(event, asyncio.get_running_loop().time() - self._asked_at)
        received.add(event)
        push(event)
        if type(event) in _LAST_WORDS:
            self._await_close()

    def announce(self, event: UIStreamEvent) -> None:
        self.dispatch(lambda chat: chat.effects.append(Announce(event)))

    def update(self, change: Update) -> None:
        def command(chat: ChatState) -> None:
            chat.snapshot = change(chat.snapshot)

        self.dispatch(command)

    async def read(
        self, body: AsyncIterable[bytes], limits: Limits, resumption: Resumption | None
    ) -> ChatError | None:
        """Feed `body` in. Return the error that it ends with, or None if it ends cleanly."""
        if self.is_cancelled:
            return None
        sink = Observer[UIStreamEvent](on_error=self._fail)
        sink.on_next = self._through(resumption) if resumption else self.show  # type: ignore[method-assign, assignment]
        inlet = Inlet[bytes]()
        join(inlet.pipe(sse_lines(limits=limits), parse_events(limits=limits)), sink)
        self._is_reading, self._failure = True, None
        try:
            await self._pump(body, inlet.observer.on_next)
        except Exception as error:
            inlet.observer.on_error(as_chat_error(error))
        else:
            inlet.observer.on_completed()
        if isinstance(self._failure, NothingToResumeError):
            raise self._failure
        if resumption:
            resumption.on_end()
        ending = stream_error(self.snapshot, self._failure and as_chat_error(self._failure))
        return ending and after_event(ending, self.received.count)

    def _through(self, resumption: Resumption) -> Callable[[UIStreamEvent], None]:
        def on_event(event: UIStreamEvent) -> None:
            if not self._is_reading:
                return
            try:
                resumption.on_event(event)
            except (ChatError, NothingToResumeError) as error:
                self._fail(error)
            if type(event) in _LAST_WORDS:
                self._await_close()

        return on_event

    def _fail(self, error: Exception) -> None:
        self._is_reading, self._failure = False, self._failure or error

    async def _pump(self, body: AsyncIterable[bytes], on_next: Callable[[bytes], None]) -> None:
        """Nothing is awaited between reads: aiohttp drops what it has buffered at a cut."""
        chunks = aiter(body)
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadline = deadline
                async for data in chunks:
                    on_next(data)
                    if not self._is_reading:
                        # A subscriber's stop() must land here, not in the middle of the clean-up.
                        await asyncio.sleep(0)
                        break
        except TimeoutError:
            if not deadline.expired():
                raise
        finally:
            self._deadline = None
            await close_body(chunks)

    def _await_close(self) -> None:
        """Servers save the chat after their last event, so give them a moment to close."""
        if self._deadline and self._deadline.when() is None:
            self._deadline.reschedule(asyncio.get_running_loop().time() + GRACE_SECONDS)
