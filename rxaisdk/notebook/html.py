"""Messages as HTML. Text stays text, only http(s) links are live, and nothing is fetched."""

import json
import re
from collections.abc import Callable, Mapping
from html import escape
from importlib.resources import files
from typing import Any, assert_never

from .._display.labels import state_label
from .._display.markdown import new_parser, settled_length
from ..chat.delivery import guarded
from ..protocol import (
    ChatSnapshot,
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
    UIMessage,
    UIPart,
    UnknownUIPart,
)
from ..protocol.model.text import well_formed

Renderer = Callable[[ToolUIPart], object]
"""Gives a call's card: Markdown as a str, an object with `_repr_html_`, or None for the default."""

STYLE = f"<style>{files(__package__).joinpath('chat.css').read_text('utf-8')}</style>"

_LIVE_URL = re.compile(r"https?://", re.IGNORECASE)
# No SVG: it can carry scripts, and references to other hosts.
_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp|avif);base64,[A-Za-z0-9+/=]+")
_LONGEST_JSON = 5000


def _link(url: str, label: str) -> str:
    if not _LIVE_URL.match(url):
        return escape(label)
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">{escape(label)}</a>'


def _image_as_link(self: Any, tokens: Any, index: int, *_: Any) -> str:
    url = tokens[index].attrs["src"]
    return _link(url, f"image: {tokens[index].content or url}")


def _open_link(self: Any, tokens: Any, index: int, *_: Any) -> str:
    return _link(tokens[index].attrs["href"], "").removesuffix("</a>") or "<a>"


_parser = new_parser()
_parser.add_render_rule("image", _image_as_link)
_parser.add_render_rule("link_open", _open_link)


def _markdown(text: str) -> str:
    return str(_parser.render(text))


def json_block(data: Any, *, whole: bool = False) -> str:
    text = json.dumps(data, ensure_ascii=False)
    if 80 < len(text) <= _LONGEST_JSON:
        text = json.dumps(data, ensure_ascii=False, indent=2)
    if len(text) > _LONGEST_JSON and not whole:
        text = f"{text[:_LONGEST_JSON]}… and {len(text) - _LONGEST_JSON:,} more characters"
    return f"<pre>{escape(text)}</pre>"


def _folded(summary: str, body: str, css: str, *, is_open: bool = False) -> str:
    return f'<details class="{css}"{" open" * is_open}><summary>{summary}</summary>{body}</details>'


def _quiet(content: str) -> str:
    return f'<div class="rxai-quiet">{content}</div>'


def wrap(content: str) -> str:
    # MathJax would otherwise typeset a model's text, `\href` and all.
    return well_formed(f'<div class="rxai tex2jax_ignore mathjax_ignore">{content}</div>')


def status_html(snapshot: ChatSnapshot) -> str:
    lines = [_quiet(f"Queued: {escape(message.text)}") for message in snapshot.queued]
    if snapshot.error:
        lines.append(f'<div class="rxai-card rxai-failed">{escape(str(snapshot.error))}</div>')
    elif snapshot.is_streaming or snapshot.last_turn_aborted:
        lines.append(_quiet("…" if snapshot.is_streaming else "Stopped."))
    return "".join(lines)


class MessageView:
    """Renders the versions of one message, and does again only what has changed."""

    def __init__(self, renderers: Mapping[str, Renderer]) -> None:
        self._renderers = renderers
        self._message: UIMessage | None = None
        self._html = ""
        self._parts: dict[int, tuple[UIPart, str]] = {}
        self._settled: dict[int, tuple[str, str]] = {}  # Of streaming text: the source, its HTML.

    def render(self, message: UIMessage) -> str:
        if message is not self._message:
            for index, part in enumerate(message.parts):
                if index not in self._parts or self._parts[index][0] is not part:
                    self._parts[index] = (part, self._part(index, part))
            body = "".join(self._parts[index][1] for index in range(len(message.parts)))
            self._message, self._html = (
                message,
                f'<div class="rxai-{escape(message.role)}">{body}</div>',
            )
        return self._html

    def _text(self, index: int, part: TextUIPart | ReasoningUIPart) -> str:
        text = part.text
        source, html = self._settled.pop(index, ("", ""))
        if part.state != "streaming":
            return _markdown(text)
        if not text.startswith(source):
            source, html = "", ""
        end = len(source) + settled_length(text[len(source) :])
        html += _markdown(text[len(source) : end])
        self._settled[index] = (text[:end], html)
        return html + _markdown(text[end:])

    def _part(self, index: int, part: UIPart) -> str:
        match part:
            case TextUIPart():
                cited = (citation.source for citation in part.citations or ())
                links = ", ".join(_link(s.url or "", s.title or s.url or s.id) for s in cited)
                return self._text(index, part) + (_quiet(f"Cites: {links}") if links else "")
            case ReasoningUIPart():
                return _folded("Reasoning", self._text(index, part), "rxai-quiet")
            case ToolUIPart():
                return self._custom_card(part) or _card(part)
            case FileUIPart() if _INLINE_IMAGE.fullmatch(part.url):
                return f'<div><img src="{part.url}" alt="{escape(part.filename or "image")}"></div>'
            case FileUIPart():
                return _quiet("File: " + _link(part.url, part.filename or part.media_type))
            case SourceUrlUIPart():
                return _quiet("Source: " + _link(part.url, part.title or part.url))
            case SourceDocumentUIPart():
                return _quiet("Source: " + escape(part.title))
            case DataUIPart():
                return _folded(escape(part.type), json_block(part.data), "rxai-card", is_open=True)
            case SteeringMessageUIPart():
                return MessageView({}).render(UIMessage(part.id, "user", part.parts))
            case StepStartUIPart() | CustomUIPart():
                return ""
            case UnknownUIPart():
                return _folded(escape(part.type), json_block(part.to_json()), "rxai-quiet")
            case _:
                assert_never(part)

    def _custom_card(self, call: ToolUIPart) -> str | None:
        renderer = self._renderers.get(call.tool_name)
        card: Any = renderer and guarded(renderer, call)
        if card is None:
            return None
        return str(card._repr_html_()) if hasattr(card, "_repr_html_") else _markdown(str(card))


def _card(call: ToolUIPart) -> str:
    label = state_label(call)
    badge = f'<span class="rxai-state rxai-{label.split()[0]}">{label}</span>'
    body = "" if (arguments := call.input) is None else _quiet("Input") + json_block(arguments)
    if call.state is ToolState.OUTPUT_AVAILABLE:
        body += _quiet("Output") + json_block(call.output)
    approval = call.approval
    if note := call.error_text or (approval and (approval.reason or approval.request_reason)):
        body += f"<p>{escape(note)}</p>"
    title = f"<code>{escape(call.title or call.tool_name)}</code>{badge}"
    return _folded(title, body, "rxai-card", is_open=label != "done")


class TranscriptView:
    def __init__(self, renderers: Mapping[str, Renderer] | None) -> None:
        self._renderers = renderers or {}
        self._views: list[MessageView] = []

    def messages(self, snapshot: ChatSnapshot) -> list[str]:
        messages = snapshot.messages
        del self._views[len(messages) :]
        self._views += [MessageView(self._renderers) for _ in messages[len(self._views) :]]
        return [view.render(message) for view, message in zip(self._views, messages, strict=True)]

    def render(self, snapshot: ChatSnapshot) -> str:
        return STYLE + wrap("".join(self.messages(snapshot)) + status_html(snapshot))
