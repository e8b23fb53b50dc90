"""Transports over the network, on aiohttp."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["HttpChatTransport", "TextStreamChatTransport", "WebSocketChatTransport"]

if TYPE_CHECKING:
    from .http import HttpChatTransport
    from .text import TextStreamChatTransport
    from .websocket import WebSocketChatTransport
else:
    _MODULES = dict(zip(__all__, (".http", ".text", ".websocket"), strict=True))

    def __getattr__(name):
        # aiohttp is slow to load, and `AsgiTransport` needs only the modules that do without it.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__():
        return __all__
