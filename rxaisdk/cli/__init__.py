"""The `rxaisdk` command."""

import importlib
import io
import sys
from collections.abc import Sequence

from ..protocol.model.text import printable
from .arguments import UsageError, build_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows cannot hold every character.
    try:
        # Imported now, so that each command pays only for what it uses.
        status: int = importlib.import_module(f".{arguments.command}", __name__).run(arguments)
        return status
    except UsageError as error:
        print(printable(f"rxaisdk {arguments.command}: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
