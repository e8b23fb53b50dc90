"""Transports over the network, on aiohttp."""

from .http import HttpChatTransport
from .text import TextStreamChatTransport
from .websocket.transport import WebSocketChatTransport

__all__ = ["HttpChatTransport", "TextStreamChatTransport", "WebSocketChatTransport"]
