"""One request, with its reconnects: the pipeline from a transport's bytes to the chat's scan."""

import asyncio
import random
import time
from collections.abc import Callable
from functools import partial

from reactivex import abc
from reactivex.disposable import Disposable

from ..operators import parse_events, sse_lines
from ..operators.metrics import mark_first_event
from ..operators.stage import Inlet
from ..protocol import (
    ChatError,
    ChatHttpError,
    ChatSnapshot,
    DoneEvent,
    ErrorEvent,
    UIStreamEvent,
)
from ..protocol.errors import UnreachableError
from ..protocol.read import after_event
from ..protocol.reducer import stream_error
from . import turns
from .response import GRACE_SECONDS, refusal
from .resume import ResumeOptions, Resumption, StaleStreamError, Update
from .state import Announce, ChatState, Command, Fetch
from .transport import ChatResponse, as_chat_error, close_body

_LONGEST_RETRY_AFTER = 600.0
_LAST_WORDS = {DoneEvent, ErrorEvent}


class _NothingToResumeError(Exception):
    pass


class Fetcher:
    """Does one `Fetch` job. After `cancel`, nothing of it reaches the chat."""

    def __init__(
        self,
        job: Fetch,
        chat: ChatState,
        push: Callable[[UIStreamEvent | Command], None],
        current: Callable[[], ChatSnapshot],
    ) -> None:
        self.settings = chat.settings
        self.received = job.received
        self._job = job
        self._push = push
        self._current = current
        self._earlier_error = chat.snapshot.error
        self._was_cut = not chat.clean
        self._attached = not job.is_resume
        self._cancelled = False
        self._asked_at = 0.0
        self._subscription: abc.DisposableBase = Disposable()
        self._deadline: asyncio.Timeout | None = None

    @property
    def snapshot(self) -> ChatSnapshot:
        return self._current()

    def cancel(self) -> None:
        self._cancelled = True
        self._subscription.dispose()

    def dispatch(self, command: Command) -> None:
        if not self._cancelled:
            self._push(command)

    def show(self, event: UIStreamEvent) -> None:
        received = self.received
        if received.first is None:
            mark_first_event(event, asyncio.get_running_loop().time() - self._asked_at)
        received.add(event)
        push = self._push
        push(event)
        if type(event) in _LAST_WORDS:
            self._await_close()

    def announce(self, event: UIStreamEvent) -> None:
        self.dispatch(lambda chat: chat.effects.append(Announce(event)))

    def update(self, change: Update) -> None:
        def command(chat: ChatState) -> None:
            chat.snapshot = change(chat.snapshot)

        self.dispatch(command)

    async def run(self) -> None:
        self._asked_at = asyncio.get_running_loop().time()
        try:
            error = await self._attempt(resume=self._job.is_resume)
        except _NothingToResumeError:
            error = self._earlier_error if self._attached else None
        else:
            if error and (self._job.is_resume or not isinstance(error, UnreachableError)):
                error = await self._reconnect(error)
        end = turns.end_response if self._attached else turns.end_probe
        self.dispatch(partial(end, error=error))

    async def _reconnect(self, cause: ChatError) -> ChatError | None:
        """Resume until the response ends. Failing that, the turn keeps the error of the cut."""
        policy, error, tries = self.settings.reconnect, cause, 0
        if policy is None or not (isinstance(cause, turns.DISCONNECTS) or self._job.is_resume):
            return cause
        while tries < policy.attempts and _is_passing(error) and not self._cancelled:
            pause = min(policy.delay * 2 ** min(tries, 32), policy.max_delay)
            asked = _retry_after(error)
            if asked > _LONGEST_RETRY_AFTER:
                break
            await asyncio.sleep(max(pause * random.uniform(0.5, 1), asked))
            count = self.received.count
            try:
                outcome = await self._attempt(resume=True)
            except _NothingToResumeError:
                return cause if self._attached else None
            if outcome is None or not (_is_passing(outcome) or isinstance(outcome, ChatHttpError)):
                return outcome
            error, tries = outcome, tries + 1
            if self.received.count > count:
                cause, tries = outcome, 0
        return cause

    async def _attempt(self, *, resume: bool) -> ChatError | None:
        transport, request = self.settings.transport, self._job.request
        try:
            response = await (transport.reconnect if resume else transport.send)(request)
            if response is None and resume:
                raise _NothingToResumeError
            assert response is not None, "send() must return a ChatResponse"
            try:
                if resume and response.status_code == 204:
                    raise _NothingToResumeError
                required = self.settings.require_protocol_header
                return await refusal(
                    response, require_protocol_header=required
                ) or await self._read(response, resume)
            finally:
                await close_body(response.body)
        except _NothingToResumeError:
            raise
        except Exception as error:
            return as_chat_error(error)

    async def _read(self, response: ChatResponse, resume: bool) -> ChatError | None:
        resumption = None
        if resume:
            self.dispatch(turns.attach)
            settings = self.settings
            options = ResumeOptions(
                settings.new_id, settings.resume_is_replay, settings.merge_metadata
            )
            resumption = Resumption(self, options, was_cut=self._was_cut)
        if self._cancelled:
            return None
        self._attached = self._was_cut = True
        errors: list[Exception] = []
        source = self._open_pipeline(resumption, errors.append)
        try:
            await self._pump(response, source, errors)
        finally:
            self._subscription.dispose()
            self._deadline = None
        if resumption:
            resumption.on_end()
        if errors and isinstance(errors[0], StaleStreamError):
            raise _NothingToResumeError
        error = stream_error(self.snapshot, as_chat_error(errors[0]) if errors else None)
        return error and after_event(error, self.received.count)

    def _open_pipeline(
        self, resumption: Resumption | None, on_error: Callable[[Exception], None]
    ) -> abc.ObserverBase[bytes]:
        def on_resumed_event(event: UIStreamEvent) -> None:
            assert resumption
            try:
                resumption.on_event(event)
            except (ChatError, StaleStreamError) as error:
                self._subscription.dispose()
                on_error(error)
            if type(event) in _LAST_WORDS:
                self._await_close()

        limits = self.settings.limits
        body = Inlet[bytes]()
        events = body.pipe(sse_lines(limits=limits), parse_events(limits=limits))
        self._subscription = events.subscribe(
            on_resumed_event if resumption else self.show, on_error
        )
        return body.observer

    async def _pump(
        self, response: ChatResponse, source: abc.ObserverBase[bytes], errors: list[Exception]
    ) -> None:
        """Nothing is awaited between reads: aiohttp drops what it has buffered at a cut."""
        on_next, chunks = source.on_next, aiter(response.body)
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadline = deadline
                async for data in chunks:
                    on_next(data)
                    if errors or self._cancelled:
                        # A subscriber's stop() must land here, not in the middle of the clean-up.
                        await asyncio.sleep(0)
                        break
        except Exception as error:
            self._deadline = None
            if not deadline.expired():
                return source.on_error(as_chat_error(error))
        finally:
            self._deadline = None
            await close_body(chunks)
        source.on_completed()

    def _await_close(self) -> None:
        """Servers save the chat after their last event, so give them a moment to close."""
        if self._deadline and self._deadline.when() is None:
            self._deadline.reschedule(asyncio.get_running_loop().time() + GRACE_SECONDS)


def _is_passing(error: ChatError) -> bool:
    if isinstance(error, ChatHttpError):
        return error.status_code in (408, 425, 429) or error.status_code >= 500
    return isinstance(error, turns.DISCONNECTS)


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
