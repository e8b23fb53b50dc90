"""The parts of a message as HTML. Whatever a model, a server or a user wrote stays text."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any, assert_never

from .._util.callbacks import call_and_log
from ..protocol import (
    CustomUIPart,
    DataUIPart,
    FileUIPart,
    ReasoningUIPart,
    SourceDocumentUIPart,
    SourceUrlUIPart,
    SteeringMessageUIPart,
    StepStartUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIPart,
    UnknownUIPart,
)
from ..protocol.internal import is_asking
from .markdown_html import MarkdownRenderer, link
from .parts import PartStatus, PartView
from .tree import Element, Node, div

Renderer = Callable[[ToolUIPart], object]
"""Gives a call's card: Markdown as a str, an object with `_repr_html_`, or None for the default."""

Renderers = Mapping[str, Renderer] | None

# SVG is left out, because it can carry scripts and references to other hosts.
INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp|avif);base64,[A-Za-z0-9+/=]+")
_LONGEST_VALUE = 100_000
_SPAN = 4000
_indented = json.JSONEncoder(ensure_ascii=False, indent=2, default=repr)


def quiet(html: str) -> str:
    return f'<div class="rxai-quiet">{html}</div>'


def button(label: str, action: str, **arguments: Any) -> str:
    """A button that has the page send `action` and `arguments` to its widget."""
    request = escape(json.dumps({"action": action, **arguments}))
    return f'<button type="button" class="rxai-{action}" data-request="{request}">{label}</button>'


def as_typed(text: str) -> str:
    # Line breaks are also written as <br>, because an untrusted notebook drops the style sheet, and
    # some viewers drop the `style` attribute too.
    return f'<div style="white-space: pre-wrap">{"<br>".join(escape(text).split(chr(10)))}</div>'


def value_text(value: Any, *, is_whole: bool) -> tuple[str, bool]:
    """`value` as indented JSON, or a str as it is, and whether its end has been left out."""
    pieces, size = [], 0
    for piece in [value] if isinstance(value, str) else _indented.iterencode(value):
        pieces.append(piece)
        size += len(piece)
        if size > _LONGEST_VALUE and not is_whole:
            return "".join(pieces)[:_LONGEST_VALUE], True
    return "".join(pieces), False


def value_block(value: Any, more: str | None = None) -> Element:
    """`value_text` in a box. If it is very long, `more` replaces its end."""
    text, is_cut = value_text(value, is_whole=not more)
    spans = (f"<span>{escape(text[at : at + _SPAN])}</span>" for at in range(0, len(text), _SPAN))
    return div("", Element("pre", {}, tuple(spans)), more if is_cut else None)


def _was_asked(call: ToolUIPart) -> bool:
    return call.approval is not None and not call.approval.is_automatic


def call_values(call: ToolUIPart, *, has_output: bool) -> Iterator[tuple[str, Any, bool]]:
    """The values on a call's card, each with its heading and whether it must show whole."""
    if call.state is ToolState.INPUT_STREAMING and len(str(call.raw_input)) > _SPAN:
        # Show long input as raw text. That only grows, so a frame sends just its end.
        yield "Input", call.raw_input, False
    elif (arguments := call.input) is not None:
        # Never shorten an input that the user is asked to approve.
        yield "Input", arguments, _was_asked(call)
    if call.state is ToolState.OUTPUT_AVAILABLE and has_output:
        yield "Output", call.output, False


def call_notes(call: ToolUIPart) -> list[str]:
    """The call's error, why the server asks for approval, and the reason for the decision."""
    approval = call.approval
    notes = call.error_text, approval and approval.request_reason, approval and approval.reason
    return [note for note in notes if note]


def _folded(summary: str, *body: Node | None, is_open: bool = False) -> Element:
    children = f"<summary>{summary}</summary>", *filter(None, body)
    return Element("details", {"open": ""} if is_open else {}, children)


class PartRenderer:
    """Renders one part as it changes. `indexes` are those of its message and of the part."""

    def __init__(
        self,
        renderers: Renderers,
        indexes: tuple[int, int] | None = None,
        has_buttons: bool = False,
    ) -> None:
        self._renderers, self._indexes, self._has_buttons = renderers or {}, indexes, has_buttons
        self._is_whole = False
        self._markdown_renderer: MarkdownRenderer | None = None
        self._part: UIPart | None = None
        self._settings: tuple[object, ...] = ()
        self._node = div("")

    def render(self, item: PartView | None, can_decide: bool = False) -> Element:
        if item is None:
            return div("rxai-part")
        settings = item.label, item.message.role, can_decide
        # Comparing two versions of a streaming part would read the whole of both.
        can_compare = settings == self._settings and item.status is not PartStatus.STREAMING
        if not (can_compare and (item.part is self._part or item.part == self._part)):
            self._node = div("rxai-part", *self._content(item.part, item, can_decide))
        self._part, self._settings = item.part, settings
        return self._node

    def show_whole(self) -> None:
        self._is_whole, self._part = True, None

    def _value(self, value: Any, is_whole: bool = False) -> Element:
        more = "…"
        if self._has_buttons:
            more += " " + button("Show all", "expand", place=self._indexes)
        elif self._indexes:
            more += " The rest is in <code>messages[{}].parts[{}]</code>.".format(*self._indexes)
        return value_block(value, None if is_whole or self._is_whole else quiet(more))

    def _markdown(self, text: str, item: PartView) -> Element:
        self._markdown_renderer = self._markdown_renderer or MarkdownRenderer()
        is_final = item.status is not PartStatus.STREAMING
        return self._markdown_renderer.render(text, is_final=is_final)

    def _content(self, part: UIPart, item: PartView, can_decide: bool) -> list[Node | None]:
        match part:
            # A part other than the item's own is inside a steering message.
            case TextUIPart() if item.message.role != "assistant" or part is not item.part:
                return [as_typed(part.text)]
            case TextUIPart():
                cited = (citation.source for citation in part.citations or ())
                links = ", ".join(link(s.url or "", s.title or s.url or s.id) for s in cited)
                return [self._markdown(part.text, item), links and quiet(f"Cites: {links}")]
            case ReasoningUIPart():
                return [div("rxai-quiet", _folded("Reasoning", self._markdown(part.text, item)))]
            case ToolUIPart():
                return [self._call(part, item, can_decide)]
            case FileUIPart() if INLINE_IMAGE.fullmatch(part.url):
                return [f'<img src="{part.url}" alt="{escape(part.filename or "image")}">']
            case FileUIPart():
                return [quiet("File: " + link(part.url, part.filename or part.media_type))]
            case SourceUrlUIPart():
                return [quiet("Source: " + link(part.url, part.title or part.url))]
            case SourceDocumentUIPart():
                return [quiet("Source: " + escape(part.title))]
            case DataUIPart():
                data = _folded(escape(part.type), self._value(part.data), is_open=True)
                return [div("rxai-card", data)]
            case SteeringMessageUIPart():
                said = (self._content(each, item, False)[0] for each in part.parts)
                return [div("rxai-user", speaker("user"), *said)]
            case StepStartUIPart() | CustomUIPart():
                return []
            case UnknownUIPart():
                return [div("rxai-quiet", _folded(escape(part.type), self._value(part.to_json())))]
            case _:
                assert_never(part)

    def _custom_card(self, call: ToolUIPart) -> Node | None:
        renderer = self._renderers.get(call.tool_name)
        card: Any = renderer and call_and_log(renderer, call)
        if hasattr(card, "_repr_html_"):
            html = call_and_log(card._repr_html_)
            return None if html is None else f"<div>{html}</div>"
        return None if card is None else MarkdownRenderer().render(str(card))

    def _call(self, call: ToolUIPart, item: PartView, can_decide: bool) -> Node:
        custom, label = self._custom_card(call), item.label
        has_decision = _was_asked(call) and self._has_buttons
        # The user must see the real input of a call that they are asked to approve.
        if custom and not (has_decision or is_asking(call)):
            return custom
        body: list[Node | None] = [custom]
        for name, value, is_whole in call_values(call, has_output=not custom):
            body += quiet(name), self._value(value, is_whole)
        body += map(as_typed, call_notes(call))
        badge = f'<span class="rxai-state rxai-{label.split()[0]}">{label}</span>'
        title = f"<code>{escape(call.title or call.tool_name)}</code> {badge}"
        is_open = item.status is not PartStatus.DONE or has_decision
        has_choice = can_decide and item.status is PartStatus.NEEDS_APPROVAL
        decision = _decision(call, has_choice) if has_decision else None
        return div("rxai-card", _folded(title, *body, is_open=is_open), decision)


def _decision(call: ToolUIPart, has_choice: bool) -> str:
    """The buttons, or the decision that replaces them, so that no other card moves."""
    assert call.approval
    if has_choice:
        id = call.approval.id
        content = button("Approve", "approve", id=id) + button("Deny", "deny", id=id)
    else:
        content = {True: "Approved.", False: "Denied.", None: "No answer."}[call.approval.approved]
    return f'<div class="rxai-answer" tabindex="-1">{content}</div>'


def speaker(role: str) -> str:
    return f'<div class="rxai-speaker"><b>{escape(role.capitalize())}</b></div>'
