"""The parts of a message as HTML. Whatever a model, a server or a user wrote stays text."""

import json
import re
from collections.abc import Callable, Mapping
from html import escape
from typing import Any, NamedTuple, assert_never

from .._display.labels import state_label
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
from .markdown import MarkdownRenderer, link
from .tree import Element, Node, div

Renderer = Callable[[ToolUIPart], object]
"""Gives a call's card: Markdown as a str, an object with `_repr_html_`, or None for the default."""

Renderers = Mapping[str, Renderer] | None

# SVG is left out, because it can carry scripts and references to other hosts.
_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp|avif);base64,[A-Za-z0-9+/=]+")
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


def value_block(value: Any, more: str | None = None) -> Element:
    """`value` as indented JSON, or a str as it is. If it is very long, `more` replaces its end."""
    pieces, size = [], 0
    for piece in [value] if isinstance(value, str) else _indented.iterencode(value):
        pieces.append(piece)
        size += len(piece)
        if more and size > _LONGEST_VALUE:
            break
    text = "".join(pieces)[: _LONGEST_VALUE if more else None]
    spans = (f"<span>{escape(text[at : at + _SPAN])}</span>" for at in range(0, len(text), _SPAN))
    return div("", Element("pre", {}, tuple(spans)), more if len(text) < size else None)


def _folded(summary: str, *body: Node | None, is_open: bool = False) -> Element:
    children = f"<summary>{summary}</summary>", *filter(None, body)
    return Element("details", {"open": ""} if is_open else {}, children)


class PartContext(NamedTuple):
    """What a part's look depends on, besides the part."""

    is_typed: bool = False
    """A person wrote it, so it is not Markdown."""
    cut_label: str | None = None
    """Once the turn is over, the label for a call in progress: "stopped" or "unfinished"."""
    can_decide: bool = False


class PartView:
    """Renders one part as it changes. `indexes` are those of its message and of the part."""

    def __init__(self, renderers: Renderers, indexes: tuple[int, int], has_buttons: bool) -> None:
        self._renderers, self._indexes, self._has_buttons = renderers or {}, indexes, has_buttons
        self._is_whole = False
        self._markdown_renderer: MarkdownRenderer | None = None
        self._part: UIPart | None = None
        self._context = PartContext()
        self._node = div("")

    def render(self, part: UIPart, context: PartContext) -> Element:
        if part is not self._part or context is not self._context:
            looks_same = context == self._context or not _depends_on_turn(part)
            is_same_author = context.is_typed == self._context.is_typed
            if not (looks_same and is_same_author and self._is_unchanged(part)):
                self._node = div("rxai-part", *self._content(part, context))
            self._part, self._context = part, context
        return self._node

    def _is_unchanged(self, part: UIPart) -> bool:
        return part is self._part or (not is_in_progress(part) and part == self._part)

    def show_whole(self) -> None:
        self._is_whole, self._part = True, None

    def _value(self, value: Any) -> Element:
        if self._has_buttons:
            more = quiet("… " + button("Show all", "expand", place=self._indexes))
        else:
            more = quiet(
                "… The rest is in <code>messages[{}].parts[{}]</code>.".format(*self._indexes)
            )
        return value_block(value, None if self._is_whole else more)

    def _markdown(self, part: TextUIPart | ReasoningUIPart, context: PartContext) -> Element:
        self._markdown_renderer = self._markdown_renderer or MarkdownRenderer()
        is_final = not is_in_progress(part) or bool(context.cut_label)
        return self._markdown_renderer.render(part.text, is_final=is_final)

    def _content(self, part: UIPart, context: PartContext) -> list[Node | None]:
        match part:
            case TextUIPart() if context.is_typed:
                return [as_typed(part.text)]
            case TextUIPart():
                cited = (citation.source for citation in part.citations or ())
                links = ", ".join(link(s.url or "", s.title or s.url or s.id) for s in cited)
                return [self._markdown(part, context), links and quiet(f"Cites: {links}")]
            case ReasoningUIPart():
                return [div("rxai-quiet", _folded("Reasoning", self._markdown(part, context)))]
            case ToolUIPart():
                return [self._call(part, context)]
            case FileUIPart() if _INLINE_IMAGE.fullmatch(part.url):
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
                said = (self._content(each, PartContext(is_typed=True))[0] for each in part.parts)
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

    def _call(self, call: ToolUIPart, context: PartContext) -> Node:
        custom, approval = self._custom_card(call), call.approval
        is_asked = approval is not None and not approval.is_automatic
        if custom and not (is_asked and self._has_buttons):
            return custom
        label = state_label(call)
        if context.cut_label and (
            is_in_progress(call) or (label, context.cut_label) == ("called", "stopped")
        ):
            label = context.cut_label
        body: list[Node | None] = [custom]
        if call.state is ToolState.INPUT_STREAMING and len(str(call.raw_input)) > _SPAN:
            # Show long input as raw text. That only grows, so a frame sends just its end.
            body += quiet("Input"), self._value(call.raw_input)
        elif (arguments := call.input) is not None:
            # Never shorten an input that the user is asked to approve.
            body += quiet("Input"), value_block(arguments) if is_asked else self._value(arguments)
        if call.state is ToolState.OUTPUT_AVAILABLE and not custom:
            body += quiet("Output"), self._value(call.output)
        notes = call.error_text, approval and approval.request_reason, approval and approval.reason
        body += (as_typed(note) for note in notes if note)
        badge = f'<span class="rxai-state rxai-{label.split()[0]}">{label}</span>'
        title = f"<code>{escape(call.title or call.tool_name)}</code> {badge}"
        is_open = label != "done" or (is_asked and self._has_buttons)
        decision = _decision(call, context) if is_asked and self._has_buttons else None
        return div("rxai-card", _folded(title, *body, is_open=is_open), decision)


def _decision(call: ToolUIPart, context: PartContext) -> str:
    """The buttons, or the decision that replaces them, so that no other card moves."""
    assert call.approval
    if call.state is ToolState.APPROVAL_REQUESTED and context.can_decide:
        id = call.approval.id
        content = button("Approve", "approve", id=id) + button("Deny", "deny", id=id)
    else:
        content = {True: "Approved.", False: "Denied.", None: "No answer."}[call.approval.approved]
    return f'<div class="rxai-answer" tabindex="-1">{content}</div>'


def speaker(role: str) -> str:
    return f'<div class="rxai-speaker"><b>{escape(role.capitalize())}</b></div>'


def is_in_progress(part: UIPart) -> bool:
    if isinstance(part, ToolUIPart):
        return state_label(part) in ("writing input", "running")
    return isinstance(part, (TextUIPart, ReasoningUIPart)) and part.state == "streaming"


def _depends_on_turn(part: UIPart) -> bool:
    if isinstance(part, ToolUIPart):
        return state_label(part) not in ("done", "failed", "denied")
    return is_in_progress(part)
