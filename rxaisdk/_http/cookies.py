"""The cookies of one origin."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from email.message import Message
from http.cookiejar import CookieJar, http2time  # type: ignore[attr-defined]
from io import BytesIO
from typing import TypeAlias
from urllib.request import Request
from urllib.response import addinfourl

CookieSource: TypeAlias = Mapping[str, str] | Sequence[tuple[str, str]] | None

_NAME = re.compile(r"[^\x00-\x20\x7f;=]+")
_NOT_IN_A_VALUE = re.compile(r"[\x00-\x1f\x7f;]")


class Cookies:
    """A jar that starts with `given`. The caller uses it for one origin only.

    It is the standard library's, which any thread can use and which sends a value back as it
    came, like a browser. aiohttp's puts quotes around base64.
    """

    def __init__(self, given: Mapping[str, str] | Sequence[tuple[str, str]]) -> None:
        pairs = list(given.items()) if isinstance(given, Mapping) else given
        if not isinstance(pairs, list | tuple) or not all(type(each) is tuple for each in pairs):
            raise TypeError("cookies must be a mapping from names to values, or a list of pairs")
        for name, content in pairs:
            if not _NAME.fullmatch(name):
                raise ValueError("a cookie's name has a space, `=`, `;` or a control character")
            if not isinstance(content, str) or _NOT_IN_A_VALUE.search(content):
                raise ValueError(f"the cookie {name!r} must be a string with no `;` or line break")
        # These stay out of the jar, since their paths are not known and a name may come twice.
        self._given = [f"{name}={content}" for name, content in pairs]
        self._jar = CookieJar()

    def added_to(self, headers: dict[str, str], path: str) -> dict[str, str]:
        """`headers` with the cookies for `path`.

        A name in its own `cookie` header hides one that the server set, which hides a given one.
        """
        request = _request(path)
        self._jar.add_cookie_header(request)
        own, stored = _pairs(headers.get("cookie", "")), _pairs(request.get_header("Cookie", ""))
        pairs = own + _without(_without(self._given, stored) + stored, own)
        return headers | {"cookie": "; ".join(pairs)} if pairs else headers

    def keep(self, path: str, set_cookies: Iterable[str]) -> None:
        """Store the `Set-Cookie` headers of the response for `path`."""
        for line in set_cookies:
            pair, *rest = line.split(";")
            attributes = _valid_attributes(rest)
            if f"{path}/".startswith(attributes.get("path", "").rstrip("/") + "/"):
                self._given = _without(self._given, [pair])
            head = Message()
            head["set-cookie"] = "; ".join([pair, *map("=".join, attributes.items())])
            with addinfourl(BytesIO(), head, "") as response:
                self._jar.extract_cookies(response, _request(path))  # type: ignore[arg-type]


def _valid_attributes(attributes: Iterable[str]) -> dict[str, str]:
    """Those that say where and how long a cookie holds, by RFC 6265. The last of a name counts.

    A browser ignores an attribute that it cannot read. The jar would drop the whole cookie.
    """
    valid: dict[str, str] = {}
    for attribute in attributes:
        name, _, content = map(str.strip, attribute.partition("="))
        name = name.lower()
        if name in _IS_VALID and _IS_VALID[name](content):
            valid[name] = content
        elif name == "path":  # This stands for the default path, even after a valid one.
            valid.pop(name, None)
    return valid


def _is_date(text: str) -> bool:
    with suppress(ValueError, OverflowError):
        return http2time(text.strip('"')) is not None
    return False


_IS_VALID: dict[str, Callable[[str], object]] = {
    "path": re.compile("/").match,
    "max-age": re.compile(r"-?[0-9]{1,100}").fullmatch,
    "expires": _is_date,
}


def _pairs(header: str) -> list[str]:
    return [pair for pair in map(str.strip, header.split(";")) if pair]


def _without(pairs: list[str], others: list[str]) -> list[str]:
    """The `name=value` pairs whose names are not among those of `others`."""
    names = {pair.partition("=")[0].strip() for pair in others}
    return [pair for pair in pairs if pair.partition("=")[0] not in names]


def _request(path: str) -> Request:
    # The jar serves one origin, so the real host is not needed. A made-up one avoids the jar's
    # rules for `localhost` and for `Secure` on loopback, which differ from a browser's.
    return Request(f"https://origin.invalid{path}")
