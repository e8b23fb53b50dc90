"""Transports over the network, on aiohttp."""

from .data_stream import DataStreamChatTransport
from .http import HttpChatTransport
from .text import TextStreamChatTransport
from .websocket.transport import WebSocketChatTransport

__all__ = [
    "DataStreamChatTransport",
    "HttpChatTransport",
    "TextStreamChatTransport",
    "WebSocketChatTransport",
]
