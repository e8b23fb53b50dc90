"""The options that say how to reach a route, for each command that talks to one."""

import re
import uuid
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import attrs

from ..chat import ChatRequest, ChatTransport
from ..chat.request import default_body
from .files.curl import CopiedRequest, parse_curl
from .inputs import UsageError, header, json_object, name_of, read_text, reading
from .outputs import note

if TYPE_CHECKING:
    from ssl import SSLContext

_SET_BY_THE_CHAT = ("id", "messages", "trigger", "messageId")
# Only an id that looks generated is replaced in a URL. One that the app chose, such as "chat",
# could match a part of the URL by chance.
_GENERATED_ID = re.compile(r"[\w-]{12,}")


def add_route_arguments(
    parser: ArgumentParser,
    *,
    metavar: str = "URL",
    help: str = "http(s), or ws(s) for a WebSocket route",
    header_check: bool = True,
) -> None:
    """Add the positional `url`, which --curl replaces, and the options that `open_route` reads."""
    parser.add_argument("url", metavar=metavar, nargs="?", help=help)
    add = parser.add_argument_group("the route").add_argument
    add("--curl", metavar="FILE", help='in place of URL: a browser\'s "Copy as cURL"; - is stdin')
    add(
        "-H",
        "--header",
        type=header,
        action="append",
        default=[],
        metavar="'Name: value'",
        help="add a request header; can be repeated",
    )
    add("--body", type=json_object, default={}, metavar="JSON", help="add body fields; or @FILE")
    add(
        "--protocol",
        choices=("ui", "text", "v4"),
        default="ui",
        help="what the route streams: UI messages (the default), plain text or AI SDK 4's data",
    )
    add("--last-message", action="store_true", help="post {id, message}, not the whole transcript")
    add("--cacert", metavar="FILE", help="trust the certificate authorities in this PEM file")
    parser.set_defaults(header_check=False)
    if header_check:
        add(
            "--header-check",
            action=BooleanOptionalAction,
            help="refuse a stream without the protocol's headers (off by default)",
        )


def add_id_argument(parser: ArgumentParser) -> None:
    """Add --id, for a command that runs a single chat."""
    parser.add_argument("--id", help="the chat's id (default: a new UUID)")


def given_id(arguments: Namespace) -> str | None:
    """The chat id in --id or in --body, if there is one."""
    named = [it for it in (vars(arguments).get("id"), arguments.body.get("id")) if it is not None]
    if not all(isinstance(id, str) and id for id in named):
        raise UsageError("the chat's id must be a string that is not empty")
    if len(set(named)) > 1:
        raise UsageError("--id and the `id` in --body differ")
    return named[0] if named else None


def after_url(arguments: Namespace, word: str | None) -> str | None:
    """The positional that follows URL. With --curl there is no URL, so it has landed in `url`."""
    if arguments.curl is None:
        return word
    if word is not None or is_url(arguments.url):
        raise UsageError("--curl takes the place of the URL: give one of them")
    shifted: str | None = arguments.url
    arguments.url = None
    return shifted


def is_url(word: str | None) -> bool:
    scheme, separator, rest = (word or "").partition("://")
    return bool(separator) and scheme.isalnum() and " " not in rest


@attrs.frozen
class Route:
    """A route that the command line describes, and how to talk to it."""

    transport: ChatTransport
    """It adds the headers, cookies and body fields to each request."""
    chat_options: dict[str, Any]
    """The keyword arguments to create each chat with."""
    chat_id: str
    """The id to use in a command that runs a single chat."""
    keeps_the_history: bool
    """Whether the route stores the transcript itself, and so gets the last message alone."""
    transport_for: Callable[[str], ChatTransport] | None
    """Makes the transport for another chat's id, if `transport` has `chat_id` built in."""
    url: str
    """Its URL, less any chat's id."""
    fields: dict[str, Any]
    """The app's own fields of the body, less any chat's id."""


def open_route(arguments: Namespace, chat_id: str | None = None) -> Route:
    """The route that `arguments` describe. Give `chat_id` to continue an earlier chat."""
    from ..transports import (
        DataStreamChatTransport,
        HttpChatTransport,
        TextStreamChatTransport,
        WebSocketChatTransport,
    )

    if (arguments.url is None) == (arguments.curl is None):
        raise UsageError("give either the route's URL or --curl FILE")
    chat_id = chat_id or given_id(arguments) or str(uuid.uuid4())
    copied = _copied(arguments) if arguments.url is None else CopiedRequest(arguments.url, {}, {})
    headers = copied.headers | dict(arguments.header)
    headers.pop("cookie", None)
    given = _cookies(arguments.header)
    kept = [pair for pair in _cookies(copied.headers.items()) if pair[0] not in dict(given)]
    form = _BodyForm(copied.body, _own_fields(arguments.body), arguments.last_message)
    options: dict[str, Any] = {"headers": headers, "cookies": kept + given}
    if arguments.cacert:
        options["ssl"] = _ssl_context(arguments.cacert)
    if is_socket := copied.url.lower().startswith(("ws://", "wss://")):
        if form.is_last_message:
            raise UsageError("a WebSocket route always gets the whole transcript")
        if arguments.protocol != "ui":
            raise UsageError(f"--protocol {arguments.protocol} is for HTTP routes only")
        options["handshake_headers"] = headers
        options["headers"] = dict(arguments.header)  # These travel in each frame too.

    def built_in(id: str) -> tuple[str, dict[str, Any]]:
        return _url_for_chat(id, copied), form.fields(id) if is_socket else {}

    def transport_for(id: str) -> ChatTransport:
        url, fields = built_in(id)
        if is_socket:
            return WebSocketChatTransport(url, body=fields, **options)
        others = {"text": TextStreamChatTransport, "v4": DataStreamChatTransport}
        over_http: Callable[..., ChatTransport] = others.get(arguments.protocol, HttpChatTransport)
        return over_http(url, body=form.build, **options)

    try:
        transport = transport_for(chat_id)
    except ValueError as error:
        raise UsageError(error) from None
    chat_options = {"require_protocol_header": arguments.header_check}
    for_others = None if built_in(chat_id) == built_in("") else transport_for
    return Route(
        transport,
        chat_options,
        chat_id,
        form.is_last_message,
        for_others,
        _url_for_chat("", copied),
        form.fields(""),
    )


@attrs.frozen
class _BodyForm:
    """Reshapes the default body to match --curl, --body and --last-message."""

    copied: dict[str, Any]
    given: dict[str, Any]
    last_message: bool

    @property
    def is_last_message(self) -> bool:
        return self.last_message or (bool(self.copied) and not self.copied.get("messages"))

    def fields(self, chat_id: str) -> dict[str, Any]:
        """The app's own fields, with `chat_id` wherever they held the browser's chat id."""
        old_id = _copied_id(self.copied)
        return {
            key: chat_id if old_id and item == old_id else item
            for key, item in self.copied.items()
            if key not in (*_SET_BY_THE_CHAT, "message")
        } | self.given

    def build(self, request: ChatRequest) -> dict[str, Any]:
        body = self.fields(request.conversation_id) | default_body(request)
        if not request.messages:  # A page behind `serve` may post a regenerate with none.
            return body
        if self.last_message or self.copied.get("message"):
            last = request.messages[-1]
            body["message"] = last.text if isinstance(self.copied.get("message"), str) else last
        if self.is_last_message:
            body.pop("messages", None)
        # A strict route refuses unknown keys, so these go only to one that is known to take them.
        is_other_form = self.copied or self.last_message or request.protocol == "v4"
        if is_other_form and "trigger" not in self.copied:
            del body["trigger"]
            body.pop("messageId", None)
        return body


def _own_fields(body: dict[str, Any]) -> dict[str, Any]:
    for key in body.keys() & {"messages", "trigger"}:
        note(f"rxaisdk: `{key}` in --body is not sent, since the chat sets it")
    return {key: item for key, item in body.items() if key not in ("id", "messages", "trigger")}


def _copied(arguments: Namespace) -> CopiedRequest:
    try:
        copied = parse_curl(read_text(arguments.curl))
        if copied.skips_verifying and not arguments.cacert:
            raise ValueError("its option --insecure cannot be honoured; give --cacert FILE")
        if not (copied.body.get("messages") or copied.body.get("message")):
            raise ValueError("its body has no `messages` or `message`, so no message can be sent")
    except ValueError as error:
        raise UsageError(f"cannot use {name_of(arguments.curl)}: {error}") from None
    return copied


def _copied_id(body: dict[str, Any]) -> str | None:
    ids = (body.get(key) for key in ("id", "chatId", "chat_id"))
    return next((id for id in ids if isinstance(id, str) and id), None)


def _url_for_chat(chat_id: str, copied: CopiedRequest) -> str:
    """The copied URL, with `chat_id` wherever it names the browser's chat."""
    old_id = _copied_id(copied.body)
    if not old_id or not _GENERATED_ID.fullmatch(old_id):
        return copied.url
    return re.sub(rf"(?<=[/=]){old_id}(?![^/?&#])", quote(chat_id, safe=""), copied.url)


def _cookies(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Names and values, in order. A browser sends a name twice if two paths or domains set it."""
    pairs = (pair for name, text in headers if name == "cookie" for pair in text.split(";"))
    return [pair.strip().partition("=")[::2] for pair in pairs if "=" in pair]


def _ssl_context(path: str) -> "SSLContext":
    import ssl

    with reading(path):
        try:
            return ssl.create_default_context(cafile=path)
        except ssl.SSLError:
            raise UsageError(f"{path} contains no certificate in PEM form") from None
