"""The classes that have moved since a release, so that its pickles still load."""

import sys
from functools import partial
from types import ModuleType
from typing import Any


class _RequestNotes(dict[str, Any]):
    """What a `ChatRequest` of 0.2.0 had in place of `context`. Loading drops it."""


_MOVED = {
    "chat.inputs": {"ApprovalDecision": "rxaisdk:ApprovalDecision"},
    "chat.notes": {"Notes": f"{__name__}:_RequestNotes"},
    "chat.state": {"ChatFinishDetails": "rxaisdk:ChatFinishDetails"},
    "relay.ledger": {"RelayFinishDetails": "rxaisdk.relay:RelayFinishDetails"},
}


def _find(moved: dict[str, str], name: str) -> Any:
    if name not in moved:
        raise AttributeError(name)
    import pkgutil

    return pkgutil.resolve_name(moved[name])


def register_moved_classes() -> None:
    """Let pickle find each class in its old module. Nothing is imported until it looks."""
    for old, moved in _MOVED.items():
        module = sys.modules.setdefault(f"rxaisdk.{old}", ModuleType(f"rxaisdk.{old}"))
        vars(module)["__getattr__"] = partial(_find, moved)
