"""The text of errors, with no credential in it and, where it matters, no address."""

import re

from ..._util.text import excerpt
from ..model.errors import ChatConnectionError, ChatError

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


def describe_failure(error: BaseException, source: str) -> str:
    """Say that `source`, which is not our code, has raised `error`."""
    detail = excerpt(without_url_secrets(str(error)[:2000]), 200)
    return f"{source} raised {type(error).__name__}{': ' if detail else ''}{detail}"


def as_chat_error(error: BaseException, source: str = "the transport") -> ChatError:
    """`error` if it is a `ChatError`, and otherwise one that it is the cause of."""
    if isinstance(error, ChatError):
        return error
    kind = ChatConnectionError if isinstance(error, (OSError, EOFError)) else ChatError
    wrapped = kind(describe_failure(error, source))
    wrapped.__cause__ = error
    return wrapped


def callback_error(error: BaseException, name: str) -> ChatError:
    """The error for a user's function. It is never a lost connection, which would be retried."""
    wrapped = ChatError(str(as_chat_error(error, name)))
    wrapped.__cause__ = error
    return wrapped
