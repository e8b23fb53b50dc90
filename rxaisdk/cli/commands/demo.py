"""`rxaisdk demo`"""

import sys
from argparse import ArgumentParser, Namespace

from ...chat import ChatController
from ..files.recordings import add_record_arguments, recorded
from ..host import CommandLoop
from ..inputs import speed
from ..terminal.console import Terminal
from ..terminal.session import Session, add_approve_argument

EXITS_1 = "if the turn fails"
EXAMPLES = ["demo --approve --record demo.jsonl"]

_MESSAGE = "Book me the cheapest train from Oslo to Bergen."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--speed", type=speed, default=1, help="times the real pace (default: 1)")
    add_approve_argument(parser)
    add_record_arguments(parser)


def run(arguments: Namespace) -> int:
    import aiohttp

    from ...testing import demo_server
    from ...transports import HttpChatTransport

    out = Terminal()
    with CommandLoop() as host:
        url = host.enter(lambda: demo_server(speed=arguments.speed))
        # A session of its own ignores HTTP_PROXY, which could not reach this machine's loopback.
        http = host.enter(aiohttp.ClientSession)
        transport = recorded(HttpChatTransport(url, session=http), arguments)
        out.line_of((f"A scripted agent, with no model behind it, is serving {url}", "dim"))
        if not (arguments.approve or sys.stdin.isatty()):
            out.line_of(("With no terminal to ask at, approvals are denied. Try --approve.", "dim"))
        out.line_of((f"\n> {_MESSAGE}\n", "bold"))
        chat = host.enter(lambda: ChatController(transport))
        return Session(host, chat, out, approve=arguments.approve).send(_MESSAGE)
