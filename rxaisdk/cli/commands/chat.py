"""`rxaisdk chat`"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from ...chat import ChatController
from ...protocol import ChatSnapshot
from ...protocol.internal import dumps
from ..files.recordings import add_record_arguments, recorded
from ..files.transcripts import TranscriptFile, add_messages_argument
from ..host import CommandLoop
from ..inputs import UsageError, read_text
from ..route import Route, add_id_argument, add_route_arguments, after_url, given_id, open_route
from ..terminal.console import Terminal, print_error
from ..terminal.session import Session, add_approve_argument

EXITS_1 = "if a turn fails"
EXAMPLES = [
    'chat URL \'Hello\' -H "Authorization: Bearer $TOKEN" --body \'{"model": "small"}\'',
    "chat --curl copied.txt 'Hello' --transcript chat.json",
    "chat URL 'Hello' --json --record hello.jsonl",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_route_arguments(parser)
    add = parser.add_argument
    add("message", metavar="MESSAGE", nargs="?", help="without it: ask, or read it from a pipe")
    add_id_argument(parser)
    history = parser.add_mutually_exclusive_group()
    add_messages_argument(history)
    history.add_argument(
        "--transcript", metavar="FILE", help="load the chat from this file, and save it there"
    )
    add("--resume", action="store_true", help="first attach to the chat's running stream")
    add("--json", action="store_true", help="print the final message as JSON")
    add_approve_argument(parser)
    add_record_arguments(parser)


def run(arguments: Namespace) -> int:
    message = after_url(arguments, arguments.message)
    file = TranscriptFile(arguments.transcript) if arguments.transcript else None
    route = _route(arguments, file)
    if message is None and arguments.curl == "-" and sys.stdout.isatty():
        with suppress(OSError), open("/dev/tty") as keyboard:  # The pipe has been used up.
            os.dup2(keyboard.fileno(), 0)
    is_interactive = message is None and sys.stdin.isatty()
    if message is None and not (is_interactive or arguments.resume):
        message = read_text("-").strip()
    history = file.messages if file else arguments.messages
    is_asked = bool(ChatSnapshot(history).pending_approvals)
    answers = is_asked and not message and (is_interactive or arguments.approve)
    if message == "" and not answers:
        raise UsageError("there is no message: give one as an argument or on stdin")
    chat = ChatController(
        recorded(route.transport, arguments),
        id=route.chat_id,
        messages=history,
        on_checkpoint=partial(file.save, route.chat_id) if file else None,
        **route.chat_options,
    )

    def answered(status: int) -> int:
        messages = chat.snapshot.messages
        if arguments.json and messages and messages[-1].role == "assistant":
            Terminal().write(dumps(messages[-1]) + "\n")
        if is_interactive and file and file.failure:  # The user may yet make room.
            print_error(file.failure)
        return status

    out = Terminal(stderr=arguments.json)  # With --json, stdout has the JSON alone.
    with CommandLoop() as host:
        session = Session(host, host.enter(lambda: chat), out, approve=arguments.approve)
        status = answered(session.resume()) if arguments.resume else 0
        if answers and not status and chat.pending_approvals:
            status = answered(session.answer())
        if is_interactive:
            for text in _typed(host, out):
                status = int(answered(session.send(text)) == 1)
        elif message and not status:
            status = answered(session.send(message))
    if file and file.failure:
        raise file.failure
    return status


def _typed(host: CommandLoop, out: Terminal) -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (line editing, where the platform has it)
    out.line_of(("Ctrl-C stops a reply. Ctrl-D leaves.", "dim"))
    while (text := host.ask("\n> ")) is not None:
        if text.strip():
            yield text


def _route(arguments: Namespace, file: TranscriptFile | None) -> Route:
    id = given_id(arguments)
    if file and id and file.chat_id not in (None, id):
        raise UsageError(f"{arguments.transcript} holds the chat {file.chat_id!r}, not {id!r}")
    id = id or (file.chat_id if file else None)
    if arguments.resume and not id:
        raise UsageError("--resume needs the chat's id: give --id, or a --transcript that has it")
    route = open_route(arguments, id)
    if file and file.is_a_list and route.keeps_the_history and not id:
        raise UsageError(
            f"the route finds a chat by its id, which {arguments.transcript} lacks: give --id"
        )
    return route
