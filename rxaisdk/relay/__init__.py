"""Standing between a client and a route, and serving any transport as a route."""

from .server import serve
from .transcripts import RelayFinishDetails
from .transport import Relay

__all__ = ["Relay", "RelayFinishDetails", "serve"]
