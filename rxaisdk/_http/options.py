"""From a transport's options and a request to the headers and the body that are sent."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

from .._util.callbacks import maybe_await
from ..chat import ChatRequest
from ..chat.request import default_body, lowercase
from ..protocol import ChatError
from ..protocol.internal import EVENT_STREAM, PROTOCOL_HEADER, callback_error

T = TypeVar("T")

Resolvable: TypeAlias = T | Callable[[], T | Awaitable[T]]
HeaderSource = Resolvable[Mapping[str, str]] | None
BodySource = Resolvable[Mapping[str, Any]] | Callable[[ChatRequest], Any] | None

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


async def resolve(source: Any, name: str, *arguments: Any) -> Any:
    """`source`, or what it returns if it is a function, awaited if need be."""
    if source is None or type(source) is dict:
        return source
    try:
        return await maybe_await(source(*arguments) if callable(source) else source)
    except Exception as error:
        raise callback_error(error, f"the `{name}` function") from error


async def user_headers(source: HeaderSource, extra: Mapping[str, str]) -> dict[str, str]:
    headers = lowercase(await resolve(source, "headers") or {}) | lowercase(extra)
    for name, content in headers.items():
        # A bad name or value is never quoted, since a mistake can put a credential in either.
        if not _HEADER_NAME.fullmatch(name):
            raise ChatError("a header's name has a space, a colon or another illegal character")
        if not isinstance(content, str) or _NOT_IN_A_HEADER.search(content):
            raise ChatError(f"the header {name!r} must be a string with no line break in it")
    return headers


def with_defaults(
    headers: Mapping[str, str], request: ChatRequest, *, has_body: bool
) -> dict[str, str]:
    content_type = {"content-type": "application/json"} if has_body else {}
    if request.protocol != "ui":  # A strict server would answer 406, since it sends no SSE.
        return {"accept": "*/*", **content_type, **headers}
    return {"accept": EVENT_STREAM, PROTOCOL_HEADER: "v1", **content_type, **headers}


class RequestBody:
    """A transport's `body` option: fields to merge in, or a function that replaces the body."""

    def __init__(self, source: BodySource) -> None:
        if not (callable(source) or isinstance(source, Mapping | None)):
            raise TypeError(f"body must be a mapping or a function, not {type(source).__name__}")
        self._source = source
        self.is_replaced = callable(source) and _takes_an_argument(source)
        """Whether it is a function of the request."""

    async def build(self, request: ChatRequest, merge: Callable[..., Any] = default_body) -> Any:
        """What the function returns, or else `merge(request, the transport's fields)`."""
        if self.is_replaced:
            return await resolve(self._source, "body", request)
        return merge(request, as_fields(await resolve(self._source, "body") or {}))


def _takes_an_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # It is a built-in that shows no signature.
        pass
    return True


def as_fields(result: object) -> Mapping[str, Any]:
    if not isinstance(result, Mapping):
        raise ChatError(f"the `body` function must return a mapping, not {type(result).__name__}")
    return result


def resume_path(path: str, chat_id: str) -> str:
    """`{path}/{chat id}/stream`, percent-encoded."""
    if chat_id in ("", ".", ".."):  # No encoding keeps these from changing the path.
        raise ChatError(f"a chat with the id {chat_id!r} cannot be resumed by URL")
    return f"{path.rstrip('/')}/{quote(chat_id, safe='')}/stream"
