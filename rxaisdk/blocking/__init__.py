"""A chat for programs without asyncio: the same controller, on one shared background loop."""

from .background import in_background
from .chat import Background, BlockingChat, Streaming
from .turn import BlockingTurn

__all__ = ["Background", "BlockingChat", "BlockingTurn", "Streaming", "in_background"]
