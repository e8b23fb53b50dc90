"""A snapshot as HTML: who said what, and how each turn ended."""

from collections.abc import Collection, Sequence
from html import escape
from importlib.resources import files

from .._util.text import well_formed
from ..protocol import ChatError, ChatSnapshot, UIMessage
from .html import PartContext, PartView, Renderers, is_in_progress, quiet, speaker
from .tree import Element, Node, div, grouped, to_html


def asset(*names: str) -> str:
    """The text of files of this package, one after the other."""
    return "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)


_STYLE = f"<style>{asset('transcript.css')}</style>"


def page(*content: Node | None, css: str = "") -> str:
    """The HTML of a whole output, with its style sheet."""
    # These classes keep MathJax from typesetting a model's text, and so from running `\href`.
    root = div(f"rxai tex2jax_ignore mathjax_ignore {css}".strip(), *content)
    return well_formed(_STYLE + to_html(root))


def _ending(error: ChatError | None, is_abort: bool) -> str:
    if error:
        return f'<div class="rxai-card rxai-failed"><b>Failed:</b> {escape(str(error))}</div>'
    return quiet("<i>Stopped.</i>") if is_abort else ""


def _last_question(messages: Sequence[UIMessage]) -> int:
    return next((n for n in reversed(range(len(messages))) if messages[n].role == "user"), 0)


class _MessageView:
    """Renders one message as it changes, with a view for each of its parts."""

    def __init__(self, renderers: Renderers, index: int, has_buttons: bool) -> None:
        self._renderers, self._index, self._has_buttons = renderers, index, has_buttons
        self.parts: list[PartView] = []
        self.shown: tuple[object, ...] = ()
        self._node = div("")
        self._context = PartContext()

    def render(
        self, message: UIMessage, context: PartContext, ending: str | None, marked: Collection[int]
    ) -> Element:
        shown = (id(message), context, ending, marked)
        if shown == self.shown:
            return self._node
        # Keep the message alive, so that no other object can get its `id()`.
        self.shown, self._message = shown, message
        if context != self._context:
            self._context = context
        for index in range(len(self.parts), len(message.parts)):
            self.parts.append(PartView(self._renderers, (self._index, index), self._has_buttons))
        parts = [
            view.render(part, self._context)
            for view, part in zip(self.parts, message.parts, strict=False)
        ]
        for index in marked:
            parts[index] = parts[index]._replace(attributes={"class": "rxai-part rxai-changed"})
        # `ending` is None if it is not known how the turn ended. Only then do open parts suggest
        # that it was cut, since a clean ending may also leave some open.
        if ending is None and context.cut_label and any(map(is_in_progress, message.parts)):
            ending = quiet("<i>Unfinished.</i>")
        said = div(f"rxai-{message.role}", speaker(message.role), *grouped(parts))
        self._node = div("rxai-message", said, ending)
        return self._node


class Transcript:
    """Renders the snapshots of one chat, and renders again only what has changed.

    `has_buttons` is for a widget: approvals can be answered, and long values shown whole.
    """

    def __init__(self, renderers: Renderers, *, has_buttons: bool = False) -> None:
        self._renderers, self._has_buttons = renderers, has_buttons
        self._views: list[_MessageView] = []
        self._endings: dict[int, tuple[str, ChatError | None, bool]] = {}

    def note_ending(
        self, messages: Sequence[UIMessage], error: ChatError | None, is_abort: bool
    ) -> None:
        """Remember how a turn ended, which a snapshot tells only until the next begins."""
        for index in range(_last_question(messages), len(messages)):
            self._endings.pop(index, None)
        if messages:
            self._endings[len(messages) - 1] = messages[-1].id, error, is_abort

    def show_whole(self, message: int, part: int) -> None:
        self._views[message].parts[part].show_whole()
        self._views[message].shown = ()

    def render(
        self, snapshot: ChatSnapshot, *, marked: Collection[int] = (), can_decide: bool = False
    ) -> list[Element]:
        """A node for each message. `marked` are indexes of parts to highlight in the last."""
        messages, nodes = snapshot.messages, []
        for index in range(len(self._views), len(messages)):
            self._views.append(_MessageView(self._renderers, index, self._has_buttons))
        current, last = _last_question(messages), len(messages) - 1
        for index, message in enumerate(messages):
            id, error, is_abort = self._endings.get(index, (None, None, False))
            is_known = id == message.id
            if index == last and not snapshot.is_streaming:
                was_clean = snapshot.finish_reason or (is_known and not (error or is_abort))
                error, is_abort = snapshot.error, snapshot.last_turn_aborted
                is_known = bool(was_clean or error or is_abort)
            elif index >= current or not is_known:
                error, is_abort, is_known = None, False, False
            cut_label = "stopped" if is_abort else "unfinished"
            context = PartContext(
                is_typed=message.role != "assistant",
                cut_label=None if index == last and snapshot.is_streaming else cut_label,
                can_decide=can_decide and index >= current,
            )
            ending = _ending(error, is_abort) if is_known else None
            marks = marked if index == last else ()
            nodes.append(self._views[index].render(message, context, ending, marks))
        if not messages and (ending := _ending(snapshot.error, snapshot.last_turn_aborted)):
            nodes.append(div("rxai-message", ending))
        return nodes

    def as_page(self, snapshot: ChatSnapshot, css: str = "") -> str:
        queued = (quiet(f"Queued: {escape(message.text)}") for message in snapshot.queued)
        waiting = quiet("…") if snapshot.is_streaming else None
        return page(*self.render(snapshot), waiting, *queued, css=css)
