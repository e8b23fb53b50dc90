"""The command line's grammar and help."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..protocol import ChatError, UIMessage
from ..protocol.model.messages import as_messages


class UsageError(Exception):
    """The command was misused. It exits with 2."""


def _header(text: str) -> tuple[str, str]:
    name, colon, content = text.partition(":")
    if not colon or not name.strip():  # The text is not repeated: it may be a credential.
        raise argparse.ArgumentTypeError("write a header as 'Name: value'")
    return name.strip(), content.strip()


def _json(text: str, path: str | None = None) -> Any:
    try:
        return json.loads(Path(path).read_bytes() if path else text)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"this is not JSON: {error}") from None


def _body(text: str) -> dict[str, Any]:
    body = _json(text, text[1:] if text.startswith("@") else None)
    if not isinstance(body, dict):
        raise argparse.ArgumentTypeError('give a JSON object, such as \'{"model": "small"}\'')
    return body


def _transcript(path: str) -> tuple[UIMessage, ...]:
    content = _json("", path)
    messages = content.get("messages") if isinstance(content, dict) else content
    if not isinstance(messages, list):
        raise argparse.ArgumentTypeError("give a list of messages, or a body with `messages`")
    try:
        return as_messages(messages)
    except ChatError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _speed(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("the speed must be above 0")
    return float(text)


_speed.__name__ = "number"  # argparse names the type by it.

_EXAMPLES = {
    "demo": ["demo", "demo --approve --record demo.jsonl"],
    "chat": [
        "chat http://localhost:3000/api/chat",
        'chat URL \'Hello\' -H "Authorization: Bearer $TOKEN" --body \'{"model": "small"}\'',
        "chat URL 'Hello' --json --record hello.jsonl",
    ],
    "replay": ["replay hello.jsonl --speed 2", "replay browser.har --events"],
    "check": [
        "check http://localhost:3000/api/chat",
        "check - < curl-output.txt",
        "check continuation.txt --messages transcript.json --json",
    ],
}


def _examples(lines: list[str]) -> str:
    return "examples:\n" + "\n".join(f"  rxaisdk {line}" for line in lines)


def build_parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="rxaisdk",
        description="Talk to, record and debug AI SDK UI message streams.",
        epilog=_examples([lines[0] for lines in _EXAMPLES.values()]),
        formatter_class=raw,
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, exits: str) -> argparse.ArgumentParser:
        description = (
            f"{summary[0].upper()}{summary[1:]}.\n\nExits 0, or 1 {exits}, or 2 on misuse."
        )
        epilog = _examples(_EXAMPLES[name])
        return commands.add_parser(
            name, help=summary, description=description, epilog=epilog, formatter_class=raw
        )

    demo = command("demo", "talk to a scripted agent on a local server", "if the turn fails")
    chat = command("chat", "talk to a chat route, once or interactively", "if a turn fails")
    replay = command("replay", "show a recording or a capture", "if it ends in a failure")
    check = command("check", "tell whether useChat accepts a stream", "if there are errors")

    chat.add_argument("url", metavar="URL", help="http(s), or ws(s) for a WebSocket route")
    chat.add_argument(
        "message", metavar="MESSAGE", nargs="?", help="without it: ask, or read it from a pipe"
    )
    chat.add_argument("--json", action="store_true", help="print the final message as JSON")
    chat.add_argument(
        "--no-header-check", action="store_true", help="accept a stream without the protocol header"
    )
    replay.add_argument(
        "source", metavar="FILE", help="a recording, curl output or HAR; - is stdin"
    )
    replay.add_argument("--events", action="store_true", help="list the events with their times")
    check.add_argument("source", metavar="URL|FILE|-", help="a route to post to, or a saved stream")
    check.add_argument("--message", default="Hello", help="what to send to a URL (default: Hello)")
    check.add_argument("--json", action="store_true", help="print the findings as JSON")
    for each in demo, replay:
        default = "1" if each is demo else "at once"
        each.add_argument("--speed", type=_speed, help=f"times the real pace (default: {default})")
    for each in demo, chat:
        each.add_argument("--approve", action="store_true", help="approve every tool call unasked")
        each.add_argument("--record", metavar="FILE", help="write a recording")
        each.add_argument("--overwrite", action="store_true", help="let --record replace a file")
    for each in chat, check:
        each.add_argument(
            "-H",
            "--header",
            type=_header,
            action="append",
            default=[],
            metavar="'Name: value'",
            help="add a request header; can be repeated",
        )
        each.add_argument(
            "--body",
            type=_body,
            default={},
            metavar="JSON",
            help="add fields to the body; or @FILE",
        )
    for each in chat, replay, check:
        each.add_argument(
            "--messages",
            type=_transcript,
            default=(),
            metavar="FILE",
            help="the transcript so far, as JSON",
        )
    return parser
