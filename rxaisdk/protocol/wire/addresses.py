"""An error's text for those who must not learn where the server is."""

import re

_REDIRECT = re.compile(r"(?<=redirect to )\S*[^\s.,:;)]|(?<=redirect to )\S")
_ADDRESS = re.compile(
    r"""
    \b[a-z][a-z0-9+.-]{0,15}://\S*[^\s.,:;)'"]  # A URL, less the punctuation that follows it.
    | \bhost[ ]\S+:\d+  # These two are how aiohttp and asyncio put it, in a user's own transport.
    | \('[0-9a-f.:]+',[ ]\d+[ ,\d]*\)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def without_address(text: str) -> str:
    """`text`, with each URL and each redirect's target put in words that name no host or path."""
    return _ADDRESS.sub("the server", _REDIRECT.sub("elsewhere", text))


def without_url_secrets(text: str) -> str:
    """`text`, with the user info, query and fragment cut from each URL in it."""
    text = re.sub(r"(?<=//)[^/?#\s]*@", "", text)
    return re.sub(r"(/[^\s?#'\"]*)[?#][^\s'\"]*", r"\1", text)
