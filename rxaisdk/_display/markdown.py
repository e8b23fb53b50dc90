"""Markdown that is still growing: the blocks that have settled need rendering only once."""

from markdown_it import MarkdownIt


def new_parser() -> MarkdownIt:
    """Raw HTML is off, so whatever a model writes stays text."""
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


parser = new_parser()
_blocks = new_parser().disable("inline")


def settled_length(text: str) -> int:
    """The length of the whole blocks at the start of `text` that more text cannot change."""
    whole_lines = text[: text.rfind("\n") + 1].replace("\r", " ")
    starts = [token.map[0] for token in _blocks.parse(whole_lines) if token.map and not token.level]
    if len(starts) < 2:
        return 0
    return sum(len(line) + 1 for line in whole_lines.split("\n", starts[-1])[:-1])
