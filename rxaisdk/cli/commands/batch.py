"""`rxaisdk batch`"""

import asyncio
import functools
import itertools
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ..._util.text import excerpt
from ...batch import BatchResult, run_batch
from ...batch.run import DEFAULT_CONCURRENCY
from ...chat import ChatRequest, ChatResponse, ChatTransport, Retry, TransportWrapper
from ...chat.transport import CallNext
from ..files.prompts import PromptFile
from ..files.result_lines import Entry, line_of
from ..files.results import ResultFile
from ..inputs import UsageError
from ..outputs import note
from ..route import Route, add_route_arguments, after_url, given_id, open_route
from ..terminal.batch_report import BatchStats, print_report
from ..terminal.console import Terminal, print_json
from ..terminal.session import add_approve_argument

EXITS_1 = "if a prompt fails"
EXAMPLES = [
    "batch URL prompts.jsonl --concurrency 20 --out results.jsonl",
    "batch --curl copied.txt prompts.txt --approve --json",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_route_arguments(parser)
    add = parser.add_argument
    add(
        "prompts",
        metavar="PROMPTS",
        nargs="?",
        help="a file with a prompt to a line, or JSON Lines with `prompt`; - is stdin",
    )
    add("--out", metavar="FILE", help="write each result here; if it exists, go on from it")
    add(
        "--concurrency",
        type=_at_least(1),
        default=DEFAULT_CONCURRENCY,
        metavar="N",
        help="how many chats run at once (default: %(default)s)",
    )
    add(
        "--retries",
        type=_at_least(0),
        default=Retry().attempts,
        metavar="N",
        help="more tries after a 429, a 503 or no connection (default: %(default)s)",
    )
    add_approve_argument(parser)
    add("--json", action="store_true", help="print the report as JSON")


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"it must be {least} or more")
        return int(text)

    return count


def run(arguments: Namespace) -> int:
    path = after_url(arguments, arguments.prompts)
    if path is None:
        raise UsageError("give the route, and a file of prompts or - for stdin")
    if path == "-" == arguments.curl:
        raise UsageError("the prompts and --curl cannot both come from stdin")
    if given_id(arguments):
        raise UsageError("each prompt gets a chat of its own: take the `id` out of --body")
    route = open_route(arguments)
    with ExitStack() as files:
        prompts = files.enter_context(closing(PromptFile(path)))
        if prompts.has_history and route.keeps_the_history:
            raise UsageError(
                f"{prompts.name} has system or assistant messages, which would not reach a route"
                " that gets the last message alone"
            )
        stats, results, status = BatchStats(len(prompts)), None, 0
        if arguments.out is not None:
            results = files.enter_context(closing(ResultFile(arguments.out, prompts)))
            _load_earlier_results(results, prompts, stats)
        began = time.monotonic()
        try:
            asyncio.run(_run(arguments, route, prompts, results, stats))
        except KeyboardInterrupt:
            note("Interrupted." + " The same command goes on from here." * bool(results))
            status = 130
        report = stats.to_json(time.monotonic() - began)
    if arguments.json:
        print_json(report)
    else:
        print_report(report, Terminal())
    return status or int(bool(stats.failed))


def _load_earlier_results(results: ResultFile, prompts: PromptFile, stats: BatchStats) -> None:
    for line in results.load():
        stats.add_earlier(line)
    if stats.earlier:
        left = len(prompts) - stats.earlier
        note(f"Good results in {results.name}: {stats.earlier:,}. Prompts left to run: {left:,}.")
    for key, name in prompts.renamed.items():
        note(f"rxaisdk: `{key}` is carried through as `{name}`, since a result has its own")


async def _run(
    arguments: Namespace,
    route: Route,
    prompts: PromptFile,
    results: ResultFile | None,
    stats: BatchStats,
) -> None:
    # Prompts that have succeeded are skipped, so an index in this run is not that in the file.
    running: dict[int, tuple[int, Entry]] = {}
    run_indexes = itertools.count()

    def remaining_prompts() -> Iterator[Any]:
        for index, entry in enumerate(prompts):
            if not (results and results.has_succeeded(index)):
                running[next(run_indexes)] = index, entry
                yield entry["prompt"]

    def keep(result: BatchResult) -> None:
        line = line_of(*running.pop(result.index), result)
        if results:
            results.add(line)
        stats.add(line)

    batch = run_batch(
        _TransportPerChat(route.transport, route.transport_for)
        if route.transport_for
        else route.transport,
        remaining_prompts(),
        concurrency=arguments.concurrency,
        approve=(lambda _: True) if arguments.approve else None,
        retry=Retry(attempts=arguments.retries),
        **route.chat_options,
    )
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
