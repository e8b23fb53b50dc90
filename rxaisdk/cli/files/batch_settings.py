"""What decides a batch's replies, as a fingerprint that can be stored with them."""

import hashlib
import json
import re
from argparse import Namespace
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

# `max_tokens` and `modelKey` are settings, so a name must end in one of these.
_CREDENTIAL = re.compile(
    r"(auth|authorization|cookie|credentials?|jwt|password|secret|session(.?id)?|signature|token"
    r"|^(key|sig)|(api|access|auth|functions|private|secret|subscription).?key)$",
    re.IGNORECASE,
)
_LIKE_A_KEY = re.compile(r"[\w.+=-]{24,}")


class BatchSettings:
    """The URL, body fields, headers and options of a command line, with --curl's among them."""

    def __init__(self, arguments: Namespace, url: str, body: dict[str, Any]) -> None:
        self._arguments, self._url, self._body = arguments, url, body

    def fingerprint(self) -> dict[str, str]:
        """A hash of each setting. Credentials are left out, so a key can be renewed midway.

        The hashes are too short to give away a credential with an unusual name.
        """
        given, url = vars(self._arguments), urlsplit(self._url)
        query = sorted(
            pair for pair in parse_qsl(url.query, True) if not _CREDENTIAL.search(pair[0])
        )
        settings = {
            "URL": [url.scheme, url.netloc.rpartition("@")[2].lower(), url.path or "/", query],
            "--body": [_without_credentials(self._body), given["last_message"]],
            "--protocol": given["protocol"],
            "--header": _without_credentials(dict(given["header"])),
            "--approve or --tools": [given["approve"], given["tools"]],
        }
        return {
            name: hashlib.sha256(json.dumps(item, sort_keys=True).encode()).hexdigest()[:8]
            for name, item in settings.items()
        }

    def body_secrets(self) -> list[str]:
        """The values in the body that may be credentials, by their name or by their look."""
        return list(_secrets(self._body, is_secret=False))


def _without_credentials(item: Any) -> Any:
    if isinstance(item, dict):
        return {k: _without_credentials(v) for k, v in item.items() if not _CREDENTIAL.search(k)}
    return list(map(_without_credentials, item)) if isinstance(item, list) else item


def _secrets(item: Any, *, is_secret: bool) -> Iterator[str]:
    if isinstance(item, dict):
        for key, child in item.items():
            is_named = bool(_CREDENTIAL.search(key)) or key.lower().endswith("key")
            yield from _secrets(child, is_secret=is_secret or is_named)
    elif isinstance(item, list):
        for child in item:
            yield from _secrets(child, is_secret=is_secret)
    elif isinstance(item, str) and (is_secret or _LIKE_A_KEY.fullmatch(item)):
        yield item
