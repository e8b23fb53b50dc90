"""The options that write a recording, and those that open one."""

import sys
from argparse import ArgumentParser, Namespace

from ..._util.text import excerpt
from ...chat import ChatTransport
from ...recording import Recording, RecordingError, RecordingTransport
from ...recording.exchange import group_by_chat
from ...recording.formats.source import MAX_BYTES
from ..inputs import UsageError, name_of, reading
from ..outputs import note
from .transcripts import add_messages_argument
from .writing import writing

_MOST_LISTED = 50


def add_record_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--record", metavar="FILE", help="write a recording")
    parser.add_argument("--overwrite", action="store_true", help="let --record replace a file")


def recorded(transport: ChatTransport, arguments: Namespace) -> ChatTransport:
    """`transport`, wrapped in a recorder if --record is given."""
    if not arguments.record:
        return transport
    with writing(arguments.record):
        try:
            return RecordingTransport(transport, arguments.record, overwrite=arguments.overwrite)
        except FileExistsError:
            raise UsageError(f"{arguments.record} exists; pass --overwrite to replace it") from None


def add_load_arguments(parser: ArgumentParser) -> None:
    add_messages_argument(parser)
    parser.add_argument("--chat", metavar="ID", help="pick one chat of a file that has several")
    parser.add_argument(
        "--max-bytes",
        type=int,
        default=MAX_BYTES,
        metavar="N",
        help=f"the limit on the bytes of a file's chats in memory (default: {MAX_BYTES})",
    )


def load(path: str, arguments: Namespace) -> Recording:
    """The recording in a file, or in stdin for `-`. If it has several chats, they are listed."""
    options = {
        "messages": arguments.messages,
        "chat": arguments.chat,
        "max_bytes": arguments.max_bytes,
    }
    try:
        with reading(path):
            if path == "-":
                recording = Recording.from_file(sys.stdin.buffer, **options)
            else:
                recording = Recording.load(path, **options)
    except RecordingError as error:
        raise UsageError(error) from None
    if len(recording.chats) > 1:
        _list_chats(recording, path)
    return recording


def _list_chats(recording: Recording, path: str) -> None:
    ids, chats = recording.chats, group_by_chat(recording.exchanges)
    note(f"{name_of(path)} has {len(ids)} chats, and all are used. Pick one with --chat ID:")
    for id in ids[:_MOST_LISTED]:
        count, first = len(chats[id]), chats[id][0].request
        texts = (each.text for each in (first.messages if first else ()) if each.role == "user")
        requests = f"{count} request{'s' * (count != 1)}"
        note(f"  {excerpt(id, 200)}  {requests}  {excerpt(next(texts, ''), 50)}".rstrip())
    if len(ids) > _MOST_LISTED:
        note(f"  and {len(ids) - _MOST_LISTED} more")
