"""`rxaisdk check`"""

import asyncio
from argparse import ArgumentParser, Namespace

from ...testing import CheckReport, check_stream, check_transport
from ..files.recordings import add_load_arguments, load
from ..inputs import UsageError
from ..route import add_id_argument, add_route_arguments, is_url, open_route
from ..terminal.console import Terminal, print_json

EXITS_1 = "if there are errors"
EXAMPLES = [
    "check --curl copied.txt --strict",
    "check - < curl-output.txt",
    "check continuation.txt --messages transcript.json --json",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_route_arguments(
        parser,
        metavar="URL|FILE|-",
        help="a route to post to, or a saved stream",
        header_check=False,
    )
    parser.add_argument("--message", default="Hello", help="what to send to a URL (default: Hello)")
    add_id_argument(parser)
    add_load_arguments(parser)
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(arguments: Namespace) -> int:
    (report, is_partial), out = _check(arguments), Terminal()
    fails_strict = arguments.strict and bool(report.warnings)
    if arguments.json:
        print_json(report.to_json())
    else:
        _print(report, out, is_partial=is_partial)
        if report.ok and fails_strict:
            out.line_of(("With --strict, a warning fails the check.", "bold red"))
    return 0 if report.ok and not fails_strict else 1


def _check(arguments: Namespace) -> tuple[CheckReport, bool]:
    """The report, and whether it is about a file that lacks some of the stream."""
    if arguments.url is None and arguments.curl is None:
        raise UsageError("give a URL, a file, - for stdin, or --curl FILE")
    if not (arguments.curl or is_url(arguments.url)):
        recording = load(arguments.url, arguments)
        is_partial = any(exchange.ending == "missing" for exchange in recording.exchanges)
        return check_stream(recording), is_partial
    if arguments.chat is not None:
        raise UsageError("--chat picks a chat in a file; for a route, give --id")
    route, messages = open_route(arguments), arguments.messages or arguments.message
    return asyncio.run(check_transport(route.transport, messages, id=route.chat_id)), False


def _print(report: CheckReport, out: Terminal, *, is_partial: bool) -> None:
    several = report.response_count > 1
    for finding in report.findings:
        location = f" in response {finding.response}" * several
        location += f" at event {finding.event}" * (finding.event is not None)
        colour = "red" if finding.severity == "error" else "yellow"
        out.line_of((finding.severity + location, f"bold {colour}"), f": {finding.problem}")
        out.line_of((f"  fix: {finding.fix}", "dim"))
    if not report.is_judged:
        reason = "A request got no stream" if report.event_count else "There was no stream to check"
        out.line_of((reason, "bold red"), f": {report.summary()}.")
        return
    verdict = ("accepts", "bold green") if report.ok else ("rejects", "bold red")
    what = "what the file has of this stream" if is_partial and report.ok else "this stream"
    out.line_of("useChat ", verdict, f" {what}: {report.summary()}.")
