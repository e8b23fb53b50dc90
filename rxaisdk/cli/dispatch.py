"""The list of commands. Each is a module of `commands/`, which is imported only when it is used.

A command's module has:

    EXITS_1                 when it exits with 1, to finish a sentence in its help
    EXAMPLES                command lines for its help, without "rxaisdk"
    add_arguments(parser)   adds its arguments and options
    run(arguments)          does the work, and returns the exit status, or raises UsageError
"""

import importlib
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable

# The name, what it does, and an example of its arguments.
COMMANDS = [
    ("demo", "talk to a scripted agent on a local server", ""),
    ("chat", "talk to a chat route, once or interactively", "http://localhost:3000/api/chat"),
    ("replay", "show a recording or a capture", "hello.jsonl --speed 2"),
    ("check", "tell whether useChat accepts a stream", "http://localhost:3000/api/chat"),
    ("serve", "play a recording as a route, or watch a route's traffic", "hello.jsonl"),
    ("batch", "run many prompts through a route", "http://localhost:3000/api/chat prompts.txt"),
]


def parse(words: list[str]) -> tuple[Callable[[Namespace], int], Namespace]:
    """The `run` of the command that `words` name, and its arguments."""
    overview = _parser(
        "rxaisdk",
        "Talk to, record and debug AI SDK UI message streams.",
        (f"{name} {example}" for name, _, example in COMMANDS),
    )
    choices = overview.add_subparsers(dest="command", required=True)
    for name, summary, _ in COMMANDS:
        choices.add_parser(name, help=summary)
    chosen = overview.parse_args(words[:1]).command
    name, summary, example = next(command for command in COMMANDS if command[0] == chosen)

    module = importlib.import_module(f".commands.{name}", __package__)
    exits = f"Exits 0, or 1 {module.EXITS_1}, or 2 on misuse."
    parser = _parser(
        f"rxaisdk {name}",
        f"{summary[0].upper()}{summary[1:]}.\n\n{exits}",
        [f"{name} {example}", *module.EXAMPLES],
    )
    module.add_arguments(parser)
    # `parse_intermixed_args` lets an option stand between URL and MESSAGE. Older Pythons lose a
    # `--` in it, so it is used only without one.
    read = parser.parse_args if "--" in words else parser.parse_intermixed_args
    return module.run, read(words[1:])


def _parser(program: str, description: str, examples: Iterable[str]) -> ArgumentParser:
    return ArgumentParser(
        prog=program,
        description=description,
        epilog="examples:\n" + "\n".join(f"  rxaisdk {line}".rstrip() for line in examples),
        formatter_class=RawDescriptionHelpFormatter,
    )
