"""A relayed response as a transcript, for `on_finish`."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import reduce

import attrs

from .._util.callbacks import LOGGED_ERRORS, log, maybe_await
from ..chat import ChatFinishDetails, ChatRequest
from ..chat.details import finish_fields
from ..protocol import ChatConnectionError, ChatSnapshot
from ..protocol.internal import (
    Closed,
    Input,
    Messages,
    Opened,
    Posted,
    ReadOptions,
    ResponseReader,
    Resumed,
    as_chat_error,
    reply_of,
    stopped,
    value,
    with_messages,
)
from .cache import ReportRank, ResponseNumber, ResumeCache


@value
class RelayFinishDetails(ChatFinishDetails):
    """How a relayed response ended.

    `is_abort` is set if the reply ends where the client left. `error` is the real cause, which
    the client was not shown, and `headers` are the upstream's.
    """

    request: ChatRequest = attrs.field(kw_only=True)
    """What the relay was given. Its `conversation_id` names the chat."""


OnFinish = Callable[[RelayFinishDetails], object]


class ClientTranscript:
    """Reads one response as its client does, and gives the result to `on_finish`.

    It is made before the request goes out, since the order of requests is the order of turns.
    """

    def __init__(
        self, cache: ResumeCache, request: ChatRequest, on_finish: OnFinish | None
    ) -> None:
        self._cache, self._request, self._on_finish = cache, request, on_finish
        record = self.record = cache.record(request.conversation_id)
        record.posts += not request.is_resume
        self._turn = record.latest.turn if request.is_resume else record.posts
        self._number = 0
        self._headers: Mapping[str, str] = {}
        self._reader = ResponseReader(ReadOptions())
        self._when_left: ResponseReader | None = None
        self._is_unstorable = False
        self.reply_id: str | None = None
        """The id for a reply that the stream does not name, if it is to be stored."""

    @property
    def is_stored(self) -> bool:
        return self._on_finish is not None

    def open(self, headers: Mapping[str, str]) -> None:
        """The upstream has answered with a stream."""
        request, record = self._request, self.record
        self._headers = headers
        self._number = record.responses = record.responses + 1
        record.latest = max(record.latest, ResponseNumber(self._turn, self._number))
        messages = request.messages or (record.messages if request.is_resume else ())
        # In both cases, what `on_finish` would store as the transcript would wipe out the chat.
        if self._on_finish and request.is_resume and not messages:
            log.warning("on_finish is skipped: give `reconnect` a request with the stored messages")
            self._on_finish = None
        elif self._on_finish and request.lacks_history:
            log.error("on_finish cannot be called: send `request.with_history(stored_messages)`")
            self._on_finish, self._is_unstorable = None, True
        if self._on_finish:
            self._resume(messages) if request.is_resume else self._post(messages)
            self.reply_id = reply_of(self._reader.snapshot).id
        if self._is_latest and request.is_resume:
            record.headers = {**record.headers, **headers}
        elif self._is_latest:
            record.headers, record.reply_id = headers, self.reply_id
            record.messages = messages if self._on_finish else ()

    def add(self, items: Iterable[Input]) -> None:
        if self._on_finish:
            self._reader = reduce(ResponseReader.step, items, self._reader)

    def on_left(self) -> None:
        self._when_left = self._reader

    async def report(self, cause: Exception | None) -> bool:
        """Report what the client has had. Return False if that should be stored, and is not.

        `cause` is what lies behind an `error` chunk of the relay's own.
        """
        return await self._report(self._when_left or self._reader, cause)

    async def report_rest(self, cause: Exception | None) -> None:
        """Report again, if more has come since the client left."""
        if self._when_left and self._when_left is not self._reader:
            await self._report(self._reader, cause)

    def close(self, *, is_finished: bool) -> None:
        if self._is_latest:
            self._cache.settle(self._request.conversation_id, self.record, is_finished=is_finished)

    @property
    def _is_latest(self) -> bool:
        return (self._turn, self._number) == self.record.latest

    def _post(self, messages: Messages) -> None:
        request = self._request
        posted = Posted(messages, request.trigger, request.message_id, str(uuid.uuid4()))
        self.add([posted, Opened()])

    def _resume(self, messages: Messages) -> None:
        new_id = self.record.reply_id
        if not new_id or any(message.id == new_id for message in messages):
            new_id = str(uuid.uuid4())
        self._reader = ResponseReader(ReadOptions(), with_messages(ChatSnapshot(), messages))
        self.add([Resumed(new_id), Opened()])

    async def _report(self, reader: ResponseReader, cause: Exception | None) -> bool:
        record = self.record
        if not (self._on_finish and (details := self._details(reader, cause))):
            return not self._is_unstorable
        rank = ReportRank(self._turn, not (details.is_abort or details.is_error), self._number)
        async with record.reporting:
            # A later turn or a fuller reply is stored by now, or this very reply is, and whole.
            if rank < record.reported or (rank == record.reported and rank.is_whole):
                return True
            if self._turn == record.latest.turn:
                record.messages = details.messages
            try:
                await maybe_await(self._on_finish(details))
            except LOGGED_ERRORS:
                log.exception("on_finish raised")
                return False
            record.reported = rank
        return True

    def _details(
        self, reader: ResponseReader, cause: Exception | None
    ) -> RelayFinishDetails | None:
        # If the reader has had the whole stream, that has finished or failed, and this is ignored.
        leaving = ChatConnectionError("the client has left")
        reader = reader.step(Closed(leaving))
        if reader.state.found_nothing:
            return None
        has_left = reader.state.ending.error is leaving
        snapshot = stopped(reader.snapshot) if has_left else reader.concluded()
        error = as_chat_error(cause) if snapshot.error and cause else snapshot.error
        fields = finish_fields(snapshot, error)
        return RelayFinishDetails(**fields, headers=self._headers, request=self._request)
