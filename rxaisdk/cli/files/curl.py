"""A request, from a browser's "Copy as cURL". The command is read, and never run."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

import attrs

from ..._util.text import excerpt
from .shell_words import split

_SHORT = {
    "-A": "--user-agent",
    "-b": "--cookie",
    "-d": "--data",
    "-e": "--referer",
    "-g": "--globoff",
    "-H": "--header",
    "-i": "--include",
    "-k": "--insecure",
    "-L": "--location",
    "-N": "--no-buffer",
    "-s": "--silent",
    "-S": "--show-error",
    "-u": "--user",
    "-v": "--verbose",
    "-X": "--request",
}
_BODIES = ("--data-raw", "--data", "--data-binary", "--data-ascii", "--json")
_HEADERS = ("--cookie", "--referer", "--user-agent")
_WITH_A_VALUE = {*_BODIES, *_HEADERS, "--header", "--request", "--url", "--user"}
# These shape what curl prints, or ask for what happens anyway.
_HARMLESS = {"--compressed", "--http1.1", "--include", "--location", "--no-buffer"}
_HARMLESS |= {"--show-error", "--silent", "--verbose"}
_FLAGS = {*_HARMLESS, "--globoff", "--insecure"}
# These headers describe the browser's connection and body. The transport sets its own.
_OF_THE_CONNECTION = {"accept-encoding", "connection", "content-length", "te", "transfer-encoding"}


@attrs.frozen(repr=False)
class CopiedRequest:
    url: str
    headers: dict[str, str]
    """The names are lowercase. The cookies are in `cookie`."""
    body: dict[str, Any]
    skips_verifying: bool = False
    """Whether it asks not to verify an https server's certificate."""


def parse_curl(command: str) -> CopiedRequest:
    """The request in `command`. A ValueError names what is wrong, but quotes no credential."""
    if not re.match(r"\s*curl\s(?!\s*(--url )?\^)", command):
        raise ValueError(
            'it is not a curl command for bash; use "Copy as cURL (bash)" or "(POSIX)"'
        )
    options = list(_options(split(command)[1:]))
    urls = [content for name, content in options if name == "--url"]
    if len(urls) != 1:
        raise ValueError(f"it must have one URL, and has {len(urls)}")
    # Without --globoff, curl reads brackets as patterns, so Chrome escapes them.
    is_glob = ("--globoff", "") not in options
    url = re.sub(r"\\([][{}])", r"\1", urls[0]) if is_glob else urls[0]
    if not re.match(r"[\w+.-]+://", url):  # Postman leaves the scheme out, and curl takes http.
        url = f"http://{url}"
    # Chrome adds --insecure for plain http too, where it means nothing.
    skips_verifying = ("--insecure", "") in options and url.lower().startswith("https:")
    return CopiedRequest(url, _headers(options), _body(options), skips_verifying)


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each option by its long name, with its value."""
    left = words[::-1]
    while left:
        word = left.pop()
        if not word.startswith("-"):
            yield "--url", word
            continue
        if word.startswith("--"):
            name, _, attached = word.partition("=")
        else:  # A short option is one letter, followed by its value or by more options.
            name, attached = _SHORT.get(word[:2], word[:2]), word[2:]
        if name in _FLAGS:
            left += [f"-{attached}"] * bool(attached)
            yield name, ""
        elif name not in _WITH_A_VALUE:
            raise ValueError(f"its option {excerpt(name, 40)} cannot be honoured")
        elif not (attached or left):
            raise ValueError(f"its option {name} has no value")
        else:
            content = attached or left.pop()
            names_a_file = "=" not in content if name == "--cookie" else content.startswith("@")
            if content and names_a_file and name != "--data-raw":
                raise ValueError(f"its option {name} names a file, which cannot be honoured")
            yield name, content


def _headers(options: list[tuple[str, str]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for option, content in options:
        if option == "--header":
            name, colon, content = content.partition(":")
            if colon and not content.strip():  # To curl, `Name:` is no header and `Name;` is empty.
                continue
            if not colon and not name.endswith(";"):
                raise ValueError("one of its headers is not written as 'Name: value'")
        elif option == "--user":
            name, content = "authorization", f"Basic {base64.b64encode(content.encode()).decode()}"
        elif option in _HEADERS:
            name = option[2:]
        else:
            continue
        name, content = name.strip("; ").lower(), content.strip()
        if name in headers:
            content = f"{headers[name]}{'; ' if name == 'cookie' else ', '}{content}"
        if name and name not in _OF_THE_CONNECTION:
            headers[name] = content
    return headers


def _body(options: list[tuple[str, str]]) -> dict[str, Any]:
    bodies = [content for name, content in options if name in _BODIES]
    method = dict(options).get("--request", "POST" if bodies else "GET")
    if method.upper() != "POST":
        raise ValueError(f"it is a {excerpt(method, 20)}; copy the POST that sends a message")
    try:
        body = json.loads("&".join(bodies))
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise ValueError("its body is not a JSON object; copy the POST that sends a message")
    return body
