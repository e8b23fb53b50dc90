"""The rules for talking to a route, over the network and in process alike."""

import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias
from urllib.parse import urlencode

from .._util.text import excerpt
from ..chat import ChatRequest, ChatResponse
from ..chat.body import read_http_error
from ..chat.response import close_body, with_body
from ..protocol import ChatError, ChatProtocolError, Limits
from ..protocol.internal import DEFAULT_LIMITS, EVENT_STREAM, dumps, is_success, media_type
from .cookies import Cookies, CookieSource
from .endpoint import Endpoint
from .masking import MaskedBody, MaskedLines, MaskedStream, Secrets
from .options import (
    BodySource,
    HeaderSource,
    RequestBody,
    resolve,
    resume_path,
    user_headers,
    with_defaults,
)
from .per_loop import PerLoopTransport, Resource
from .v4_body import v4_body, with_v4_messages

ResumeTarget: TypeAlias = str | tuple[str, Mapping[str, str]] | None
ResumeUrl = Callable[[ChatRequest], ResumeTarget | Awaitable[ResumeTarget]]

_MAX_REDIRECTS = 10
_SET_BY_THE_CHAT = ("id", "messages", "trigger")
_PAGE_OR_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[<{]")


class RawResponse(NamedTuple):
    """One response, as it came."""

    response: ChatResponse
    set_cookies: Sequence[str]
    added_headers: Mapping[str, str]
    """What was sent in addition to the given headers, and may be secret too."""


class RouteTransport(PerLoopTransport[Resource]):
    """Makes the body, the headers and the URLs, follows redirects, and masks credentials."""

    def __init__(
        self,
        url: str,
        headers: HeaderSource,
        body: BodySource,
        cookies: CookieSource,
        resume_url: ResumeUrl | None,
    ) -> None:
        super().__init__()
        if resume_url is not None and not callable(resume_url):
            raise TypeError("resume_url must be a function from the ChatRequest to a URL")
        if isinstance(body, Mapping) and (taken := body.keys() & _SET_BY_THE_CHAT):
            raise ValueError(
                f"the chat sets {min(taken)!r} in the body. To change it, pass as `body` a function"
                " that takes the request and returns the entire body"
            )
        self._endpoint = Endpoint(url)
        self._headers = headers
        self._body = RequestBody(body)
        self._cookies = None if cookies is None else Cookies(cookies)
        self._resume_url = resume_url

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._endpoint}>"

    @property
    def server_name(self) -> str | None:
        return self._endpoint.url.raw_host

    @abstractmethod
    async def _request(
        self, target: Endpoint, headers: dict[str, str], body: bytes | None
    ) -> RawResponse:
        """POST `body`, or GET if it is None, and follow no redirect."""

    async def send(self, request: ChatRequest) -> ChatResponse:
        if request.protocol == "v4":
            body = with_v4_messages(await self._body.build(request, v4_body))
        else:
            body = await self._body.build(request)
        headers = await self._own_headers(request)
        return await self._exchange(request, self._endpoint, headers, dumps(body).encode())

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        found = await resolve(
            self._resume_url or self._default_resume_url(request), "resume_url", request
        )
        if found is None:
            return None
        link, asked = found if isinstance(found, tuple) else (found, {})
        try:
            target = self._endpoint.join(str(link))
        except ValueError:
            raise ChatError("the `resume_url` function returned no http or https URL") from None
        headers = await self._own_headers(request) if self._is_own_origin(target) else {}
        headers |= target.headers | await user_headers(None, asked)
        response = await self._exchange(request, target, headers, None)
        if response.status_code != 204:
            return response
        await close_body(response.body)
        return None

    def _default_resume_url(self, request: ChatRequest) -> str:
        url = self._endpoint.url
        if request.protocol == "v4":
            query = urlencode({"chatId": request.conversation_id})
            return f"{url}{'&' if url.raw_query_string else '?'}{query}"
        path = resume_path(url.raw_path, request.conversation_id)
        target = str(url.with_path(path, encoded=True, keep_query=True))
        # A relay's client must not replace a parameter of the transport's own URL.
        added = urlencode(
            {key: item for key, item in request.query.items() if key not in url.query}
        )
        return f"{target}{'&' if url.raw_query_string else '?'}{added}" if added else target

    def _is_own_origin(self, target: Endpoint) -> bool:
        """Whether `target` may see the transport's credentials."""
        return target.origin == self._endpoint.origin

    async def _own_headers(self, request: ChatRequest) -> dict[str, str]:
        return self._endpoint.headers | await user_headers(self._headers, request.extra_headers)

    async def _exchange(
        self, request: ChatRequest, target: Endpoint, headers: dict[str, str], body: bytes | None
    ) -> ChatResponse:
        """Follow only the redirects that keep the method and the origin.

        The others would turn a POST into a GET, or carry credentials to another site.
        """
        cookies = self._cookies if self._is_own_origin(target) else None
        hidden, redirects, redirect = [*self._endpoint.secrets], 0, ""
        while True:
            path = target.url.raw_path
            given = cookies.added_to(headers, path) if cookies else headers
            sent = with_defaults(given, request, has_body=body is not None)
            response, set_cookies, added = await self._request(target, sent, body)
            if cookies:
                cookies.keep(path, set_cookies)
            hidden += target.secrets
            further = _redirect_target(target, response)
            if further is None or redirects == _MAX_REDIRECTS:
                break
            await close_body(response.body)
            target, redirects = further, redirects + 1
            redirect = f"after a {response.status_code} redirect to {target}"
        if request.protocol == "text" and is_plain_text(response):
            return response  # The model's text is never changed.
        secrets = Secrets({**given, **added}, hidden)
        if secrets.texts:
            response = _masked(response, secrets, request)
        return await _unless_refused(response, redirect) if redirect else response


def limits_of(request: ChatRequest) -> Limits:
    """The limits of the chat that made `request`, or the defaults if no chat did."""
    return request.context.read_options.limits if request.context else DEFAULT_LIMITS


def is_plain_text(response: ChatResponse) -> bool:
    """Whether the body can be the model's text. HTML is a login page, which the chat refuses."""
    return is_success(response.status_code) and media_type(response.headers) != "text/html"


def masked_body(response: ChatResponse, secrets: Secrets, request: ChatRequest) -> MaskedBody:
    """The body of `response`, with `secrets` masked wherever it reports an error."""
    if not is_success(response.status_code):
        return MaskedBody(response.body, secrets)
    masker = MaskedLines if request.protocol == "v4" else MaskedStream
    return masker(response.body, secrets, limits_of(request))


def _masked(response: ChatResponse, secrets: Secrets, request: ChatRequest) -> ChatResponse:
    status, headers = response.status_code, response.headers
    if not is_success(status):
        headers = {name: secrets.mask_text(content) for name, content in headers.items()}
    return ChatResponse(status, headers, masked_body(response, secrets, request))


def _redirect_target(source: Endpoint, response: ChatResponse) -> Endpoint | None:
    if response.status_code not in (307, 308) or "location" not in response.headers:
        return None
    try:
        target = source.join(response.headers["location"])
    except ValueError:
        return None
    return target if target.origin == source.origin else None


async def _unless_refused(response: ChatResponse, redirect: str) -> ChatResponse:
    """Raise the response's error here, since only here can it name the redirect that led to it."""
    if not is_success(response.status_code):
        error = await read_http_error(response)
        error.args = (f"{error} ({redirect})",)
        raise error
    if media_type(response.headers) == EVENT_STREAM:
        return response
    return with_body(response, _unless_a_page(response.body, redirect))


async def _unless_a_page(body: AsyncIterable[bytes], redirect: str) -> AsyncGenerator[bytes, None]:
    is_first = True
    async for data in body:
        if is_first and _PAGE_OR_JSON.match(data):
            kind = "HTML" if data.lstrip().startswith(b"<") else "JSON"
            opening = excerpt(data[:1024].decode(errors="replace"))
            raise ChatProtocolError(
                f"the response is {kind}, not a UI message stream: {opening} ({redirect})",
                fix="Send the cookie or the header that the route needs for its login.",
            )
        is_first = is_first and not data.strip()
        yield data
