"""A relay for WSGI: the same `Relay` on the shared loop, with a body that is a plain iterator."""

import asyncio
import atexit
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Self, TypeVar

import attrs

from .._util.callbacks import log, maybe_await
from ..chat import ChatRequest, ChatResponse, ChatTransport, Reconnect, Retry
from ..chat.response import close_body
from ..operators.chain import EventOperator
from ..protocol import Limits
from ..protocol.internal import DEFAULT_LIMITS
from ..relay import RelayFinishDetails
from ..relay.transcripts import OnFinish
from ..relay.transport import HostedRelay
from .executor import CallerThreadExecutor
from .loop import is_shared, shared_loop
from .waiting import LoopCall

T = TypeVar("T")

_READER_WAIT_SECONDS = 5.0


def _run(executor: CallerThreadExecutor, work: Callable[[], Awaitable[T]]) -> T:
    """Wait for `work`, and run the callbacks of `executor` meanwhile."""
    with executor.active_call():
        return LoopCall(work).run(executor.wait)


class _ReadingThread:
    """The thread that reads one body. A plain `on_finish` waits for it until the body is closed."""

    def __init__(self, spare: CallerThreadExecutor) -> None:
        self.executor, self._spare = CallerThreadExecutor(), spare
        self.executor.active_calls.add(self)

    def leave(self) -> None:
        self.executor.leave(self)

    async def call(self, on_finish: OnFinish, finish: RelayFinishDetails) -> None:
        executor = self.executor if self.executor.active_calls else self._spare
        # The thread may be stuck in a write to a stalled client, and other saves wait for this one.
        timer = asyncio.get_running_loop().call_later(_READER_WAIT_SECONDS, self.leave)
        try:
            await maybe_await(await executor.call(partial(on_finish, finish)))
        finally:
            timer.cancel()


class BlockingBody:
    """An iterator of a response's bytes. WSGI servers call its `close`."""

    def __init__(self, response: ChatResponse, reader: _ReadingThread) -> None:
        self._reads, self._reader = aiter(response.body), reader
        self._is_closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        data = None if self._is_closed else _run(self._reader.executor, self._read)
        if data is None:
            self._is_closed = True
            self._reader.leave()
            raise StopIteration
        return data

    def close(self) -> None:
        """Stop reading. If the body has not ended, the client counts as having left."""
        try:
            if not self._is_closed:
                self._is_closed = True
                _run(self._reader.executor, partial(close_body, self._reads))
        finally:
            self._reader.leave()

    def _read(self) -> Awaitable[bytes | None]:
        return anext(self._reads, None)


@attrs.frozen
class BlockingResponse:
    """The response to send to a client. Read `body` to its end, or close it."""

    status_code: int
    headers: dict[str, str] = attrs.field(repr=False)
    body: BlockingBody = attrs.field(repr=False)


class BlockingRelay:
    """A `Relay` for Flask, and for Django under WSGI. It takes the same arguments.

    Any number of threads can share one. A sync `on_finish` runs on the thread that reads the body,
    or on another thread if the body is already closed. Operators and an async `on_finish` run on
    the shared event loop. Inside `with`, connections to the upstream are reused.
    """

    def __init__(
        self,
        upstream: ChatTransport,
        *operators: EventOperator,
        on_finish: OnFinish | None = None,
        retry: Retry | None = None,
        reconnect: Reconnect | None = None,
        forward_headers: Iterable[str] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self._relay = HostedRelay(
            upstream,
            *operators,
            retry=retry,
            reconnect=reconnect,
            forward_headers=forward_headers,
            limits=limits,
        )
        self._on_finish, self._spare = on_finish, CallerThreadExecutor()

    def send(self, request: ChatRequest) -> BlockingResponse:
        """Send `request` to the upstream, and return when the response's headers have arrived."""
        response = self._respond(attrs.evolve(request, is_resume=False))
        assert response
        return response

    def reconnect(self, request: ChatRequest) -> BlockingResponse | None:
        """Resume the chat's running stream. If there is none, return None: respond with 204."""
        return self._respond(attrs.evolve(request, is_resume=True))

    def close(self) -> None:
        """Wait for pending calls of `on_finish`. The process also does this before it exits."""
        _run(self._spare, self._relay.aclose)

    def __enter__(self) -> Self:
        _run(self._spare, self._relay.__aenter__)
        return self

    def __exit__(self, *exc_info: object) -> None:
        _run(self._spare, self._relay.__aexit__)

    def _respond(self, request: ChatRequest) -> BlockingResponse | None:
        reader, on_finish = _ReadingThread(self._spare), self._on_finish
        if on_finish and not inspect.iscoroutinefunction(on_finish):
            on_finish = partial(reader.call, on_finish)
        _used[self._relay] = self._spare, shared_loop()
        response = LoopCall(partial(self._relay.respond, request, on_finish)).run()
        if response is None:
            return None
        body = BlockingBody(response, reader)
        return BlockingResponse(response.status_code, response.headers, body)


_Host = tuple[CallerThreadExecutor, asyncio.AbstractEventLoop]
_used: weakref.WeakKeyDictionary[HostedRelay, _Host] = weakref.WeakKeyDictionary()


@atexit.register  # It is registered after the loop's handler, and so runs before it.
def _close_all() -> None:
    for relay, (spare, loop) in _used.copy().items():
        if is_shared(loop):
            try:
                _run(spare, relay.aclose)
            except Exception:
                log.exception("A relay failed to close at the exit")
