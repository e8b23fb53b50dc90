"""`rxaisdk chat`"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from ...blocking import BlockingChat
from ...protocol import ChatSnapshot
from ..files.recordings import add_record_arguments, recorded
from ..files.transcripts import TranscriptFile, add_messages_argument
from ..inputs import UsageError, read_text
from ..route import Route, add_id_argument, add_route_arguments, after_url, given_id, open_route
from ..terminal.console import Terminal, print_error, print_json
from ..terminal.session import Session, add_approve_argument, ask

EXITS_1 = "if a turn fails"
EXAMPLES = [
    'chat URL \'Hello\' -H "Authorization: Bearer $TOKEN" --body \'{"model": "small"}\'',
    "chat --curl copied.txt 'Hello' --transcript chat.json",
    "chat URL 'Hello' --json --record hello.jsonl",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_route_arguments(parser)
    add = parser.add_argument
    add("message", metavar="MESSAGE", nargs="?", help="if omitted: read a pipe, or be interactive")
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
        # The curl command has used up stdin, so read what the user types from the terminal.
        device = "CONIN$" if sys.platform == "win32" else "/dev/tty"
        with suppress(OSError), open(device) as keyboard:
            os.dup2(keyboard.fileno(), 0)
    is_interactive = message is None and sys.stdin.isatty()
    if message is None and not (is_interactive or arguments.resume):
        message = read_text("-").strip()
    history = file.messages if file else arguments.messages
    has_approvals = bool(ChatSnapshot(history).pending_approvals)
    decides_first = has_approvals and not message and (is_interactive or arguments.approve)
    if message == "" and not decides_first:
        raise UsageError("there is no message: give one as an argument or on stdin")
    chat = BlockingChat(
        recorded(route.transport, arguments),
        id=route.chat_id,
        messages=history,
        on_checkpoint=partial(file.save, route.chat_id) if file else None,
        **route.chat_options,
    )

    def after_turn(status: int) -> int:
        messages = chat.snapshot.messages
        if arguments.json and messages and messages[-1].role == "assistant":
            print_json(messages[-1])
        # Report a failed save at once, so that the user can free space before the next one.
        if is_interactive and file and file.failure:
            print_error(file.failure)
        return status

    out = Terminal(stderr=arguments.json)  # With --json, stdout has the JSON alone.
    with chat:
        session = Session(chat, out, approve=arguments.approve)
        status = after_turn(session.resume()) if arguments.resume else 0
        if decides_first and not status and chat.pending_approvals:
            status = after_turn(session.decide_pending())
        if is_interactive:
            for text in _typed_messages(out):
                status = int(after_turn(session.send(text)) == 1)
        elif message and not status:
            status = after_turn(session.send(message))
    if file and file.failure:
        raise file.failure
    return status


def _typed_messages(out: Terminal) -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (line editing, where the platform has it)
    end_of_input = "Ctrl-Z and then Enter" if sys.platform == "win32" else "Ctrl-D"
    out.line_of((f"Ctrl-C stops the turn. {end_of_input} exits.", "dim"))
    while (text := ask("\n> ")) is not None:
        if text.strip():
            yield text


def _route(arguments: Namespace, file: TranscriptFile | None) -> Route:
    id = given_id(arguments)
    if file and id and file.chat_id not in (None, id):
        raise UsageError(f"{arguments.transcript} contains the chat {file.chat_id!r}, not {id!r}")
    id = id or (file.chat_id if file else None)
    if arguments.resume and not id:
        raise UsageError("--resume needs the chat's id: give --id, or a --transcript that has it")
    route = open_route(arguments, id)
    if file and file.is_a_list and route.keeps_the_history and not id:
        raise UsageError(
            f"the route finds a chat by its id, which {arguments.transcript} lacks: give --id"
        )
    return route
