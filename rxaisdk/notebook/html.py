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

# No SVG: it can carry scripts, and references to other hosts.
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
    # An untrusted notebook drops the style sheet, and some viewers drop `style` as well.
    return f'<div style="white-space: pre-wrap">{"<br>".join(escape(text).split(chr(10)))}</div>'


def value_block(value: Any, more: str | None = None) -> Element:
    """`value` as indented JSON, or a str as it is. With `more`, a very long one ends in that."""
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
    halted: str | None = None
    """The word for a call that is under way, if nothing more will come of it."""
    can_answer: bool = False


class PartView:
    """Renders the versions of the part at one place, and does again only what has changed."""

    def __init__(self, renderers: Renderers, place: tuple[int, int], has_buttons: bool) -> None:
        self._renderers, self._place, self._has_buttons = renderers or {}, place, has_buttons
        self._is_whole = False
        self._prose: MarkdownRenderer | None = None
        self._part: UIPart | None = None
        self._setting = PartContext()
        self._node = div("")

    def render(self, part: UIPart, setting: PartContext) -> Element:
        if part is not self._part or setting is not self._setting:
            looks_same = setting == self._setting or not _depends_on_turn(part)
            if not (looks_same and setting.is_typed == self._setting.is_typed and self._is(part)):
                self._node = div("rxai-part", *self._content(part, setting))
            self._part, self._setting = part, setting
        return self._node

    def _is(self, part: UIPart) -> bool:
        return part is self._part or (not is_under_way(part) and part == self._part)

    def show_whole(self) -> None:
        self._is_whole, self._part = True, None

    def _value(self, value: Any) -> Element:
        if self._has_buttons:
            more = quiet("… " + button("Show all", "expand", place=self._place))
        else:
            more = quiet(
                "… The rest is in <code>messages[{}].parts[{}]</code>.".format(*self._place)
            )
        return value_block(value, None if self._is_whole else more)

    def _markdown(self, part: TextUIPart | ReasoningUIPart, setting: PartContext) -> Element:
        self._prose = self._prose or MarkdownRenderer()
        return self._prose.render(
            part.text, is_final=not is_under_way(part) or bool(setting.halted)
        )

    def _content(self, part: UIPart, setting: PartContext) -> list[Node | None]:
        match part:
            case TextUIPart() if setting.is_typed:
                return [as_typed(part.text)]
            case TextUIPart():
                cited = (citation.source for citation in part.citations or ())
                links = ", ".join(link(s.url or "", s.title or s.url or s.id) for s in cited)
                return [self._markdown(part, setting), links and quiet(f"Cites: {links}")]
            case ReasoningUIPart():
                return [div("rxai-quiet", _folded("Reasoning", self._markdown(part, setting)))]
            case ToolUIPart():
                return [self._call(part, setting)]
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

    def _call(self, call: ToolUIPart, setting: PartContext) -> Node:
        custom, approval = self._custom_card(call), call.approval
        is_asked = approval is not None and not approval.is_automatic
        if custom and not (is_asked and self._has_buttons):
            return custom
        label = state_label(call)
        if setting.halted and (
            is_under_way(call) or (label, setting.halted) == ("called", "stopped")
        ):
            label = setting.halted
        body: list[Node | None] = [custom]
        if call.state is ToolState.INPUT_STREAMING and len(str(call.raw_input)) > _SPAN:
            body += quiet("Input"), self._value(call.raw_input)  # It only grows, so is cheap.
        elif (arguments := call.input) is not None:
            # All of it where the user is asked to agree to it.
            body += quiet("Input"), value_block(arguments) if is_asked else self._value(arguments)
        if call.state is ToolState.OUTPUT_AVAILABLE and not custom:
            body += quiet("Output"), self._value(call.output)
        notes = call.error_text, approval and approval.request_reason, approval and approval.reason
        body += (as_typed(note) for note in notes if note)
        badge = f'<span class="rxai-state rxai-{label.split()[0]}">{label}</span>'
        title = f"<code>{escape(call.title or call.tool_name)}</code> {badge}"
        is_open = label != "done" or (is_asked and self._has_buttons)
        answer = _answer(call, setting) if is_asked and self._has_buttons else None
        return div("rxai-card", _folded(title, *body, is_open=is_open), answer)


def _answer(call: ToolUIPart, setting: PartContext) -> str:
    """The buttons, and later the answer in their place, so that no other card moves."""
    assert call.approval
    if call.state is ToolState.APPROVAL_REQUESTED and setting.can_answer:
        id = call.approval.id
        content = button("Approve", "approve", id=id) + button("Deny", "deny", id=id)
    else:
        content = {True: "Approved.", False: "Denied.", None: "No answer."}[call.approval.approved]
    return f'<div class="rxai-answer" tabindex="-1">{content}</div>'


def speaker(role: str) -> str:
    return f'<div class="rxai-speaker"><b>{escape(role.capitalize())}</b></div>'


def is_under_way(part: UIPart) -> bool:
    if isinstance(part, ToolUIPart):
        return state_label(part) in ("writing input", "running")
    return isinstance(part, (TextUIPart, ReasoningUIPart)) and part.state == "streaming"


def _depends_on_turn(part: UIPart) -> bool:
    if isinstance(part, ToolUIPart):
        return state_label(part) not in ("done", "failed", "denied")
    return is_under_way(part)
