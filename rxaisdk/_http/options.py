"""The HTTP form of a request, for transports over the network and in process alike."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

from ..chat import ChatRequest
from ..chat.transport import as_chat_error, lowercase
from ..protocol import ChatError
from ..protocol.internal import EVENT_STREAM, PROTOCOL_HEADER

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
        result = source(*arguments) if callable(source) else source
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        raise ChatError(str(as_chat_error(error, f"the `{name}` function"))) from error


async def user_headers(source: HeaderSource, extra: Mapping[str, str]) -> dict[str, str]:
    headers = lowercase(await resolve(source, "headers") or {}) | lowercase(extra)
    for name, content in headers.items():
        # Neither is quoted: a mistake can put a credential in either.
        if not _HEADER_NAME.fullmatch(name):
            raise ChatError("a header's name has a space, a colon or another illegal character")
        if not isinstance(content, str) or _NOT_IN_A_HEADER.search(content):
            raise ChatError(f"the header {name!r} must be a string with no line break in it")
    return headers


def with_defaults(headers: Mapping[str, str], *, has_body: bool) -> dict[str, str]:
    content_type = {"content-type": "application/json"} if has_body else {}
    return {"accept": EVENT_STREAM, PROTOCOL_HEADER: "v1", **content_type, **headers}


def replaces_body(body: BodySource, *, if_optional: bool) -> bool:
    """Whether `body` is a function of the request, and not the source of fields to merge in.

    `if_optional` is the answer for a function that can be called with or without the request.
    """
    if not callable(body):
        if body is not None and not isinstance(body, Mapping):
            raise TypeError(f"body must be a mapping or a function, not {type(body).__name__}")
        return False
    try:
        inspect.signature(body).bind(*[None] * if_optional)
    except TypeError:
        return not if_optional
    except ValueError:  # A built-in that shows no signature.
        pass
    return if_optional


async def merged_fields(body: BodySource) -> Mapping[str, Any]:
    return as_fields(await resolve(body, "body") or {})


def as_fields(result: object) -> Mapping[str, Any]:
    if not isinstance(result, Mapping):
        raise ChatError(f"the `body` function must return a mapping, not {type(result).__name__}")
    return result


def resume_path(path: str, chat_id: str) -> str:
    """`{path}/{chat id}/stream`, percent-encoded."""
    if chat_id in ("", ".", ".."):  # No encoding keeps these from changing the path.
        raise ChatError(f"a chat with the id {chat_id!r} cannot be resumed by URL")
    return f"{path.rstrip('/')}/{quote(chat_id, safe='')}/stream"
