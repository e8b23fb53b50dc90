"""A turn in the terminal.

Text that can no longer change is printed once and scrolls away. Only the rest is redrawn, in a
live area below it, so a frame costs the same however long the reply is. A pipe gets the plain text
as it comes.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

from reactivex.subject import Subject
from rich.console import Group, RenderableType
from rich.live import Live

from ..._util.text import excerpt
from ...operators import throttle
from ...protocol import (
    ChatSnapshot,
    DataEvent,
    FileUIPart,
    ReasoningUIPart,
    ResetStepEvent,
    SourceDocumentUIPart,
    SourceUrlUIPart,
    SteeringMessageUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIMessage,
    UIPart,
    UIStreamEvent,
)
from ...protocol.internal import last_message_of, message_count, new_parts
from ...view import progress
from ...view.growing import Settling, block_tokens
from ...view.labels import brief
from ...view.parts import label_in_turn
from .console import SafeMarkdown, Terminal, last_lines, print_error, styled

_STYLES = {"done": "green", "approved": "green", "failed": "red", "denied": "red"}
_BAR_WIDTH = 20
_LIVE_ROWS = 10  # A growing table shows only this many rows, since rich lays them out slowly.


class TurnView:
    """Prints what each event and snapshot adds to `start`, at most 15 frames a second.

    `show_user` prints the user's messages too. `on_exit` gets the `SystemExit` of a frame that
    cannot be written: a timer may draw the frame, and then there is no caller to raise it to.
    """

    def __init__(
        self,
        out: Terminal,
        start: ChatSnapshot,
        *,
        show_user: bool = False,
        on_exit: Callable[[SystemExit], None] = lambda exit: sys.exit(exit.code),
    ) -> None:
        self._out = out
        self._show_user = show_user
        self._on_exit = on_exit
        self._snapshot = start
        self._live: Live | None = None
        self._message_count = len(start.messages)
        self._cursor = len(self._parts())  # The parts before it are wholly printed.
        self._printed: dict[int, int] = {}  # How much of each later text part is printed.
        self._settled = defaultdict[int, Settling](Settling)
        self._call_labels: dict[str, str] = {}
        self._in_progress: dict[object, RenderableType] = {}
        self._last_kind: object = None
        self._mid_line = False
        self._frames = Subject[None]()
        self._frames.pipe(throttle(1 / 15)).subscribe(self._on_frame)

    def on_event(self, event: UIStreamEvent) -> None:
        if isinstance(event, DataEvent):
            label, fraction = progress(event)
            if fraction is not None:
                filled = round(fraction * _BAR_WIDTH)
                label = f"{'━' * filled}{'─' * (_BAR_WIDTH - filled)} {fraction:4.0%} {label}"
            if self._out.is_terminal and (event.transient or fraction is not None):
                self._in_progress[event.name, event.id] = styled(("  " + label, "cyan"))
                self._frames.on_next(None)
            else:
                self._line(("  " + label, "dim"))
        elif isinstance(event, ResetStepEvent):
            self._line(("The server starts this step again.", "yellow"))
            self._call_labels.clear()

    def on_snapshot(self, snapshot: ChatSnapshot) -> None:
        before, self._snapshot = self._snapshot, snapshot
        message = last_message_of(snapshot)
        count = message_count(snapshot)
        if count != self._message_count:
            self._message_count, self._cursor, self._printed = count, 0, {}
            if message and message.role == "user" and self._show_user:
                self._line((f"> {message.text}", "bold"), kind="user")
        if message and message.role == "assistant":
            if len(message.parts) < max(self._cursor, max(self._printed, default=-1) + 1):
                self._cursor = min(self._cursor, len(message.parts))
                self._printed = {
                    n: size for n, size in self._printed.items() if n < len(message.parts)
                }
            for part in new_parts(before, snapshot):
                self._on_part(part)
        if snapshot.is_streaming:
            self._frames.on_next(None)
        elif before.is_streaming:
            self._end_turn(snapshot)

    def close(self) -> None:
        self._print_text(everything=True)
        self._end_line()
        self._in_progress.clear()
        if self._live:
            self._live.stop()
            self._live = None

    def _end_turn(self, snapshot: ChatSnapshot) -> None:
        self.close()
        if snapshot.error:
            print_error(snapshot.error)
        elif snapshot.last_turn_aborted:
            self._line(("Stopped.", "yellow"), kind="end")

    def _parts(self) -> tuple[UIPart, ...]:
        message = last_message_of(self._snapshot)
        return message.parts if message and message.role == "assistant" else ()

    def _on_part(self, part: UIPart) -> None:
        match part:
            case ToolUIPart():
                self._on_call(part)
            case SourceUrlUIPart():
                self._line((excerpt(f"Source: {part.title or ''} {part.url}", 300), "dim"))
            case SourceDocumentUIPart():
                self._line((f"Source: {excerpt(part.title)}", "dim"))
            case FileUIPart():
                address = "" if part.url.startswith("data:") else part.url
                self._line(
                    (excerpt(f"File: {part.filename or part.media_type} {address}", 300), "dim")
                )
            case SteeringMessageUIPart():
                self._line(
                    (f"> {UIMessage(part.id, 'user', part.parts).text}", "bold"), kind="user"
                )

    def _on_call(self, call: ToolUIPart) -> None:
        id, name, label = call.tool_call_id, excerpt(call.tool_name), label_in_turn(call)
        detail = call.error_text or ""
        if call.state is ToolState.OUTPUT_AVAILABLE:
            detail = brief(call.output, 200)
        elif call.state is ToolState.APPROVAL_REQUESTED and call.approval:
            detail = call.approval.request_reason or ""
        state = ((label, _STYLES.get(label, "yellow")), f"  {excerpt(detail, 200)}".rstrip())
        if call.state is ToolState.INPUT_STREAMING:
            self._call_labels.pop(id, None)
            self._in_progress[id] = styled((f"● {name} ", "bold"), *state)
            return
        self._in_progress.pop(id, None)
        if id not in self._call_labels or (label == "called" and self._call_labels[id] in _STYLES):
            self._line((f"● {name} ", "bold"), brief(call.input, 200))
        elif self._call_labels[id] == label != "running":
            return
        self._call_labels[id] = label
        if label == "running" and self._out.is_terminal:
            self._in_progress[id] = styled("  ", *state)
        elif label != "called":
            self._line(f"  {name} ", *state)

    def _line(self, *pieces: str | tuple[str, str], kind: str = "line") -> None:
        self._print_text(everything=True)
        self._separate(kind)
        self._out.line_of(*pieces)

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            self._out.write("\n")

    def _separate(self, kind: object) -> None:
        """Print a blank line if the next output is of another `kind` than the last."""
        if kind != self._last_kind:
            self._end_line()
            if self._last_kind is not None:
                self._out.line_of()
        self._last_kind = kind

    def _unprinted(self) -> Iterator[tuple[int, TextUIPart | ReasoningUIPart, str]]:
        for index, part in enumerate(self._parts()[self._cursor :], self._cursor):
            is_open = False
            if isinstance(part, (TextUIPart, ReasoningUIPart)):
                is_open = part.state == "streaming"
                if text := part.text[self._printed.get(index, 0) :]:
                    yield index, part, text
            if index == self._cursor and not is_open:
                self._cursor += 1
                self._printed.pop(index, None)
                self._settled.pop(index, None)

    def _print_text(self, *, everything: bool) -> list[RenderableType]:
        """Print the text that can no longer change. Return the rest, for the live area."""
        rest: list[RenderableType] = []
        for index, part, text in self._unprinted():
            style = "dim italic" if isinstance(part, ReasoningUIPart) else "none"
            may_change = self._out.is_terminal and part.state == "streaming" and not everything
            end = self._settled[index].length(text) if may_change else len(text)
            is_new = index not in self._printed
            if end and self._out.is_terminal:
                self._separate(object())
                self._out.print(SafeMarkdown(text[:end], style))
            elif end:
                self._separate((self._message_count, index))
                self._out.write("Reasoning: " * (is_new and style != "none") + text)
                self._mid_line = not text.endswith("\n")
            self._printed[index] = self._printed.get(index, 0) + end
            if text[end:]:
                rest += ["", SafeMarkdown(_end_of(text[end:], max(self._out.height - 8, 3)), style)]
        return rest

    def _on_frame(self, _: None) -> None:
        try:
            self._draw()
        except SystemExit as exit:
            self._on_exit(exit)

    def _draw(self) -> None:
        if not self._snapshot.is_streaming:
            return
        rest = self._print_text(everything=False)
        if self._out.is_terminal:
            if self._live is None:
                self._live = Live(console=self._out, transient=True, auto_refresh=False)
                self._live.start()
            shown = [*rest, *list(self._in_progress.values())[-5:]]
            self._live.update(Group(*shown or [styled(("…", "dim"))]), refresh=True)


def _end_of(block: str, height: int) -> str:
    """As much of the end of a block as fits on the screen. A table keeps its head."""
    *head, rows = block.lstrip("\n").split("\n", 2)
    source = "".join(line + "\n" for line in head)
    if len(source) < 4000 and any(token.type == "table_open" for token in block_tokens(source)):
        return source + last_lines(rows, max(min(height - 4, _LIVE_ROWS), 1))
    return last_lines(block, height)
