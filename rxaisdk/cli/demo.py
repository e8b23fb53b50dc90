"""`rxaisdk demo`"""

import asyncio
import sys
from argparse import Namespace

import aiohttp

from ..chat import ChatController
from ..testing import demo_server
from ..transports import HttpChatTransport
from .session import Session
from .sources import recorded
from .terminal import Terminal

_MESSAGE = "Book me the cheapest train from Oslo to Bergen."


def run(arguments: Namespace) -> int:
    return asyncio.run(_demo(arguments))


async def _demo(arguments: Namespace) -> int:
    out = Terminal()
    # A session of its own ignores HTTP_PROXY, which could not reach this machine's loopback.
    async with demo_server(speed=arguments.speed or 1) as url, aiohttp.ClientSession() as http:
        transport = recorded(HttpChatTransport(url, session=http), arguments)
        out.line_of((f"A scripted agent, with no model behind it, is serving {url}", "dim"))
        if not (arguments.approve or sys.stdin.isatty()):
            out.line_of(("With no terminal to ask at, approvals are denied. Try --approve.", "dim"))
        out.line_of((f"\n> {_MESSAGE}\n", "bold"))
        async with ChatController(transport) as chat:
            return await Session(chat, out, approve=arguments.approve).send(_MESSAGE)
