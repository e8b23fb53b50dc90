"""Record what a chat sends and receives, load captures, and play them back."""

from .exchange import Exchange
from .exchange import RecordingError
from .recording import Recording
from .transports import RecordingTransport
from .transports import ReplayTransport

__all__ = ["Exchange", "Recording", "RecordingError", "RecordingTransport", "ReplayTransport"]
