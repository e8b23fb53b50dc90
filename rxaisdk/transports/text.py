"""Routes that stream plain text, such as `toTextStreamResponse()`."""

import codecs
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Unpack

import attrs

from .._http.route import is_plain_text
from ..chat import ChatRequest, ChatResponse, TransportWrapper
from ..chat.transport import CallNext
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
from ..protocol.internal import STREAM_HEADERS, encode_event
from .http import HttpChatTransport, HttpOptions

_ID = "text-1"


class TextStreamChatTransport(TransportWrapper):
    """For a route whose response is UTF-8 text, which becomes one text part.

    Args:
        url: The route.
        options: As for `HttpChatTransport`.
    """

    def __init__(self, url: str, **options: Unpack[HttpOptions]) -> None:
        super().__init__(HttpChatTransport(url, **options))

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        response = await call_next(attrs.evolve(request, protocol="text"))
        if response is None or not is_plain_text(response):
            return response
        return ChatResponse(
            response.status_code, response.headers | STREAM_HEADERS, _events(response.body)
        )


async def _events(body: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    yield encode_event(StartEvent()) + encode_event(StartStepEvent())
    # This is sent with the first text, or the status would be `streaming` too soon.
    opening = encode_event(TextStartEvent(_ID))
    async for data in body:
        if text := decoder.decode(data):
            yield opening + encode_event(TextDeltaEvent(_ID, text))
            opening = b""
    if text := decoder.decode(b"", final=True):
        opening += encode_event(TextDeltaEvent(_ID, text))
    ending: list[UIStreamEvent] = [TextEndEvent(_ID), FinishStepEvent(), FinishEvent()]
    yield opening + b"".join(map(encode_event, ending))
