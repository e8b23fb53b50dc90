"""For tests: a scripted server, your own backend in process, and the demo server."""

from .asgi import AsgiTransport
from .demo import demo_server
from .scripted import ScriptedTransport

__all__ = ["AsgiTransport", "ScriptedTransport", "demo_server"]
