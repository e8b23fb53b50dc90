"""`rxaisdk batch`"""

import asyncio
import functools
import itertools
import math
import os
import pkgutil
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import attrs

from ..._http.masking import Secrets
from ..._http.route import masked_body
from ..._util.text import excerpt
from ...batch import Batch, BatchResult, run_batch
from ...batch.files.result_lines import line_of
from ...batch.pool import DEFAULT_CONCURRENCY
from ...chat import (
    ChatController,
    ChatRequest,
    ChatResponse,
    ChatTransport,
    Retry,
    TransportWrapper,
)
from ...chat.transport import CallNext
from ..files.batch_settings import BatchSettings
from ..files.prompts import PromptFile
from ..files.results import ResultFile
from ..inputs import UsageError
from ..outputs import note
from ..route import Route, add_route_arguments, after_url, given_id, open_route
from ..terminal.batch_report import BatchStats, print_report
from ..terminal.console import Terminal, print_json
from ..terminal.session import add_approve_argument

StartBatch = Callable[[Iterator[Any]], Batch]

EXITS_1 = "if a prompt fails"
EXAMPLES = [
    "batch URL prompts.jsonl --concurrency 20 --out results.jsonl",
    "batch URL cases.xlsx --column Question --rate 50 --timeout 60",
    "batch --curl copied.txt prompts.txt --approve --json",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_route_arguments(parser)
    add = parser.add_argument
    add(
        "prompts",
        metavar="PROMPTS",
        nargs="?",
        help="a text, CSV, TSV, xlsx, JSON or JSON Lines file; - is stdin",
    )
    add("--column", metavar="NAME", help="the column with the prompts, if it has no usual name")
    add("--out", metavar="FILE", help="write each result here; if it exists, continue from it")
    add(
        "--concurrency",
        type=_at_least(1),
        metavar="N",
        help=f"how many chats run at once (default: {DEFAULT_CONCURRENCY}, or any with --rate)",
    )
    add("--rate", type=positive, metavar="N", help="start this many chats a second")
    add("--timeout", type=positive, metavar="SECONDS", help="fail a prompt that takes longer")
    add("--tools", metavar="MODULE:NAME", help="client tools: a dict of functions by name")
    add(
        "--retries",
        type=_at_least(0),
        default=Retry().attempts,
        metavar="N",
        help="how many retries after a 429, a 503 or no connection (default: %(default)s)",
    )
    add_approve_argument(parser)
    add("--json", action="store_true", help="print the report as JSON")


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"it must be {least} or more")
        return int(text)

    return count


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError("it must be above 0")
    return float(text)


def _load_tools(name: str, transport: ChatTransport) -> Any:
    """The client tools that --tools names. Its module may be in the current folder."""
    if ":" not in name:
        raise UsageError("write --tools as MODULE:NAME, such as my_app.tools:TOOLS")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        tools = pkgutil.resolve_name(name)
        ChatController(transport, tools=tools)  # This checks each tool's signature.
    except Exception as error:
        raise UsageError(f"cannot use --tools {name}: {type(error).__name__}: {error}") from None
    return tools


def run(arguments: Namespace) -> int:
    path = after_url(arguments, arguments.prompts)
    if path is None:
        raise UsageError("give the route, and a file of prompts or - for stdin")
    if path == "-" == arguments.curl:
        raise UsageError("the prompts and --curl cannot both come from stdin")
    if given_id(arguments):
        raise UsageError("each prompt gets a chat of its own: take the `id` out of --body")
    route = open_route(arguments)
    settings = BatchSettings(arguments, route.url, route.fields)
    fingerprint = settings.fingerprint()
    start_batch = _batch_starter(arguments, route, settings)
    with ExitStack() as files:
        prompts = files.enter_context(closing(PromptFile(path, arguments.column)))
        if prompts.has_history and route.keeps_the_history:
            raise UsageError(
                f"{prompts.name} has system or assistant messages, which would not reach a route"
                " that gets only the last message"
            )
        stats, results, status = BatchStats(len(prompts), arguments.rate), None, 0
        if arguments.out is not None:
            results = files.enter_context(closing(ResultFile(arguments.out, prompts, fingerprint)))
            _load_earlier_results(results, prompts, stats)
        began = time.monotonic()
        try:
            asyncio.run(_run(start_batch, fingerprint, prompts, results, stats))
        except KeyboardInterrupt:
            note("Interrupted." + " Run the same command to continue." * bool(results))
            status = 130
        report = stats.to_json(time.monotonic() - began)
    if arguments.json:
        print_json(report)
    else:
        print_report(report, Terminal())
    return status or int(bool(stats.failed))


def _load_earlier_results(results: ResultFile, prompts: PromptFile, stats: BatchStats) -> None:
    unchecked = 0
    for line in results.load():
        stats.add_earlier(line)
        unchecked += not line["settings"]
    if unchecked:
        note(f"rxaisdk: {unchecked:,} of the results are too old to say which route they came from")
    if stats.earlier:
        left = len(prompts) - stats.earlier
        note(f"Succeeded in {results.name}: {stats.earlier:,}. Prompts left to run: {left:,}.")
    for key, name in prompts.renamed.items():
        note(f"rxaisdk: the field `{key}` is saved as `{name}`, since results use that name")


def _batch_starter(arguments: Namespace, route: Route, settings: BatchSettings) -> StartBatch:
    transport = route.transport
    if route.transport_for:
        transport = _TransportPerChat(transport, route.transport_for)
    if (secrets := Secrets({}, settings.body_secrets())).texts:
        transport = _MaskingTransport(transport, secrets)
    return functools.partial(
        run_batch,
        transport,
        concurrency=arguments.concurrency,
        rate=arguments.rate,
        timeout=arguments.timeout,
        approve=(lambda _: True) if arguments.approve else None,
        tools=None if arguments.tools is None else _load_tools(arguments.tools, transport),
        retry=Retry(attempts=arguments.retries),
        **route.chat_options,
    )


async def _run(
    start_batch: StartBatch,
    fingerprint: dict[str, str],
    prompts: PromptFile,
    results: ResultFile | None,
    stats: BatchStats,
) -> None:
    # Prompts that have succeeded are skipped, so an index in this run is not that in the file.
    running: dict[int, int] = {}
    run_indexes = itertools.count()

    def remaining_prompts() -> Iterator[Any]:
        for index, entry in enumerate(prompts):
            if not (results and results.has_succeeded(index)):
                running[next(run_indexes)] = index
                yield entry

    def keep(result: BatchResult) -> None:
        line = line_of(running.pop(result.index), result, fingerprint)
        if results:
            results.add(line)
        stats.add(line)

    batch = start_batch(remaining_prompts())
    with _progress_bar(stats) as advance:
        await batch.do_action(keep).do_action(advance).count()


class _TransportPerChat(TransportWrapper):
    """For a copied URL that names its chat. With one URL, the prompts would share a history."""

    def __init__(self, inner: ChatTransport, make: Callable[[str], ChatTransport]) -> None:
        super().__init__(inner)
        # A chat keeps its transport, since that has the cookies that the chat was given.
        self._transport_for = functools.lru_cache(1024)(make)

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        transport = self._transport_for(request.conversation_id)
        return await (transport.reconnect if request.is_resume else transport.send)(request)


class _MaskingTransport(TransportWrapper):
    """Masks body fields that a server's error quotes. The transport masks only headers and URLs."""

    def __init__(self, inner: ChatTransport, secrets: Secrets) -> None:
        super().__init__(inner)
        self._secrets = secrets

    async def handle(self, request: ChatRequest, call_next: CallNext) -> ChatResponse | None:
        response = await call_next(request)
        if response is None:
            return None
        return attrs.evolve(response, body=masked_body(response, self._secrets, request))


@contextmanager
def _progress_bar(stats: BatchStats) -> Iterator[Callable[[BatchResult], None]]:
    terminal = Terminal(stderr=True)
    if not terminal.is_terminal:
        yield lambda _: None
        return
    from rich import progress

    columns = (
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", style="red", markup=False),
    )
    with progress.Progress(*columns, console=terminal, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("", total=stats.prompts, completed=stats.succeeded)

        def advance(result: BatchResult) -> None:
            bar.advance(task)
            # Show the latest error at once. Otherwise a mistake such as a wrong API key would show
            # only after the last prompt.
            if result.error:
                latest = excerpt(str(result.error), max(terminal.width - 56, 10))
                bar.update(task, description=f"{stats.failed:,} failed: {latest}")

        yield advance
