"""What the aiohttp transports have in common: sessions and errors."""

import asyncio
import os
import re
import socket
import ssl
from contextlib import suppress
from typing import Any

import aiohttp

from .._http.endpoint import Endpoint
from .._util.text import excerpt
from ..protocol import ChatConnectionError, ChatError, ChatProtocolError
from ..protocol.internal import UnreachableError

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
MAX_HEADER_BYTES = 64 * 1024

# A POST that crosses the server's close of an idle connection fails, and cannot be repeated: that
# looks the same as a crash after the server has acted. So a connection is reused only for a time
# well below any server's limit. gunicorn's is 2 s by default, and 1 s at the least.
_REUSE_SECONDS = 0.5

# `os.strerror` calls each of these "Unknown error". Most have two codes: that of Winsock, and that
# of the overlapped IO which asyncio uses by default.
_FIRST_WINSOCK_CODE = 10000
_WINDOWS_REASONS = {
    code: text
    for text, codes in [
        ("Connection refused", [10061, 1225]),
        ("Connection reset by peer", [10054, 64]),
        ("Connection aborted", [10053, 1236]),
        ("Connection timed out", [10060, 121]),
        ("Network is unreachable", [10051, 1231]),
        ("No route to host", [10065, 1232]),
        ("Address already in use", [10048]),
        ("Permission denied", [10013]),
    ]
    for code in codes
}


def new_session(**options: Any) -> aiohttp.ClientSession:
    # There is no limit on the pool, since streams hold their connections for minutes.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_REUSE_SECONDS)
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), **options
    )


def tls_option(context: ssl.SSLContext | None) -> ssl.SSLContext | bool:
    """The `ssl` option as aiohttp takes it."""
    if context is not None and not isinstance(context, ssl.SSLContext):
        raise TypeError("ssl must be an ssl.SSLContext, such as ssl.create_default_context(...)")
    return context or True


def abort(transport: asyncio.Transport | None) -> None:
    """Close at once. A plain close would wait for the server to read what is still unsent."""
    if transport:
        with suppress(AttributeError):  # A TLS transport raises this once it is fully closed.
            transport.abort()


def silence(endpoint: Endpoint, seconds: float | None) -> ChatError:
    return ChatConnectionError(f"timed out: {endpoint} sent nothing for {seconds} s (idle_timeout)")


def connect_timed_out(endpoint: Endpoint) -> ChatError:
    return UnreachableError(f"connecting to {endpoint} timed out (connect_timeout)")


def failure(endpoint: Endpoint, error: BaseException) -> ChatError:
    """Our error for aiohttp's. Raise it outside the `except`, since theirs has credentials."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return connect_timed_out(endpoint)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return UnreachableError(
            f"cannot connect to {endpoint} through the proxy: it answered HTTP {error.status}"
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        is_proxy = isinstance(error, aiohttp.ClientProxyConnectionError)
        through = " through the proxy" if is_proxy else ""
        return UnreachableError(f"cannot connect to {endpoint}{through}: {reason(error)}")
    if isinstance(error, aiohttp.InvalidURL):
        return UnreachableError(f"cannot connect to {endpoint}: its URL or the proxy's is invalid")
    if isinstance(error, aiohttp.ClientResponseError):
        return ChatProtocolError(f"{endpoint} sent no valid HTTP response: {reason(error)}")
    return ChatConnectionError(f"the connection to {endpoint} was lost: {reason(error)}")


def reason(error: BaseException) -> str:
    """Why it failed. The libraries' own texts will not do: they quote hosts and headers."""
    match error:
        case aiohttp.ClientResponseError(message=text) if "Got more than" in text:
            return f"a header is over {MAX_HEADER_BYTES // 1024} KiB"
        case aiohttp.ClientResponseError(message=text):
            return excerpt(re.split("[:'\"\n]", text.strip())[0]) or "it cannot be parsed"
        case aiohttp.ClientConnectorCertificateError():
            return reason(error.certificate_error)
        case aiohttp.ClientConnectorError(os_error=ConnectionResetError(errno=None)):
            return "the server closed the connection during the TLS handshake"
        case aiohttp.ClientConnectorError():
            return reason(error.os_error)
        case aiohttp.ServerDisconnectedError():
            return "the server closed it"
        case aiohttp.ClientPayloadError():
            return "the body " + (
                "cannot be decoded" if "decode" in str(error) else "was cut short"
            )
        case ssl.SSLCertVerificationError():
            return f"certificate verify failed: {error.verify_message.partition(',')[0]}"
        case OSError() if found := re.search(r"\[SSL: (\w+)\]", str(error)):
            return f"TLS failed: {found[1].replace('_', ' ').lower()}"
        case ssl.SSLError():
            return "TLS failed"
        case socket.gaierror():
            return f"its name cannot be resolved ({error.strerror})"
        case OSError() if found := re.search(r"\[(Errno|WinError) (\d+)\]", str(error)):
            code = int(found[2])  # The first, if several addresses were tried.
            if found[1] == "WinError" or code >= _FIRST_WINSOCK_CODE:
                return _WINDOWS_REASONS.get(code, f"Windows error {code}")
            return os.strerror(code)
    return type(error).__name__
