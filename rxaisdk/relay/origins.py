"""Who may use a route on loopback. Any page that the user has open can send it requests."""

import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
Origin = tuple[str, str, int | None]


class OriginPolicy:
    """Lets in loopback hosts and origins, and `origins` with their hosts."""

    def __init__(self, origins: Iterable[str]) -> None:
        if isinstance(origins, str):
            raise TypeError("origins must be a list")
        self._origins: set[Origin] = set()
        for text in origins:
            if (origin := _parse(text.removesuffix("/"))) is None:
                raise ValueError(f"{text!r} is not an origin such as https://app.example.com")
            self._origins.add(origin)
        self._hosts = {host for _, host, _ in self._origins}

    def rejection(self, headers: Mapping[str, str]) -> str | None:
        """Why a request with these headers is refused, or None."""
        # A page can point its own name at 127.0.0.1, and is then of the same origin as the route.
        host = _parse(f"http://{headers.get('host', '')}")
        if not (host and (_is_loopback(host[1]) or host[1] in self._hosts)):
            return "its Host is neither loopback nor that of an allowed origin"
        # A form, or a POST of text/plain, comes with no preflight. CORS would only hide the answer.
        if "origin" in headers:
            origin = _parse(headers["origin"])
            if not (origin and (_is_loopback(origin[1]) or origin in self._origins)):
                return "its Origin is neither loopback nor allowed"
        elif headers.get("sec-fetch-site") == "cross-site":  # An image or a link has no Origin.
            return "it comes from another site"
        return None


def _parse(text: str) -> Origin | None:
    try:
        url = urlsplit(text)
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
    except ValueError:
        return None
    is_bare = not (url.path or url.query or url.fragment or {"@", "*"} & set(url.netloc))
    return (url.scheme, url.hostname, port) if url.scheme and url.hostname and is_bare else None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
