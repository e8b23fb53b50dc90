"""For tests: a scripted server, your own backend in process, a stream check, the demo server."""

from .asgi import AsgiTransport
from .check import check_stream, check_transport
from .demo import demo_server
from .golden import normalize
from .report import CheckReport, Finding
from .scripted import ScriptedTransport

__all__ = [
    "AsgiTransport",
    "CheckReport",
    "Finding",
    "ScriptedTransport",
    "check_stream",
    "check_transport",
    "demo_server",
    "normalize",
]
