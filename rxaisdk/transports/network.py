"""What the aiohttp transports have in common: the URL, the proxy, sessions and errors."""

import asyncio
import base64
import os
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

import aiohttp
from yarl import URL

from ..protocol import ChatConnectionError, ChatError, ChatProtocolError
from ..protocol.model.errors import UnreachableError
from ..protocol.model.text import excerpt
from ..protocol.wire.http_head import without_url_secrets

T = TypeVar("T")

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Endpoint:
    """A URL. Printed, it shows no credential."""

    def __init__(self, url: str, schemes: tuple[str, ...]) -> None:
        try:
            parsed = URL(str(url))
        except ValueError:
            parsed = URL()
        if parsed.scheme not in schemes or not parsed.host:
            starts = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"the URL must start with {starts}, followed by a host")
        self.url = parsed.with_user(None).with_fragment(None)
        self.headers: dict[str, str] = {}
        self.secrets = [parsed.password or parsed.user or "", *parsed.query.values()]
        self.secrets += [pair.partition("=")[2] for pair in parsed.raw_query_string.split("&")]
        if parsed.user or parsed.password:
            user_info = f"{parsed.user or ''}:{parsed.password or ''}".encode()
            self.headers["authorization"] = f"Basic {base64.b64encode(user_info).decode()}"

    def __str__(self) -> str:
        return str(self.url.with_query(None))

    def proxy(self) -> str | None:
        """The proxy that the environment names. aiohttp's `trust_env` would read netrc too."""
        proxies = urllib.request.getproxies_environment()
        proxy = proxies.get("https" if self.url.scheme in ("https", "wss") else "http")
        host = f"{self.url.host}:{self.url.port}"
        if not proxy or urllib.request.proxy_bypass_environment(host, proxies):  # type: ignore[attr-defined]
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def failure(self, error: Exception, idle_timeout: float | None) -> ChatError:
        """Our error for aiohttp's. Raise it outside the `except`: theirs holds the credentials."""
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return UnreachableError(f"connecting to {self} timed out (connect_timeout)")
        if isinstance(error, TimeoutError):
            return ChatConnectionError(
                f"timed out: {self} sent nothing for {idle_timeout} s (idle_timeout)"
            )
        if isinstance(error, (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError)):
            is_proxy = isinstance(
                error, (aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError)
            )
            through = " through the proxy" if is_proxy else ""
            return UnreachableError(f"cannot connect to {self}{through}: {_reason(error)}")
        if isinstance(error, aiohttp.InvalidURL):
            return UnreachableError(f"cannot connect to {self}: its URL or the proxy's is invalid")
        if isinstance(error, aiohttp.ClientResponseError):
            return ChatProtocolError(f"{self} sent no valid HTTP response: {_reason(error)}")
        return ChatConnectionError(f"the connection to {self} was lost: {_reason(error)}")


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):
        text = error.message
    elif isinstance(error, aiohttp.ClientConnectorCertificateError):
        text = str(error.certificate_error)
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        text = os.strerror(cause.errno or 0) if isinstance(cause, ConnectionError) else str(cause)
    elif isinstance(error, aiohttp.ServerDisconnectedError):
        text = "the server closed it"  # Its own text can quote response headers.
    elif isinstance(error, aiohttp.ClientPayloadError):
        text = "the body cannot be decoded" if "decode" in str(error) else "the body was cut short"
    else:
        text = str(error)
    return excerpt(without_url_secrets(text[:1000]), 120) or type(error).__name__


def new_session(**options: Any) -> aiohttp.ClientSession:
    # No pool limit: streams hold their connections for minutes. Idle ones are dropped before
    # Node and uvicorn drop them (5 s), since a POST on a dying connection cannot be repeated.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), **options
    )


class Shared(Generic[T]):
    """One resource for each event loop. It lives while it is in use, or while `keep()` is true."""

    def __init__(
        self, make: Callable[[], T], close: Callable[[T], Awaitable[None]], keep: Callable[[], bool]
    ) -> None:
        self._make, self._close, self._keep = make, close, keep
        self._resources: dict[asyncio.AbstractEventLoop, T] = {}
        self._users: dict[asyncio.AbstractEventLoop, int] = {}

    @asynccontextmanager
    async def use(self) -> AsyncIterator[T]:
        loop = asyncio.get_running_loop()
        if loop not in self._resources:
            self._resources[loop], self._users[loop] = self._make(), 0
        self._users[loop] += 1
        try:
            yield self._resources[loop]
        finally:
            self._users[loop] -= 1
            if not self._keep():
                await self.close_if_unused()

    async def close_if_unused(self) -> None:
        loop = asyncio.get_running_loop()
        if self._users.get(loop) == 0:
            del self._users[loop]
            await self._close(self._resources.pop(loop))
