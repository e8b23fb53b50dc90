"""A chat and a relay for programs without asyncio, on one shared background loop."""

from .background import in_background
from .chat import Background, BlockingChat, Streaming
from .relay import BlockingBody, BlockingRelay, BlockingResponse
from .turn import BlockingTurn

__all__ = [
    "Background",
    "BlockingBody",
    "BlockingChat",
    "BlockingRelay",
    "BlockingResponse",
    "BlockingTurn",
    "Streaming",
    "in_background",
]
