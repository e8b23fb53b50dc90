"""The transport that writes a recording, and the one that replays it."""

import asyncio
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import AsyncExitStack
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

from ..chat import ChatRequest, ChatResponse, ChatTransport, TransportWrapper
from ..chat.request import RequestContext
from ..chat.response import ClosingBody
from ..chat.transport import CallNext, Interruption
from ..protocol import ChatError
from ..protocol.internal import STREAM_HEADERS
from .differences import differences
from .exchange import Exchange, kept_headers
from .formats import jsonl
from .ignoring import ignored_names
from .pacing import Schedule, check_speed
from .recording import Recording
from .writer import ExchangeLog, create

_DIFFERENCES_SHOWN = 5


class RecordingTransport(TransportWrapper):
    """Passes requests to `inner`, and writes them and their responses to `path` as they happen.

    It stores no URL, no request header and no `extra_body`, since any of them can contain a
    credential. If the file exists, it raises `FileExistsError`, unless `overwrite` is set.
    """

    def __init__(
        self, inner: ChatTransport, path: str | os.PathLike[str], *, overwrite: bool = False
    ) -> None:
        super().__init__(inner)
        self.path = Path(path).absolute()
        self._began: float | None = None
        self._exchanges = 0
        # A chat holds on to the context of its last request for as long as it may report on it.
        self._logs: WeakKeyDictionary[RequestContext, ExchangeLog] = WeakKeyDictionary()
        create(self.path, overwrite=overwrite)

    def on_interrupted(self, request: ChatRequest, interruption: Interruption) -> None:
        if request.context and (log := self._logs.get(request.context)):
            log.note(interruption)
        super().on_interrupted(request, interruption)

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        self._exchanges += 1
        self._began = self._began or time.monotonic()
        async with AsyncExitStack() as resources:
            log = ExchangeLog(self.path, self._exchanges, self._began)
            resources.callback(log.close)
            log.begin(request)
            if request.context:
                self._logs[request.context] = log
            try:
                response = await call_next(request)
            except Exception as error:
                log.fail(error)
                raise
            if response is None:
                log.write("response", status=204, headers={})
                log.end("closed")
                return None
            log.write(
                "response",
                status=response.status_code,
                headers=kept_headers(response.headers.items()),
            )
            body = ClosingBody(_logged(response, log), resources.pop_all())
        return ChatResponse(response.status_code, response.headers, body)


async def _logged(response: ChatResponse, log: ExchangeLog) -> AsyncGenerator[bytes, None]:
    try:
        async for data in response.body:
            log.write("data", **jsonl.data_fields(data))
            yield data
    except Exception as error:
        log.fail(error)
        raise
    log.end("closed")


class ReplayTransport(ChatTransport):
    """Returns the next response of `recording` for each request, without delay or at `speed`.

    Recorded cuts and HTTP errors happen again. `requests` lists the requests that it received.

    With `strict`, a request that differs from the recorded one in more than its ids fails with a
    `ChatError` that shows where. The chat then needs the same `operators` as the recorded one.
    Chats that were recorded in one file may be replayed in any order. `ignore` names what else may
    differ, as for `normalize`: keys, paths or types of part.
    """

    def __init__(
        self,
        recording: Recording | str | os.PathLike[str],
        *,
        speed: float | None = None,
        strict: bool = False,
        ignore: Iterable[str] = (),
    ) -> None:
        self._ignored = ignored_names(ignore)
        if self._ignored and not strict:
            raise ValueError("`ignore` needs strict=True, without which no request is compared")
        check_speed(speed)
        if not isinstance(recording, Recording):
            recording = Recording.load(recording)
        self.requests: list[ChatRequest] = []
        self._speed, self._strict = speed, strict
        # What is left of each recorded chat. Without `strict`, they all count as one.
        self._left: dict[str, deque[Exchange]] = {}
        self._recorded_id: dict[str, str] = {}
        for exchange in recording.exchanges:
            chat = _request_of(exchange).conversation_id if strict else ""
            self._left.setdefault(chat, deque()).append(exchange)

    async def send(self, request: ChatRequest) -> ChatResponse:
        self.requests.append(request)
        number, nearest = len(self.requests), None
        for chat in self._chats_for(request):
            exchange = next((each for each in self._left[chat] if not each.is_resume), None)
            if exchange is None:
                continue
            found = (
                differences(_request_of(exchange), request, self._ignored) if self._strict else ()
            )
            if not (lines := list(islice(found, _DIFFERENCES_SHOWN))):
                return self._respond(self._take(chat, exchange, request))
            nearest = nearest or "\n  ".join(lines)
        if nearest:
            raise ChatError(f"request {number} differs from the recorded one:\n  {nearest}")
        raise ChatError(f"the recording has no response for request {number}")

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        chat = self._recorded_id.get(request.conversation_id, next(iter(self._left), ""))
        if chat not in self._left or not self._left[chat][0].is_resume:
            return None
        exchange = self._take(chat, self._left[chat][0], request)
        return None if exchange.status_code == 204 else self._respond(exchange)

    def _chats_for(self, request: ChatRequest) -> Iterator[str]:
        """The recorded chats that may have the response, the likeliest first.

        That is the one that gave this chat's last response, or else the one with its id.
        """
        id = request.conversation_id
        if (last := self._recorded_id.get(id, id)) in self._left:
            yield last
        yield from (chat for chat in self._left if chat != last)

    def _take(self, chat: str, exchange: Exchange, request: ChatRequest) -> Exchange:
        self._recorded_id[request.conversation_id] = chat
        while self._left[chat].popleft() is not exchange:
            pass  # Skip the recorded resumes that this run did not need.
        if not self._left[chat]:
            del self._left[chat]
        return exchange

    def _respond(self, exchange: Exchange) -> ChatResponse:
        if exchange.status_code is None and not exchange.reads and (error := exchange.breakage()):
            raise error
        headers = STREAM_HEADERS if exchange.headers is None else exchange.headers
        return ChatResponse(exchange.status_code or 200, headers, self._body(exchange))

    async def _body(self, exchange: Exchange) -> AsyncGenerator[bytes, None]:
        schedule = Schedule(self._speed, exchange.time)
        for time_read, data in exchange.reads:
            await asyncio.sleep(schedule.seconds_until(time_read))
            yield data
        await asyncio.sleep(schedule.seconds_until(exchange.end_time))
        if error := exchange.breakage():
            raise error


def _request_of(exchange: Exchange) -> ChatRequest:
    if exchange.request is None or not (exchange.request.messages or exchange.is_resume):
        raise ValueError("strict=True needs a file with the requests in it: a recording or a HAR")
    return exchange.request
