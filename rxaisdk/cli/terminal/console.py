"""Writing to the terminal. Control characters are replaced here, so no server can send any."""

import re
from collections.abc import Iterator

from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.text import Text

from ..._util.text import printable
from ...protocol.internal import dumps
from ...view.growing import parser


class Terminal(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, highlight=False, markup=False, emoji=False)

    def line_of(self, *pieces: str | tuple[str, str]) -> None:
        """Print one line, from strings and (string, style) pairs."""
        if self.is_terminal:
            self.print(styled(*pieces), soft_wrap=True)
        else:
            self.write("".join(p if isinstance(p, str) else p[0] for p in pieces) + "\n")

    def write(self, text: str) -> None:
        """Print text as it is. It skips rich's layout, which a pipe has no use for."""
        self.file.write(printable(text))
        self.file.flush()


def print_json(value: object) -> None:
    Terminal().write(dumps(value) + "\n")


def print_error(error: Exception) -> None:
    Terminal(stderr=True).line_of(("Error: ", "bold red"), str(error))


def styled(*pieces: str | tuple[str, str]) -> Text:
    pairs = ((piece, "") if isinstance(piece, str) else piece for piece in pieces)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


class SafeMarkdown:
    """Markdown whose HTML shows as written and whose links show their address."""

    def __init__(self, text: str, style: str = "none") -> None:
        self._text, self._style = text, style

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        from rich.markdown import Markdown

        markdown = Markdown("", code_theme="ansi_dark", style=self._style, hyperlinks=False)
        markdown.parsed = parser.parse(printable(self._text))
        lines = console.render_lines(markdown, options.update(height=None), pad=False)
        # rich pads some blocks with blank lines, and the view spaces blocks by itself.
        filled = [n for n, line in enumerate(lines) if any(s.text.strip() for s in line)]
        for line in lines[filled[0] : filled[-1] + 1] if filled else ():
            # Clean the text again, because parsing turns an entity such as `&#13;` into a control
            # character.
            yield from (Segment(printable(segment.text), segment.style) for segment in line)
            yield Segment.line()


def last_lines(text: str, count: int) -> str:
    """The last `count` lines of a Markdown block. A code block keeps its opening fence."""
    lines = text[-count * 200 :].split("\n")
    if len(lines) <= count and len(text) <= count * 200:
        return text
    fence = re.match(r"(```|~~~).*\n", text)
    return (fence[0] if fence else "") + "\n".join(lines[-count:])
