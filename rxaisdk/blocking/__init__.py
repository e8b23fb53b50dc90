"""A chat for programs without asyncio: the same controller, on one shared background loop."""

from .background import in_background
from .chat import BlockingChat, Streaming
from .turn import BlockingTurn

__all__ = ["BlockingChat", "BlockingTurn", "Streaming", "in_background"]
