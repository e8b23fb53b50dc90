"""An item, a message or a snapshot as Markdown or HTML that is safe to pass to a UI toolkit."""

from functools import lru_cache
from threading import Lock
from typing import assert_never

from .._util.callbacks import call_and_log
from .._util.text import printable, well_formed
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
    ToolUIPart,
    UIMessage,
    UnknownUIPart,
)
from ..protocol.internal import is_asking
from .escaping import (
    code_block,
    code_span,
    escaped,
    inline_text,
    markdown_link,
    typed_lines,
    without_formulas,
)
from .html import INLINE_IMAGE, PartRenderer, Renderers, call_notes, call_values, value_text
from .markdown_safe import GrowingMarkdown, safe_markdown
from .parts import EARLIER, PartStatus, PartView, current_states, message_items
from .transcript import EndMark, Transcript, ending_html, turn_ending, unfinished
from .tree import div, serialize

Showable = PartView | UIMessage | ChatSnapshot

# A UI renders a streaming part many times a second, and some render the whole chat each time.
_rewritten = lru_cache(1024)(safe_markdown)


@lru_cache(64)
def _growing_markdown(key: str, is_quoted: bool) -> GrowingMarkdown:
    return GrowingMarkdown(is_quoted)


@lru_cache(64)
def _growing_html(key: str) -> tuple[Lock, PartRenderer]:
    return Lock(), PartRenderer(None)


def _as_snapshot(value: UIMessage | ChatSnapshot) -> ChatSnapshot:
    if not isinstance(value, (UIMessage, ChatSnapshot)):
        raise TypeError(f"expected a PartView, a message or a snapshot, got {type(value).__name__}")
    return ChatSnapshot([value]) if isinstance(value, UIMessage) else value


def to_html(value: Showable, *, renderers: Renderers = None) -> str:
    """`value` as escaped HTML that loads nothing, and in which only http(s) links are clickable.

    Args:
        value: An item, a message or a snapshot. A snapshot also shows who wrote each message, how
            the last turn ended, and the queue.
        renderers: Maps a tool's name to a function that returns the card for a `ToolUIPart`.
    """
    if not isinstance(value, PartView):
        node = div("rxai", *Transcript(renderers).render_with_queue(_as_snapshot(value)))
    elif value.status is PartStatus.STREAMING and not isinstance(value.part, ToolUIPart):
        lock, renderer = _growing_html(value.key)
        with lock:
            node = renderer.render(value)
    else:
        node = PartRenderer(renderers).render(value)
        node = div("rxai-part", *node.children, ending_html(_cut_mark(value)))
    return well_formed(serialize(node))


def to_markdown(value: Showable, *, renderers: Renderers = None) -> str:
    """`value` as Markdown with no raw HTML, no remote image, and only http(s) links.

    Args:
        value: As for `to_html`.
        renderers: As for `to_html`. If one does not return a `str`, the default card is shown.
    """
    if isinstance(value, PartView):
        blocks = [*_item_blocks(value, renderers), _ending_markdown(_cut_mark(value))]
    else:
        blocks = _chat_blocks(_as_snapshot(value), renderers, isinstance(value, ChatSnapshot))
    return without_formulas("\n\n".join(filter(None, blocks)))


def _cut_mark(item: PartView) -> EndMark | None:
    """The mark for a text that was cut short. A call has its own, in its card."""
    is_cut = item.status in (PartStatus.STOPPED, PartStatus.FAILED)
    is_call = isinstance(item.part, ToolUIPart)
    return EndMark(item.label.capitalize()) if is_cut and not is_call else None


def _ending_markdown(ending: EndMark | None) -> str:
    if ending and ending.error:
        return f"**{ending.word}:** {inline_text(str(ending.error))}"
    return f"*{ending.word}.*" if ending else ""


def _chat_blocks(snapshot: ChatSnapshot, renderers: Renderers, has_speakers: bool) -> list[str]:
    blocks, states = [], current_states(snapshot)
    last = len(snapshot.messages) - 1
    for position, message in enumerate(snapshot.messages):
        state = states.get(position, EARLIER)
        blocks.append(f"**{inline_text(message.role.capitalize())}**" if has_speakers else "")
        for item in message_items(snapshot, position, state):
            blocks += _item_blocks(item, renderers)
        if not (position == last and turn_ending(snapshot)):
            blocks.append(_ending_markdown(unfinished(message, state)))
    blocks.append(_ending_markdown(turn_ending(snapshot)))
    return blocks + [f"*Queued:* {typed_lines(message.text)}" for message in snapshot.queued]


def _item_blocks(item: PartView, renderers: Renderers) -> list[str]:
    match part := item.part:
        case TextUIPart() if item.message.role != "assistant":
            return [typed_lines(part.text)]
        case TextUIPart():
            cited = (citation.source for citation in part.citations or ())
            links = ", ".join(markdown_link(s.url or "", s.title or s.url or s.id) for s in cited)
            return [_prose(item, part.text), links and f"Cites: {links}"]
        case ReasoningUIPart():
            return ["*Reasoning*", _prose(item, part.text)]
        case ToolUIPart():
            return _call_blocks(part, item.label, renderers)
        case FileUIPart() | SourceUrlUIPart() | SourceDocumentUIPart():
            return [_reference(part)]
        case DataUIPart():
            return [code_span(part.type), _value_block(part.data)]
        case SteeringMessageUIPart():
            said = (
                typed_lines(p.text) if isinstance(p, TextUIPart) else _reference(p)
                for p in part.parts
            )
            return ["**User**", *said]
        case UnknownUIPart():
            return [code_span(part.type), _value_block(part.to_json())]
        case StepStartUIPart() | CustomUIPart():
            return []
        case _:
            assert_never(part)


def _prose(item: PartView, text: str) -> str:
    is_quoted = isinstance(item.part, ReasoningUIPart)
    if item.status is PartStatus.STREAMING:
        return _growing_markdown(item.key, is_quoted).rewrite(text)
    return _rewritten(text, is_quoted)


def _reference(part: FileUIPart | SourceUrlUIPart | SourceDocumentUIPart) -> str:
    if isinstance(part, SourceDocumentUIPart):
        return f"Source: {inline_text(part.title)}"
    if isinstance(part, SourceUrlUIPart):
        return f"Source: {markdown_link(part.url, part.title or part.url)}"
    if INLINE_IMAGE.fullmatch(part.url):
        return f"![{escaped(part.filename or 'image')}]({part.url})"
    return f"File: {markdown_link(part.url, part.filename or part.media_type)}"


def _value_block(value: object, *, is_whole: bool = False) -> str:
    text, is_cut = value_text(value, is_whole=is_whole)
    text = printable(text).replace("\u2028", "\n").replace("\u2029", "\n")
    return code_block(text, "" if isinstance(value, str) else "json") + "\n\n…" * is_cut


def _call_blocks(call: ToolUIPart, label: str, renderers: Renderers) -> list[str]:
    renderer = (renderers or {}).get(call.tool_name)
    card = renderer and call_and_log(renderer, call)
    custom = safe_markdown(card) if isinstance(card, str) else None
    # The user must see the real input of a call that they are asked to approve.
    if custom is not None and not is_asking(call):
        return [custom]
    blocks = [f"{code_span(call.title or call.tool_name)} · {label}", custom or ""]
    for name, value, is_whole in call_values(call, has_output=custom is None):
        blocks += name, _value_block(value, is_whole=is_whole)
    return blocks + [typed_lines(note) for note in call_notes(call)]
