"""What a relay's client has been given, for `on_finish`, and what a later resume will need."""

import asyncio
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from weakref import WeakValueDictionary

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

_MOST_UNFINISHED = 256


@value
class RelayFinishDetails(ChatFinishDetails):
    """How a relayed response ended for its client.

    `is_abort` is set if the client left early. `error` is the real cause, which the client was
    not shown, and `headers` are the upstream's.
    """

    request: ChatRequest = attrs.field(kw_only=True)
    """What the relay was given. Its `conversation_id` names the chat."""


OnFinish = Callable[[RelayFinishDetails], object]


class ChatRecord:
    """What the relay remembers of one chat, since a browser's resume is a bare GET."""

    def __init__(self) -> None:
        self.headers: Mapping[str, str] = {}
        self.messages: Messages = ()
        self.reply_id: str | None = None
        self.turns = self.responses = 0
        self.reported = (0, False, 0)
        """The best that `on_finish` has had: its turn, whether it was whole, and its response."""
        self.reporting = asyncio.Lock()


class ResumeCache:
    """The chats that are streaming, and the latest of those whose response did not finish."""

    def __init__(self) -> None:
        self._records: WeakValueDictionary[str, ChatRecord] = WeakValueDictionary()
        self._unfinished: OrderedDict[str, ChatRecord] = OrderedDict()

    def record(self, chat_id: str) -> ChatRecord:
        return self._records.setdefault(chat_id, ChatRecord())

    def settle(self, chat_id: str, record: ChatRecord, *, is_finished: bool) -> None:
        self._unfinished.pop(chat_id, None)
        if not is_finished:
            self._unfinished[chat_id] = record
            if len(self._unfinished) > _MOST_UNFINISHED:
                self._unfinished.popitem(last=False)


class ClientTranscript:
    """Reads one response as its client does, and gives the result to `on_finish`."""

    def __init__(
        self,
        cache: ResumeCache,
        request: ChatRequest,
        headers: Mapping[str, str],
        on_finish: OnFinish | None,
    ) -> None:
        self._cache, self._request, self._headers = cache, request, headers
        is_resume = request.is_resume
        record = self._record = cache.record(request.conversation_id)
        record.headers = {**record.headers, **headers} if is_resume else headers
        self._turn = record.turns = record.turns + (not is_resume)
        self._number = record.responses = record.responses + 1
        messages = request.messages or (record.messages if is_resume else ())
        if on_finish and is_resume and not messages:
            # The reply alone, stored as the transcript, would wipe out the chat.
            log.warning("on_finish is skipped: give `reconnect` a request with the stored messages")
            on_finish = None
        elif on_finish and request.lacks_history:
            log.warning("on_finish is skipped: send `request.with_history(stored_messages)`")
            on_finish = None
        self._on_finish = on_finish
        self._reader = ResponseReader(ReadOptions())
        self.reply_id: str | None = None
        """The id for a reply that the stream does not name, if it is to be stored."""
        if on_finish:
            self.reply_id = self._resume(messages) if is_resume else self._post(messages)

    def _post(self, messages: Messages) -> str:
        request, record = self._request, self._record
        posted = Posted(messages, request.trigger, request.message_id, str(uuid.uuid4()))
        self.add([posted, Opened()])
        record.messages, record.reply_id = messages, reply_of(self._reader.snapshot).id
        return record.reply_id

    def _resume(self, messages: Messages) -> str:
        new_id = self._record.reply_id
        if not new_id or any(message.id == new_id for message in messages):
            new_id = str(uuid.uuid4())
        self._reader = ResponseReader(ReadOptions(), with_messages(ChatSnapshot(), messages))
        self.add([Resumed(new_id), Opened()])
        return reply_of(self._reader.snapshot).id

    def add(self, items: Iterable[Input]) -> None:
        if self._on_finish:
            self._reader = reduce(ResponseReader.step, items, self._reader)

    async def close(self, cause: Exception | None, *, has_left: bool) -> None:
        """`cause` is what lies behind an `error` chunk of the relay's own."""
        record, chat_id = self._record, self._request.conversation_id
        if self._number == record.responses:
            self._cache.settle(chat_id, record, is_finished=not (cause or has_left))
        details = self._details(cause)
        if details is None or self._on_finish is None:
            return
        rank = self._turn, not (details.is_abort or details.is_error), self._number
        if details.is_abort and rank < record.reported:
            return  # We noticed late that its client had left. A fuller reply is stored by now.
        if rank > record.reported:
            record.reported = rank
        if self._turn == record.turns:
            record.messages = details.messages
        async with record.reporting:
            try:
                await maybe_await(self._on_finish(details))
            except LOGGED_ERRORS:
                log.exception("on_finish raised")

    def _details(self, cause: Exception | None) -> RelayFinishDetails | None:
        # If the client has had the whole stream, that has finished or failed, and this is ignored.
        leaving = ChatConnectionError("the client has left")
        self.add([Closed(leaving)])
        reader = self._reader
        if not self._on_finish or reader.state.found_nothing:
            return None
        has_left = reader.state.ending.error is leaving
        snapshot = stopped(reader.snapshot) if has_left else reader.concluded()
        error = as_chat_error(cause) if snapshot.error and cause else snapshot.error
        fields = finish_fields(snapshot, error)
        return RelayFinishDetails(**fields, headers=self._headers, request=self._request)
