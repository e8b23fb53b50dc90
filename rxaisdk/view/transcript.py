"""A snapshot as HTML: who said what, and how each turn ended."""

from collections.abc import Collection, Sequence
from html import escape
from typing import NamedTuple

from ..protocol import ChatError, ChatSnapshot, UIMessage
from ..protocol.internal import exchange_start
from .html import PartRenderer, Renderers, quiet, speaker
from .parts import EARLIER, MessageState, PartStatus, current_states, is_incomplete, part_view
from .tree import Element, Node, div, grouped


class EndMark(NamedTuple):
    """The mark under a reply that was cut short."""

    word: str
    error: ChatError | None = None


def _end_mark(error: ChatError | None, is_abort: bool) -> EndMark | None:
    return EndMark("Failed", error) if error else EndMark("Stopped") if is_abort else None


def turn_ending(snapshot: ChatSnapshot) -> EndMark | None:
    return None if snapshot.is_streaming else _end_mark(snapshot.error, snapshot.last_turn_aborted)


def unfinished(message: UIMessage, state: MessageState) -> EndMark | None:
    """Open parts suggest a cut only if the ending is unknown, since a clean one may leave some."""
    is_unknown = state.ending is None and not state.is_in_turn
    return EndMark("Unfinished") if is_unknown and any(map(is_incomplete, message.parts)) else None


def ending_html(mark: EndMark | None) -> str | None:
    if mark and mark.error:
        reason = escape(str(mark.error))
        return f'<div class="rxai-card rxai-failed"><b>{mark.word}:</b> {reason}</div>'
    return mark and quiet(f"<i>{mark.word}.</i>")


class _MessageRenderer:
    """Renders one message as it changes, with a renderer for each of its parts."""

    def __init__(self, renderers: Renderers, position: int, has_buttons: bool) -> None:
        self._renderers, self._position, self._has_buttons = renderers, position, has_buttons
        self.parts: list[PartRenderer] = []
        self._message = UIMessage("", "assistant", ())
        self._shown: tuple[object, ...] = ()
        self._nodes: list[Element] = []
        self._node = div("")

    def show_whole(self, index: int) -> None:
        self.parts[index].show_whole()
        self._shown = ()

    def render(
        self,
        message: UIMessage,
        state: MessageState,
        mark: EndMark | None,
        marked: Collection[int],
        can_decide: bool,
    ) -> Element:
        shown = state, can_decide, message.role, mark, marked
        if message is self._message and shown == self._shown:
            return self._node
        before = self._message.parts if shown[:3] == self._shown[:3] else ()
        self._message, self._shown = message, shown
        for index in range(len(self.parts), len(message.parts)):
            indexes = self._position, index
            self.parts.append(PartRenderer(self._renderers, indexes, self._has_buttons))
        self._nodes = [
            self._nodes[index]
            if index < len(before) and part is before[index]
            else self.parts[index].render(part_view(message, "", index, state), can_decide)
            for index, part in enumerate(message.parts)
        ]
        parts = self._nodes.copy()
        for index in marked:
            parts[index] = parts[index]._replace(attributes={"class": "rxai-part rxai-changed"})
        said = div(f"rxai-{message.role}", speaker(message.role), *grouped(parts))
        self._node = div("rxai-message", said, ending_html(mark or unfinished(message, state)))
        return self._node


class Transcript:
    """Renders the snapshots of one chat, and renders again only what has changed.

    `has_buttons` is for a widget: approvals can be answered, and long values shown whole.
    """

    def __init__(self, renderers: Renderers, *, has_buttons: bool = False) -> None:
        self._renderers, self._has_buttons = renderers, has_buttons
        self._messages: list[_MessageRenderer] = []
        self._endings: dict[tuple[int, str], tuple[MessageState, EndMark | None]] = {}
        """By the index and the id of a turn's last message, so that each version has its own."""

    def note_ending(
        self, messages: Sequence[UIMessage], error: ChatError | None, is_abort: bool
    ) -> None:
        """Remember how a turn ended, which a snapshot tells only until the next begins."""
        for index in range(max(exchange_start(tuple(messages)) - 1, 0), len(messages)):
            self._endings.pop((index, messages[index].id), None)
        if messages:
            cut = PartStatus.FAILED if error else PartStatus.STOPPED
            state = MessageState(ending=cut if error or is_abort else PartStatus.DONE)
            self._endings[len(messages) - 1, messages[-1].id] = state, _end_mark(error, is_abort)

    def show_whole(self, message: int, part: int) -> None:
        self._messages[message].show_whole(part)

    def render(
        self, snapshot: ChatSnapshot, *, marked: Collection[int] = (), can_decide: bool = False
    ) -> list[Element]:
        """A node for each message. `marked` are indexes of parts to highlight in the last."""
        messages, states, nodes = snapshot.messages, current_states(snapshot), []
        for index in range(len(self._messages), len(messages)):
            self._messages.append(_MessageRenderer(self._renderers, index, self._has_buttons))
        question, last = exchange_start(messages) - 1, len(messages) - 1
        for index, message in enumerate(messages):
            state, mark = states.get(index, EARLIER), None
            if noted := self._endings.get((index, message.id)):
                if index < question and not state.is_current:
                    state, mark = noted
                elif not (state.ending or state.is_in_turn or noted[1]):
                    state = state._replace(ending=PartStatus.DONE)
            if index == last:
                mark = turn_ending(snapshot)
            marks = marked if index == last else ()
            nodes.append(self._messages[index].render(message, state, mark, marks, can_decide))
        if not messages and (mark := turn_ending(snapshot)):
            nodes.append(div("rxai-message", ending_html(mark)))
        return nodes

    def render_with_queue(self, snapshot: ChatSnapshot) -> list[Node]:
        """The messages, a sign that a turn is under way, and the messages that wait."""
        queued = (quiet(f"Queued: {escape(message.text)}") for message in snapshot.queued)
        return [*self.render(snapshot), *[quiet("…")] * snapshot.is_streaming, *queued]
