"""What a UI shows of a chat, with no UI toolkit: its parts, what changed, and safe markup."""

from .diff import ChangeKind, PartChange, changes
from .html import Renderer
from .labels import ProgressReport, progress, status_text
from .parts import PartStatus, PartView, items
from .render import to_html, to_markdown

__all__ = [
    "ChangeKind",
    "PartChange",
    "PartStatus",
    "PartView",
    "ProgressReport",
    "Renderer",
    "changes",
    "items",
    "progress",
    "status_text",
    "to_html",
    "to_markdown",
]
