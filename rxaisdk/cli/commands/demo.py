"""`rxaisdk demo`"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...blocking import BlockingChat, in_background
from ...chat import ChatTransport
from ..files.recordings import add_record_arguments, recorded
from ..inputs import speed
from ..terminal.console import Terminal
from ..terminal.session import Session, add_approve_argument

EXITS_1 = "if the turn fails"
EXAMPLES = ["demo --approve --record demo.jsonl"]

_MESSAGE = "Book me the cheapest train from Oslo to Bergen."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--speed", type=speed, default=1, help="multiply the pace (default: 1)")
    add_approve_argument(parser)
    add_record_arguments(parser)


def run(arguments: Namespace) -> int:
    out = Terminal()
    with in_background(_demo_route(arguments.speed)) as (url, transport):
        transport = recorded(transport, arguments)
        out.line_of((f"A scripted agent, with no model behind it, is serving {url}", "dim"))
        if not (arguments.approve or sys.stdin.isatty()):
            out.line_of(("With no terminal to ask at, approvals are denied. Try --approve.", "dim"))
        out.line_of((f"\n> {_MESSAGE}\n", "bold"))
        with BlockingChat(transport) as chat:
            return Session(chat, out, approve=arguments.approve).send(_MESSAGE)


@asynccontextmanager
async def _demo_route(speed: float) -> AsyncIterator[tuple[str, ChatTransport]]:
    import aiohttp

    from ...testing import demo_server
    from ...transports import HttpChatTransport

    # A session of our own ignores HTTP_PROXY. A proxy could not reach this machine's loopback.
    async with demo_server(speed=speed) as url, aiohttp.ClientSession() as session:
        yield url, HttpChatTransport(url, session=session)
