"""A snapshot as HTML: who said what, and how each turn ended."""

from collections.abc import Collection, Sequence
from html import escape
from importlib.resources import files

from .._util.text import well_formed
from ..protocol import ChatError, ChatSnapshot, UIMessage
from .html import PartContext, PartView, Renderers, is_under_way, quiet, speaker
from .tree import Element, Node, div, grouped, to_html


def asset(*names: str) -> str:
    """The text of files of this package, one after the other."""
    return "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)


_STYLE = f"<style>{asset('transcript.css')}</style>"


def page(*content: Node | None, css: str = "") -> str:
    """An output that stands alone."""
    # MathJax would otherwise typeset a model's text, `\href` and all.
    root = div(f"rxai tex2jax_ignore mathjax_ignore {css}".strip(), *content)
    return well_formed(_STYLE + to_html(root))


def _ending(error: ChatError | None, is_abort: bool) -> str:
    if error:
        return f'<div class="rxai-card rxai-failed"><b>Failed:</b> {escape(str(error))}</div>'
    return quiet("<i>Stopped.</i>") if is_abort else ""


def _last_question(messages: Sequence[UIMessage]) -> int:
    return next((n for n in reversed(range(len(messages))) if messages[n].role == "user"), 0)


class _MessageView:
    def __init__(self, renderers: Renderers, place: int, has_buttons: bool) -> None:
        self._renderers, self._place, self._has_buttons = renderers, place, has_buttons
        self.parts: list[PartView] = []
        self.shown: tuple[object, ...] = ()
        self._node = div("")
        self._setting = PartContext()

    def render(
        self, message: UIMessage, setting: PartContext, ending: str | None, marked: Collection[int]
    ) -> Element:
        shown = (id(message), setting, ending, marked)
        if shown == self.shown:
            return self._node
        self.shown, self._message = shown, message  # Held, so that its id stays its own.
        if setting != self._setting:
            self._setting = setting
        for index in range(len(self.parts), len(message.parts)):
            self.parts.append(PartView(self._renderers, (self._place, index), self._has_buttons))
        parts = [
            view.render(part, self._setting)
            for view, part in zip(self.parts, message.parts, strict=False)
        ]
        for index in marked:
            parts[index] = parts[index]._replace(attributes={"class": "rxai-part rxai-changed"})
        # None is an ending that nobody saw. A clean one may leave parts open, too.
        if ending is None and setting.halted and any(map(is_under_way, message.parts)):
            ending = quiet("<i>Unfinished.</i>")
        said = div(f"rxai-{message.role}", speaker(message.role), *grouped(parts))
        self._node = div("rxai-message", said, ending)
        return self._node


class Transcript:
    """Renders the snapshots of one chat, and does again only what has changed.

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
        for place in range(_last_question(messages), len(messages)):
            self._endings.pop(place, None)
        if messages:
            self._endings[len(messages) - 1] = messages[-1].id, error, is_abort

    def show_whole(self, message: int, part: int) -> None:
        self._views[message].parts[part].show_whole()
        self._views[message].shown = ()

    def render(
        self, snapshot: ChatSnapshot, *, marked: Collection[int] = (), can_answer: bool = False
    ) -> list[Element]:
        """A node for each message. `marked` are the places of parts of the last, to highlight."""
        messages, nodes = snapshot.messages, []
        for place in range(len(self._views), len(messages)):
            self._views.append(_MessageView(self._renderers, place, self._has_buttons))
        current, last = _last_question(messages), len(messages) - 1
        for place, message in enumerate(messages):
            id, error, is_abort = self._endings.get(place, (None, None, False))
            is_known = id == message.id
            if place == last and not snapshot.is_streaming:
                was_clean = snapshot.finish_reason or (is_known and not (error or is_abort))
                error, is_abort = snapshot.error, snapshot.last_turn_aborted
                is_known = bool(was_clean or error or is_abort)
            elif place >= current or not is_known:
                error, is_abort, is_known = None, False, False
            halted = "stopped" if is_abort else "unfinished"
            setting = PartContext(
                is_typed=message.role != "assistant",
                halted=None if place == last and snapshot.is_streaming else halted,
                can_answer=can_answer and place >= current,
            )
            ending = _ending(error, is_abort) if is_known else None
            marks = marked if place == last else ()
            nodes.append(self._views[place].render(message, setting, ending, marks))
        if not messages and (ending := _ending(snapshot.error, snapshot.last_turn_aborted)):
            nodes.append(div("rxai-message", ending))
        return nodes

    def as_page(self, snapshot: ChatSnapshot, css: str = "") -> str:
        queued = (quiet(f"Queued: {escape(message.text)}") for message in snapshot.queued)
        waiting = quiet("…") if snapshot.is_streaming else None
        return page(*self.render(snapshot), waiting, *queued, css=css)
