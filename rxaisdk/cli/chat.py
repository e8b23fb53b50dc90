"""`rxaisdk chat`"""

import asyncio
import sys
from argparse import Namespace
from contextlib import suppress

from ..chat import ChatController
from ..protocol.model.json_values import dumps
from .arguments import UsageError
from .session import Session, ask
from .sources import connect, recorded
from .terminal import Terminal


def run(arguments: Namespace) -> int:
    transport, message = connect(arguments.url, arguments), arguments.message
    if message is None and not sys.stdin.isatty():
        message = sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()
    if message == "":
        raise UsageError("there is no message: give one as an argument or on stdin")
    chat = ChatController(
        recorded(transport, arguments),
        messages=arguments.messages,
        require_protocol_header=not arguments.no_header_check,
    )
    return asyncio.run(_talk(chat, message, arguments))


async def _talk(chat: ChatController, message: str | None, arguments: Namespace) -> int:
    out = Terminal(stderr=arguments.json)  # With --json, stdout has the JSON alone.
    session = Session(chat, out, approve=arguments.approve)

    async def send(text: str) -> int:
        status = await session.send(text, arguments.body)
        last = chat.snapshot.messages[-1]
        if arguments.json and last.role == "assistant":
            Terminal().write(dumps(last) + "\n")
        return status

    async with chat:
        if message is not None:
            return await send(message)
        with suppress(ImportError):
            import readline  # noqa: F401  (line editing, where the platform has it)
        out.line_of(("Ctrl-C stops a reply. Ctrl-D leaves.", "dim"))
        failed = False
        while (text := ask("\n> ")) is not None:
            if text.strip():
                failed = await send(text) == 1
        return int(failed)
