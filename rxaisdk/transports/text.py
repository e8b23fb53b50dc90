"""Routes that stream plain text, such as `toTextStreamResponse()`."""

import codecs
from collections.abc import AsyncGenerator, AsyncIterable

from ..chat import ChatRequest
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
from ..protocol.internal import encode_event
from .translating import TranslatingTransport

_ID = "text-1"


class TextStreamChatTransport(TranslatingTransport):
    """For a route whose response is UTF-8 text, which becomes one text part.

    Args:
        url: The route.
        options: As for `HttpChatTransport`.
    """

    _protocol = "text"

    def _translate(self, body: AsyncIterable[bytes], request: ChatRequest) -> AsyncIterable[bytes]:
        return _events(body)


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
