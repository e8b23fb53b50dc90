"""From arguments to transports and recordings. What cannot be opened is misuse."""

import sys
from argparse import Namespace

from ..chat import ChatTransport
from ..protocol.wire.http_head import without_url_secrets
from ..recording import Recording, RecordingError, RecordingTransport
from .arguments import UsageError


def connect(url: str, arguments: Namespace) -> ChatTransport:
    from ..transports import HttpChatTransport, WebSocketChatTransport

    headers = dict(arguments.header)
    try:
        if url.lower().startswith(("ws://", "wss://")):
            return WebSocketChatTransport(url, headers=headers, handshake_headers=headers)
        return HttpChatTransport(url, headers=headers)
    except ValueError as error:
        raise UsageError(error) from None


def recorded(transport: ChatTransport, arguments: Namespace) -> ChatTransport:
    if not arguments.record:
        return transport
    try:
        return RecordingTransport(transport, arguments.record, overwrite=arguments.overwrite)
    except FileExistsError:
        raise UsageError(f"{arguments.record} exists; pass --overwrite to replace it") from None
    except OSError as error:
        raise UsageError(f"cannot write {arguments.record}: {error.strerror}") from None


def load(arguments: Namespace) -> Recording:
    try:
        if arguments.source == "-":
            return Recording.from_bytes(sys.stdin.buffer.read(), messages=arguments.messages)
        return Recording.load(arguments.source, messages=arguments.messages)
    except OSError as error:
        name = without_url_secrets(arguments.source)
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except RecordingError as error:
        raise UsageError(error) from None
