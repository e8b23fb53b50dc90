"""Record what a chat sends and receives, load captures, and play them back."""

from .exchange import Exchange, RecordingError
from .recording import Recording
from .transports import RecordingTransport, ReplayTransport

__all__ = ["Exchange", "Recording", "RecordingError", "RecordingTransport", "ReplayTransport"]
