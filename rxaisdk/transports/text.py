"""Routes that stream plain text, such as `toTextStreamResponse()`."""

import codecs
from collections.abc import AsyncGenerator, AsyncIterable

from ..chat import ChatRequest, ChatResponse
from ..chat.transport import with_body
from ..protocol import (
    FinishEvent,
    FinishStepEvent,
    StartEvent,
    StartStepEvent,
    TextDeltaEvent,
    TextEndEvent,
    TextStartEvent,
    UIStreamEvent,
)
from ..protocol.internal import STREAM_HEADERS, encode_event, is_success, media_type
from .http import HttpChatTransport

_ID = "text-1"


class TextStreamChatTransport(HttpChatTransport):
    """As `HttpChatTransport`, but the response is UTF-8 text, which becomes one text part."""

    async def send(self, request: ChatRequest) -> ChatResponse:
        return self._as_events(await super().send(request))

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        response = await super().reconnect(request)
        return response and self._as_events(response)

    def _is_plain_reply(self, response: ChatResponse) -> bool:
        # HTML is a login page. Left as it is, the chat refuses it.
        return is_success(response.status_code) and media_type(response.headers) != "text/html"

    def _as_events(self, response: ChatResponse) -> ChatResponse:
        if self._is_plain_reply(response):
            return with_body(response, _events(response.body), response.headers | STREAM_HEADERS)
        return response


async def _events(body: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    yield encode_event(StartEvent()) + encode_event(StartStepEvent())
    opening = encode_event(TextStartEvent(_ID))  # Held back: it would count as first content.
    async for data in body:
        if text := decoder.decode(data):
            yield opening + encode_event(TextDeltaEvent(_ID, text))
            opening = b""
    if text := decoder.decode(b"", final=True):
        opening += encode_event(TextDeltaEvent(_ID, text))
    ending: list[UIStreamEvent] = [TextEndEvent(_ID), FinishStepEvent(), FinishEvent()]
    yield opening + b"".join(map(encode_event, ending))
