"""The server's side of ASGI, as uvicorn plays it: the lifespan, calls and a graceful shutdown."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from ..protocol import ChatError
from ..protocol.internal import as_chat_error

App = Callable[[Any, Any, Any], Awaitable[None]]
Message = dict[str, Any]

_log = logging.getLogger("rxaisdk")
_WIND_DOWN_SECONDS = 1.0
_MAX_UNREAD = 64


class AppCall:
    """One call of the app, in a task of its own.

    `on_late_error` gets an exception that no turn can report, because the client has gone.
    """

    def __init__(
        self,
        app: App,
        scope: Message,
        on_late_error: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        self.is_answered = False
        """The app has sent the end of its response."""
        self._on_late_error = on_late_error
        self._to_app: asyncio.Queue[Message | None] = asyncio.Queue()
        self._from_app: asyncio.Queue[Message | None] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._is_connected = True
        self._error: Exception | None = None
        self.task = asyncio.create_task(self._run(app, {"asgi": {"version": "3.0"}, **scope}))

    async def _run(self, app: App, scope: Message) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception as error:
            self._error = error
            # Always log it: a turn that has ended well at `[DONE]` would never show it.
            if scope["type"] == "http":
                _log.exception("the app raised an exception")
        finally:
            self._from_app.put_nowait(None)
            self._report_late_error()

    async def _receive(self) -> Message:
        if message := await self._to_app.get():
            return message
        # Put the marker back, so that every later `receive` also gets the disconnect.
        self._to_app.put_nowait(None)
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._is_connected:
            self._from_app.put_nowait(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.is_answered = True
            self._to_app.put_nowait(None)
            # Do not yield to the loop: the disconnect would cancel what the app does next.
            return
        if self._is_connected and self._from_app.qsize() > _MAX_UNREAD:
            self._has_room.clear()
            await self._has_room.wait()
        # Yield to the loop, so that the client sees each message even if the app never awaits.
        await asyncio.sleep(0)

    async def ask(self, message: Message) -> Message | None:
        """The app's response, or None if it has returned."""
        self._to_app.put_nowait(message)
        return await self.next()

    async def next(self) -> Message | None:
        if self._from_app.empty():
            if self.task.done():
                return None
            self._has_room.set()
        return await self._from_app.get()

    async def crash(self) -> Exception | None:
        """The exception that the app is about to raise, if any."""
        await asyncio.wait([self.task], timeout=_WIND_DOWN_SECONDS)
        return self.take_error()

    def take_error(self) -> Exception | None:
        error, self._error = self._error, None
        return error

    def disconnect(self) -> None:
        """Tell the app that the client has gone. It is not cancelled."""
        self._is_connected = False
        self._to_app.put_nowait(None)
        self._has_room.set()
        self._report_late_error()

    def _report_late_error(self) -> None:
        if not self._is_connected and (error := self.take_error()):
            self._on_late_error(error)


class AppServer:
    """Runs `app` on one event loop."""

    def __init__(self, app: App, shutdown_timeout: float | None) -> None:
        self._app = app
        self._shutdown_timeout = shutdown_timeout
        self._state: dict[str, Any] = {}
        self._lifespan: AppCall | None = None
        self._startup: asyncio.Task[Message | None] | None = None
        self._calls: set[AppCall] = set()
        self._failures: list[ChatError] = []

    async def start(self) -> None:
        """Run the app's startup, or wait for the one that is running."""
        if self._startup is None:
            self._lifespan = AppCall(self._app, {"type": "lifespan", "state": self._state})
            self._startup = asyncio.create_task(self._lifespan.ask({"type": "lifespan.startup"}))
        # No answer means that the app knows no lifespan.
        reply = await asyncio.shield(self._startup)
        if self._lifespan and reply and reply["type"] == "lifespan.startup.failed":
            raise await _lifespan_error("start", reply, self._lifespan)

    async def call(self, scope: Message) -> AppCall:
        if self._startup:
            await self.start()
        call = AppCall(self._app, {**scope, "state": dict(self._state)}, self._on_late_error)
        self._calls.add(call)
        call.task.add_done_callback(lambda _: self._calls.discard(call))
        return call

    async def close(self) -> None:
        if self._lifespan is None or self._startup is None:
            # Outside `async with`, a turn waits for this method. A stopped turn must end promptly,
            # so its call is waited for only briefly, and then runs on by itself.
            stopped = [call for call in self._calls if not call.is_answered]
            await self._finish([call for call in self._calls if call.is_answered])
            if stopped:
                await asyncio.wait([call.task for call in stopped], timeout=_WIND_DOWN_SECONDS)
            return
        try:
            await self._finish(list(self._calls))
            started = self._startup.result() if self._startup.done() else None
            if started and started["type"] == "lifespan.startup.complete":
                await self._shut_down(self._lifespan)
        finally:
            await _cancel([self._lifespan.task, self._startup])
        if self._failures:
            raise self._failures[0]

    async def _finish(self, calls: list[AppCall]) -> None:
        tasks = [call.task for call in calls]
        try:
            if tasks and (await asyncio.wait(tasks, timeout=self._shutdown_timeout))[1]:
                waited = f"{self._shutdown_timeout} s (shutdown_timeout)"
                self._fail(
                    ChatError(f"the app was still running after {waited}, and was cancelled")
                )
        finally:
            await _cancel(tasks)

    async def _shut_down(self, lifespan: AppCall) -> None:
        reply = await lifespan.ask({"type": "lifespan.shutdown"})
        if reply and reply["type"] == "lifespan.shutdown.failed":
            self._fail(await _lifespan_error("shut down", reply, lifespan))
        elif crash := await lifespan.crash():
            self._fail(as_chat_error(crash, "in its shutdown, the app"))

    def _on_late_error(self, error: Exception) -> None:
        self._failures.append(as_chat_error(error, "after its response, the app"))

    def _fail(self, error: ChatError) -> None:
        _log.error("%s", error, exc_info=error.__cause__)
        self._failures.append(error)


async def _lifespan_error(step: str, reply: Message, lifespan: AppCall) -> ChatError:
    error = ChatError(f"the app failed to {step}: {reply.get('message', '').strip()[-300:]}")
    error.__cause__ = await lifespan.crash()
    return error


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)
