"""Calling the user's functions."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("rxaisdk")


# A CancelledError out of plain code is some future's result, and no cancellation of ours.
LOGGED_ERRORS = (Exception, asyncio.CancelledError)


def call_and_log(callback: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return callback(*arguments)
    except LOGGED_ERRORS:
        log.exception("A subscriber or callback raised")
        return None
