"""One request, and the reconnects that follow it."""

import asyncio
import random
import time
from functools import partial

from ..protocol import ChatError, ChatHttpError
from ..protocol.model.errors import DISCONNECTS, UnreachableError
from . import turns
from .feed import ChatFeed
from .response import refusal
from .resume import NothingToResumeError, ResumeOptions, Resumption
from .state import ChatState, Fetch
from .transport import ChatResponse, as_chat_error, close_body

_LONGEST_RETRY_AFTER = 600.0


class Fetcher:
    """Does one `Fetch` job."""

    def __init__(self, job: Fetch, chat: ChatState, feed: ChatFeed) -> None:
        self._job = job
        self._feed = feed
        self._settings = chat.settings
        self._earlier_error = chat.snapshot.error
        self._was_cut = not chat.clean
        self._attached = not job.is_resume

    async def run(self) -> None:
        try:
            error = await self._attempt(resume=self._job.is_resume)
        except NothingToResumeError:
            error = self._earlier_error if self._attached else None
        else:
            if error and (self._job.is_resume or not isinstance(error, UnreachableError)):
                error = await self._reconnect(error)
        end = turns.end_response if self._attached else turns.end_probe
        self._feed.dispatch(partial(end, error=error))

    async def _reconnect(self, cause: ChatError) -> ChatError | None:
        """Resume until the response ends. Failing that, the turn keeps the error of the cut."""
        policy, error, tries = self._settings.reconnect, cause, 0
        if policy is None or not (isinstance(cause, DISCONNECTS) or self._job.is_resume):
            return cause
        while tries < policy.attempts and _is_passing(error) and not self._feed.is_cancelled:
            pause = min(policy.delay * 2 ** min(tries, 32), policy.max_delay)
            asked = _retry_after(error)
            if asked > _LONGEST_RETRY_AFTER:
                break
            await asyncio.sleep(max(pause * random.uniform(0.5, 1), asked))
            count = self._job.received.count
            try:
                outcome = await self._attempt(resume=True)
            except NothingToResumeError:
                return cause if self._attached else None
            if outcome is None or not (_is_passing(outcome) or isinstance(outcome, ChatHttpError)):
                return outcome
            error, tries = outcome, tries + 1
            if self._job.received.count > count:
                cause, tries = outcome, 0
        return cause

    async def _attempt(self, *, resume: bool) -> ChatError | None:
        transport, request = self._settings.transport, self._job.request
        try:
            response = await (transport.reconnect if resume else transport.send)(request)
            if response is None:
                raise NothingToResumeError if resume else TypeError("send() returned None")
            try:
                return await self._read(response, resume)
            finally:
                await close_body(response.body)
        except NothingToResumeError:
            raise
        except Exception as error:
            return as_chat_error(error)

    async def _read(self, response: ChatResponse, resume: bool) -> ChatError | None:
        settings, resumption = self._settings, None
        if resume and response.status_code == 204:
            raise NothingToResumeError
        if error := await refusal(
            response, require_protocol_header=settings.require_protocol_header
        ):
            return error
        if resume:
            self._feed.dispatch(turns.attach)
            options = ResumeOptions(
                settings.new_id, settings.resume_is_replay, settings.merge_metadata
            )
            resumption = Resumption(self._feed, options, was_cut=self._was_cut)
        self._attached = self._was_cut = True
        return await self._feed.read(response.body, settings.limits, resumption)


def _is_passing(error: ChatError) -> bool:
    if isinstance(error, ChatHttpError):
        return error.status_code in (408, 425, 429) or error.status_code >= 500
    return isinstance(error, DISCONNECTS)


def _retry_after(error: ChatError) -> float:
    """The seconds that a Retry-After header asks for."""
    from email.utils import parsedate_to_datetime

    text = error.headers.get("retry-after", "") if isinstance(error, ChatHttpError) else ""
    try:
        return (
            float(text)
            if text[:1].isdigit()
            else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except ValueError:
        return 0.0
