"""A chat for programs without asyncio: the same controller, on one shared background loop."""

from .background import in_background
from .chat import Background
from .chat import BlockingChat
from .chat import Streaming
from .turn import BlockingTurn

__all__ = ["Background", "BlockingChat", "BlockingTurn", "Streaming", "in_background"]
