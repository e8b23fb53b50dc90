"""Checking a chat's options when it is made, since some are first used only after a failure."""

from collections.abc import Callable, Mapping
from functools import partial
from types import NoneType
from typing import Any

from ..protocol import Limits
from .backoff import Reconnect, Retry
from .jobs.turn_log import TurnLog


def check_options(
    *,
    transport: object,
    retry: object,
    reconnect: object,
    limits: object,
    tools: object,
    timeout: Any,
) -> None:
    if isinstance(transport, str):
        raise TypeError("pass a transport, such as HttpChatTransport(url), and not a URL")
    _require("retry", retry, (NoneType, Retry), "Retry(), or None")
    _require("reconnect", reconnect, (NoneType, Reconnect), "Reconnect(), or None")
    _require("limits", limits, Limits, "Limits()")
    _require("tools", tools, (NoneType, Mapping), "a dict of functions by name")
    _require("timeout", timeout, (NoneType, int, float), "a number of seconds, or None")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be more than 0 seconds, or None, not {timeout}")


def turn_log_factory(tracer: Any) -> Callable[[str], TurnLog]:
    """What makes the log of each turn. OpenTelemetry is imported only if there is a `tracer`."""
    if tracer is None:
        return TurnLog
    from opentelemetry.trace import Tracer

    from .jobs.traces import TracedTurnLog

    _require("tracer", tracer, Tracer, 'trace.get_tracer("app"), or None')
    return partial(TracedTurnLog, tracer=tracer)


def _require(name: str, given: object, kind: Any, example: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"{name} must be {example}, not {type(given).__name__}")
