"""A URL as it is sent, and the credentials that came with it."""

import base64
import os
import re
import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import quote, urlsplit

from yarl import URL

_LEGAL_IN_A_PATH = "%/:@!$&'()*+,;=[]|^"
_LEGAL_IN_A_QUERY = _LEGAL_IN_A_PATH + "?{}`\\"
# Servers print the unspecified addresses, 0.0.0.0 and ::, and those lead to this machine too.
_THIS_MACHINE = ("localhost", "127.0.0.0/8", "::1", "::ffff:127.0.0.0/104", "0.0.0.0", "::")


def as_given(url: str) -> URL:
    """`url` with its escapes untouched, for a signature covers them. Raises ValueError."""
    parts = urlsplit(url.strip())
    return URL.build(
        scheme=parts.scheme,
        authority=URL(f"//{parts.netloc}").raw_authority if parts.netloc else "",
        path=quote(parts.path, _LEGAL_IN_A_PATH),
        query_string=quote(parts.query, _LEGAL_IN_A_QUERY),
        encoded=True,
    )


class Endpoint:
    """A URL. Printed, it shows no credential."""

    def __init__(self, url: str, schemes: tuple[str, ...] = ("http", "https")) -> None:
        try:
            parsed = as_given(str(url))
        except ValueError:
            parsed = URL()
        if parsed.scheme not in schemes or not parsed.host:
            starts = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"the URL must start with {starts}, followed by a host")
        self.url = parsed.with_user(None)
        self.origin = (parsed.scheme, parsed.raw_host, parsed.port)
        self.headers: dict[str, str] = {}
        self.secrets = [parsed.password or parsed.user or "", *parsed.query.values()]
        self.secrets += [pair.partition("=")[2] for pair in parsed.raw_query_string.split("&")]
        if parsed.user or parsed.password:
            user_info = f"{parsed.user or ''}:{parsed.password or ''}".encode()
            self.headers["authorization"] = f"Basic {base64.b64encode(user_info).decode()}"

    def __str__(self) -> str:
        return str(self.url.with_query(None))

    def join(self, reference: str) -> "Endpoint":
        """Where a link from here leads. Raises ValueError."""
        return Endpoint(str(self.url.join(as_given(reference))))

    def proxy(self) -> str | None:
        """The proxy that the environment names. aiohttp's `trust_env` would read netrc too."""
        scheme = "https" if self.url.scheme in ("https", "wss") else "http"
        variable = f"{scheme}_proxy"
        if variable not in os.environ and variable.upper() not in os.environ:
            return None  # This spares each request two passes over the whole environment.
        proxies = urllib.request.getproxies_environment()
        proxy = proxies.get(scheme)
        if not proxy or _is_direct(self.url, proxies.get("no", "")):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _is_direct(url: URL, no_proxy: str) -> bool:
    """Whether `url` is on this machine, which a proxy cannot reach, or `no_proxy` lists it."""
    host = (url.raw_host or "").rstrip(".")
    entries = [*_THIS_MACHINE, *no_proxy.lower().replace(",", " ").split()]
    # An IPv6 address has a port only after brackets, or `::80` would be taken for one.
    with_port = re.compile(rf"(\[.*\]|[^:]*):{url.port}")
    names = (found[1] if (found := with_port.fullmatch(entry)) else entry for entry in entries)
    return any(_is_listed(host, name) for name in names)


def _is_listed(host: str, entry: str) -> bool:
    """An entry is `*`, a domain with its subdomains, an address, or a range of addresses."""
    try:
        address = ip_address(host)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.strip('*.')}")
    with suppress(ValueError):
        return address in ip_network(re.sub(r"[][]", "", entry), strict=False)
    return entry == "*"
