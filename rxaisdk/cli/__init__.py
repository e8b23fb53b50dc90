"""The `rxaisdk` command."""

import sys
from collections.abc import Sequence

from .dispatch import parse
from .inputs import UsageError
from .outputs import guarded_output, note

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, by default the process's. Return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    with guarded_output():
        try:
            run, arguments = parse(words)
            return run(arguments)
        except UsageError as error:
            note(f"rxaisdk {words[0]}: {error}")
        except MemoryError:
            note(f"rxaisdk {words[0]}: the input needs more memory than there is")
        except KeyboardInterrupt:
            return 130
    return 2
