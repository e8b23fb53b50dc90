"""A reactive client for the AI SDK UI Message Stream protocol."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _pickles
from .chat import *  # noqa: F403
from .operators.iterate import iterate as iterate
from .protocol import *  # noqa: F403

_pickles.register_moved_classes()

_ON_DEMAND = (
    "view",
    "transports",
    "view",
    "recording",
    "blocking",
    "relay",
    "batch",
    "registry",
    "testing",
    "notebook",
)

# A type checker follows the stars. With `__getattr__` in view, it would accept any name.
if not TYPE_CHECKING:
    from . import chat, protocol

    __all__ = sorted([*chat.__all__, *protocol.__all__, "iterate"])

    def __getattr__(name: str) -> ModuleType:
        # `rxaisdk.testing` and the like work after a bare import, and cost nothing until then.
        if name in _ON_DEMAND:
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *_ON_DEMAND, "operators"]
