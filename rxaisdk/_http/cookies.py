"""The cookies of one origin."""

import re
from collections.abc import Iterable, Mapping
from email.message import Message
from http.cookiejar import CookieJar
from io import BytesIO
from urllib.request import Request
from urllib.response import addinfourl

_NAME = re.compile(r"[^\x00-\x20\x7f;=]+")
_NOT_IN_A_VALUE = re.compile(r"[\x00-\x1f\x7f;]")
_DOMAIN = re.compile(r";\s*domain\s*=[^;]*", re.IGNORECASE)


class Cookies:
    """A jar that starts with `given`. The caller uses it for one origin only.

    It is the standard library's, which any thread can use and which sends a value back as it
    came, like a browser. aiohttp's puts quotes around base64.
    """

    def __init__(self, given: Mapping[str, str]) -> None:
        if not isinstance(given, Mapping):
            raise TypeError("cookies must be a mapping from names to values")
        for name, content in given.items():
            if not _NAME.fullmatch(name):
                raise ValueError("a cookie's name has a space, `=`, `;` or a control character")
            if not isinstance(content, str) or _NOT_IN_A_VALUE.search(content):
                raise ValueError(f"the cookie {name!r} must be a string with no `;` or line break")
        self._jar = CookieJar()
        self.keep("/", [f"{name}={content}; Path=/" for name, content in given.items()])

    def added_to(self, headers: dict[str, str], path: str) -> dict[str, str]:
        """`headers` with the cookies for `path`. Those of its own `cookie` header come first."""
        request = _request(path)
        self._jar.add_cookie_header(request)
        pairs: dict[str, str] = {}
        # Longer paths come first, so what the server set hides what was given under that name.
        for pair in f"{headers.get('cookie', '')};{request.get_header('Cookie', '')}".split(";"):
            if pair := pair.strip():
                pairs.setdefault(pair.partition("=")[0], pair)
        return headers | {"cookie": "; ".join(pairs.values())} if pairs else headers

    def keep(self, path: str, set_cookies: Iterable[str]) -> None:
        """Store the `Set-Cookie` headers of the response for `path`."""
        head = Message()
        for line in set_cookies:
            head["set-cookie"] = _DOMAIN.sub("", line)
        if head:
            with addinfourl(BytesIO(), head, "") as response:
                self._jar.extract_cookies(response, _request(path))  # type: ignore[arg-type]


def _request(path: str) -> Request:
    # The jar serves one origin, so the real host is not needed. A made-up one avoids the jar's
    # rules for `localhost` and for `Secure` on loopback, which differ from a browser's.
    return Request(f"https://origin.invalid{path}")
