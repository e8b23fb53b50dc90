"""`rxaisdk serve`"""

import asyncio
import signal
from argparse import ArgumentParser, Namespace
from contextlib import AsyncExitStack, suppress

from ...chat import ChatTransport
from ...relay import serve
from ...transports.network import reason
from ..auditing import AuditingTransport
from ..files.recordings import add_load_arguments, add_record_arguments, load, recorded
from ..inputs import UsageError, name_of, speed
from ..recorded_route import RecordedRoute
from ..route import add_route_arguments, is_url, open_route
from ..terminal.console import Terminal

EXITS_1 = "if useChat would reject a stream that it has served"
EXAMPLES = [
    "serve http://localhost:3000/api/chat --record browser.jsonl",
    "serve --curl copied.txt --port 9000 --origin https://app.example.com",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_route_arguments(
        parser,
        metavar="FILE|URL",
        help="a recording or a capture to play, or a route to relay to",
        header_check=False,
    )
    add = parser.add_argument
    add(
        "--port",
        type=int,
        default=8787,
        help="the port on 127.0.0.1 (default: 8787; 0 picks a free one)",
    )
    add(
        "--origin",
        action="append",
        default=[],
        help="allow pages from this origin, as well as from loopback; can be repeated",
    )
    add("--speed", type=speed, help="play a FILE at this multiple of its pace (default: 1)")
    add_load_arguments(parser)
    add_record_arguments(parser)


def run(arguments: Namespace) -> int:
    if not 0 <= arguments.port < 2**16:
        raise UsageError("the port must be from 0 to 65535")
    out = Terminal()
    auditing = AuditingTransport(_source(arguments), out, arguments.body)
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(auditing, arguments, out))
    return int(auditing.has_rejected)


def _source(arguments: Namespace) -> ChatTransport:
    if arguments.url is None and arguments.curl is None:
        raise UsageError("give a file to play, a route's URL, or --curl FILE")
    if arguments.curl or is_url(arguments.url):
        if arguments.speed or arguments.chat or arguments.messages:
            raise UsageError("--speed, --chat and --messages are for a file, not for a route")
        return open_route(arguments).transport
    if arguments.header or arguments.body or arguments.last_message or arguments.cacert:
        raise UsageError("-H, --body, --last-message and --cacert are for a route, not for a file")
    exchanges = load(arguments.url, arguments).exchanges
    try:
        return RecordedRoute(exchanges, arguments.speed or 1)
    except ValueError as error:
        raise UsageError(f"cannot play {name_of(arguments.url)}: {error}") from None


async def _serve(auditing: AuditingTransport, arguments: Namespace, out: Terminal) -> None:
    async with AsyncExitStack() as stack:
        try:
            serving = serve(auditing, port=arguments.port, origins=arguments.origin)
            url = await stack.enter_async_context(serving)
        except ValueError as error:
            raise UsageError(error) from None
        except OSError as error:
            raise UsageError(f"cannot listen on port {arguments.port}: {reason(error)}") from None
        # Begin the recording only now, so that a busy port leaves no file. It passes entering and
        # leaving on, so it can take the place of the transport that `serve` has entered.
        auditing.inner = recorded(auditing.inner, arguments)
        ended = asyncio.Event()
        with suppress(NotImplementedError):  # Windows has no such handlers.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ended.set)
        out.line_of("Serving ", (url, "bold"), ("  (Ctrl-C ends it)", "dim"))
        await ended.wait()
