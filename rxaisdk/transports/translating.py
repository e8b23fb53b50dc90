"""The base of the transports for routes that speak another protocol over HTTP."""

from abc import abstractmethod
from collections.abc import AsyncIterable
from typing import ClassVar, Literal, Unpack

import attrs

from .._http.route import is_plain_text
from ..chat import ChatRequest, ChatResponse, TransportWrapper
from ..chat.transport import CallNext
from ..protocol.internal import STREAM_HEADERS
from .http import HttpChatTransport, HttpOptions


class TranslatingTransport(TransportWrapper):
    """Asks for `_protocol`, and gives the chat each successful response as a UI message stream."""

    _protocol: ClassVar[Literal["text", "v4"]]

    def __init__(self, url: str, **options: Unpack[HttpOptions]) -> None:
        super().__init__(HttpChatTransport(url, **options))

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        response = await call_next(attrs.evolve(request, protocol=self._protocol))
        if response is None or not is_plain_text(response):
            return response
        body = self._translate(response.body, request)
        return ChatResponse(response.status_code, response.headers | STREAM_HEADERS, body)

    @abstractmethod
    def _translate(self, body: AsyncIterable[bytes], request: ChatRequest) -> AsyncIterable[bytes]:
        """The route's `body` as server-sent events."""
