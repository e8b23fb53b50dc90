"""What a UI shows of a chat, with no UI toolkit: its parts, what changed, and safe markup."""

from .diff import ChangeKind
from .diff import PartChange
from .diff import changes
from .html import Renderer
from .labels import ProgressReport
from .labels import progress
from .parts import PartStatus
from .parts import PartView
from .parts import items
from .render import to_html
from .render import to_markdown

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
    "to_html",
    "to_markdown",
]
