"""Routes that speak AI SDK 4's data stream, such as `toDataStreamResponse()`."""

from collections.abc import AsyncGenerator, AsyncIterable

from .._http.route import limits_of
from ..chat import ChatRequest
from ..protocol import ChatError
from ..protocol.internal import DONE, DataStreamTranslator
from .translating import TranslatingTransport


class DataStreamChatTransport(TranslatingTransport):
    """For a route of AI SDK 4. It translates requests to that format, and responses from it.

    Each item of a `2:` line is a transient data event named `item`. The reply's metadata has its
    `annotations` and `usage`. A resume is `GET {url}?chatId={chat id}`.

    Args:
        url: The route.
        options: As for `HttpChatTransport`.
    """

    _protocol = "v4"

    def _translate(self, body: AsyncIterable[bytes], request: ChatRequest) -> AsyncIterable[bytes]:
        return _events(body, request)


async def _events(body: AsyncIterable[bytes], request: ChatRequest) -> AsyncGenerator[bytes, None]:
    translator = DataStreamTranslator(
        () if request.is_resume else request.messages,
        limits_of(request),
        may_rename=not request.is_from_client,
    )
    cut: ChatError | None = None
    try:
        async for data in body:
            if events := translator.feed(data):
                yield events
            if translator.error:
                break
    except ChatError as error:
        cut = error
    if events := translator.close(is_cut=cut is not None):
        yield events
    if problem := cut or translator.error:
        raise problem
    if request.is_resume and not translator.line_count:
        yield DONE  # These routes answer with an empty body when no stream is running.
