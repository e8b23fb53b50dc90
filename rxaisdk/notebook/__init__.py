"""Chats in notebooks. Once this is imported, messages and snapshots display as a chat."""

try:
    from ..view import Renderer
    from .display import LiveView, live, show
    from .explorer import Explorer, explore
    from .latency import latency
    from .timeline import timeline
    from .widget import ChatWidget
except ModuleNotFoundError as error:
    raise ImportError(
        f"rxaisdk.notebook needs {error.name}: install the `notebook` extra"
    ) from error

__all__ = [
    "ChatWidget",
    "Explorer",
    "LiveView",
    "Renderer",
    "explore",
    "latency",
    "live",
    "show",
    "timeline",
]
