"""When a failed request is tried again, and how soon."""

import asyncio
import random
from typing import NamedTuple

import attrs

from ..protocol import ChatError, ChatHttpError
from ..protocol.internal import DISCONNECTS, Ending, UnreachableError, Value, value

_LONGEST_RETRY_AFTER = 600.0


class Pause(NamedTuple):
    backoff: float = 0.0
    """Jitter takes off up to half of this."""
    at_least: float = 0.0

    async def wait(self) -> None:
        await asyncio.sleep(max(self.backoff * random.uniform(0.5, 1), self.at_least))


class Attempt(NamedTuple):
    """The request that is to follow a failed one."""

    is_resume: bool
    tries: int
    pause: Pause


@value
class Backoff(Value):
    attempts: int = attrs.field(default=5, validator=attrs.validators.ge(0))
    """Tries in a row, after the first failure, that may bring nothing new."""
    delay: float = attrs.field(default=0.5, validator=attrs.validators.ge(0))
    """Seconds before the first of them. It doubles with each, and jitter takes off up to half."""
    max_delay: float = attrs.field(default=30.0, validator=attrs.validators.ge(0))
    """The most that the delay grows to."""


@value
class Reconnect(Backoff):
    """Resume automatically after a cut, an idle timeout, or a [DONE] with no `finish`.

    It tries `attempts` times, after `delay` seconds that double up to `max_delay`. The POST is
    never repeated.
    """


@value
class Retry(Backoff):
    """Repeat a POST that the server has surely not acted on: no connection, a 429 or a 503.

    It tries `attempts` more times, after `delay` seconds that double up to `max_delay`.
    """


def next_attempt(
    retry: Retry | None, reconnect: Reconnect | None, was_resume: bool, tries: int, ending: Ending
) -> Attempt | None:
    """What to do after a request has ended in `ending`, with `tries` repeats before it."""
    error = ending.error
    if error is None and not ending.may_go_on:
        return None
    if error and not was_resume and is_safe_to_retry(error):
        pause = _pause_before(retry, tries, error)
        return pause and Attempt(False, tries + 1, pause)
    tries = tries if was_resume and not ending.has_new_events else 0
    pause = _pause_before(reconnect, tries, error)
    may_resume = not error or (
        is_transient(error) if was_resume else isinstance(error, DISCONNECTS)
    )
    return Attempt(True, tries + 1, pause) if pause and may_resume else None


def _pause_before(policy: Backoff | None, tries: int, error: ChatError | None) -> Pause | None:
    """The pause before another try, or None if there is to be none."""
    asked = error.retry_after if isinstance(error, ChatHttpError) else 0.0
    if policy is None or tries >= policy.attempts or asked > _LONGEST_RETRY_AFTER:
        return None
    return Pause(min(policy.delay * 2 ** min(tries, 32), policy.max_delay), asked)


def is_safe_to_retry(error: ChatError) -> bool:
    """Whether the server has surely not acted on the request."""
    is_busy = isinstance(error, ChatHttpError) and error.status_code in (429, 503)
    return is_busy or isinstance(error, UnreachableError)


def is_transient(error: ChatError) -> bool:
    """Whether a resume that fails like this may succeed later."""
    if isinstance(error, ChatHttpError):
        return error.status_code in (408, 425, 429) or error.status_code >= 500
    return isinstance(error, DISCONNECTS)
