"""The frames of one response on a WebSocket."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Self

from ..._http.masking import Secrets
from ..._util.inbox import Inbox
from ..._util.text import excerpt
from ...protocol import AiStreamError, ChatError, ChatLimitError, ChatProtocolError, DoneEvent
from ...protocol.internal import dumps, encode_event, frame, loads
from ..idle import IdleTimer

_MAX_DEPTH = 500  # Only to protect the parser: each chat applies its own limit to its chunks.
_READ_BYTES = 64 * 1024
_MAX_UNREAD = 128 * 2**20  # A shared socket cannot pause for one slow reader.


def parse_frame(data: str | bytes, mask: Callable[[str], str]) -> dict[str, Any]:
    text = data if isinstance(data, str) else data.decode(errors="replace")
    with suppress(ValueError):
        parsed = loads(text, _MAX_DEPTH)
        if isinstance(parsed, dict) and isinstance(parsed.get("requestId"), str):
            return parsed
    raise ChatProtocolError(
        f"a frame is not a JSON object with a `requestId`: {excerpt(mask(text))}"
    )


class FrameStream:
    """The frames of one request as SSE bytes, which then take the same pipeline as any response."""

    def __init__(
        self, secrets: Secrets, idle: IdleTimer, on_close: Callable[[], Awaitable[None]]
    ) -> None:
        self.secrets = secrets
        self.is_over = False
        """The server has ended it, so it needs no abort."""
        self._idle = idle
        self._on_close: Callable[[], Awaitable[None]] | None = on_close
        self._inbox: Inbox[bytearray] = Inbox()
        self._unread = 0
        self._sequence = -1

    def on_frame(self, message: dict[str, Any]) -> None:
        if self._inbox.has_ended:
            return
        match message.get("type"):
            case "chunk":
                self._on_chunk(message)
            case "start":
                self._add(b"")
            case "end":
                self._add(encode_event(DoneEvent()))
                self.is_over = True
            case "no-active":
                self.is_over = True
            case "error":
                self.is_over = True
                text = str(message.get("errorText") or "the server failed")
                self.fail(AiStreamError(self.secrets.mask_text(text)))
        if self.is_over:
            self._inbox.end()

    def _on_chunk(self, message: dict[str, Any]) -> None:
        sequence, expected = message.get("sequence"), self._sequence + 1
        if not isinstance(sequence, int) or "chunk" not in message:
            self.fail(ChatProtocolError("a chunk frame needs a `chunk` and an integer `sequence`"))
        elif sequence > expected:
            self.fail(ChatProtocolError(f"the chunk with sequence {expected} is missing"))
        elif self._unread > _MAX_UNREAD:
            self.fail(ChatLimitError(f"over {_MAX_UNREAD:,} bytes of a response are still unread"))
        elif sequence == expected:
            chunk = message["chunk"]
            data = frame(dumps(chunk))
            if not isinstance(chunk, dict) or chunk.get("type", "error") == "error":
                data = self.secrets.mask_strings(data)
            self._add(data)
            self._sequence = sequence

    def _add(self, data: bytes) -> None:
        pending = self._inbox.values
        if pending and len(pending[-1]) < _READ_BYTES:
            pending[-1] += data
        else:
            self._inbox.put(bytearray(data))
        self._unread += len(data)

    def fail(self, error: ChatError) -> None:
        self._inbox.end(error)

    async def is_active(self) -> bool:
        """For a resume: whether the server has a stream for it."""
        await self._wait()
        if self._inbox.error and not self._inbox.values:
            raise self._inbox.error
        return bool(self._inbox.values)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        await self._wait()
        if not self._inbox.values:
            await self.aclose()
            raise self._inbox.error or StopAsyncIteration
        data = bytes(self._inbox.values.popleft())
        self._unread -= len(data)
        return data

    async def aclose(self) -> None:
        self._idle.cancel()
        on_close, self._on_close = self._on_close, None
        if on_close:
            await on_close()

    async def _wait(self) -> None:
        self._idle.waiting_since = monotonic()
        try:
            await self._inbox.ready()
        finally:
            self._idle.waiting_since = None
