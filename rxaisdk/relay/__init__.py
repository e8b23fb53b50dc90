"""Standing between a client and a route, and serving any transport as a route."""

from .ledger import RelayFinishDetails
from .server import serve
from .transport import Relay

__all__ = ["Relay", "RelayFinishDetails", "serve"]
