"""What a relay's client has been given, for `on_finish`, and what a later resume will need."""

import asyncio
import inspect
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from weakref import WeakValueDictionary

import attrs

from ..chat import ChatFinishDetails, ChatRequest
from ..chat.delivery import HARMLESS, log
from ..chat.transport import as_chat_error, lacks_history
from ..protocol import ChatConnectionError, ChatSnapshot, UIStreamEvent
from ..protocol.model.errors import DISCONNECTS
from ..protocol.model.snapshot import reply_of, with_messages
from ..protocol.model.value import value
from ..protocol.reduce.apply import stopped
from ..protocol.reduce.calls import Messages
from ..protocol.response.fold import Fold
from ..protocol.response.inputs import Closed, Opened, Posted, Resumed, Rules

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


class Entry:
    """One chat. A browser's resume is a bare GET, which brings none of this."""

    def __init__(self) -> None:
        self.headers: Mapping[str, str] = {}
        self.messages: Messages = ()
        self.reply_id: str | None = None
        self.turns = self.responses = 0
        self.reported = (0, False, 0)
        """The best that `on_finish` has had: its turn, whether it was whole, and its response."""
        self.reporting = asyncio.Lock()


class Ledger:
    """The chats that are streaming, and the latest of those whose response did not finish."""

    def __init__(self) -> None:
        self._entries: WeakValueDictionary[str, Entry] = WeakValueDictionary()
        self._unfinished: OrderedDict[str, Entry] = OrderedDict()

    def entry(self, chat_id: str) -> Entry:
        return self._entries.setdefault(chat_id, Entry())

    def settle(self, chat_id: str, entry: Entry, *, is_finished: bool) -> None:
        self._unfinished.pop(chat_id, None)
        if not is_finished:
            self._unfinished[chat_id] = entry
            if len(self._unfinished) > _MOST_UNFINISHED:
                self._unfinished.popitem(last=False)


class Account:
    """One response, read as its client reads it."""

    def __init__(
        self,
        ledger: Ledger,
        request: ChatRequest,
        headers: Mapping[str, str],
        on_finish: OnFinish | None,
        *,
        is_resume: bool,
    ) -> None:
        self._ledger, self._request, self._headers = ledger, request, headers
        entry = self._entry = ledger.entry(request.conversation_id)
        entry.headers = {**entry.headers, **headers} if is_resume else headers
        self._turn = entry.turns = entry.turns + (not is_resume)
        self._number = entry.responses = entry.responses + 1
        messages = request.messages or (entry.messages if is_resume else ())
        if on_finish and is_resume and not messages:
            # The reply alone, stored as the transcript, would wipe out the chat.
            log.warning("on_finish is skipped: give `reconnect` a request with the stored messages")
            on_finish = None
        elif on_finish and lacks_history(request):
            log.warning("on_finish is skipped: send `request.with_history(stored_messages)`")
            on_finish = None
        self._on_finish = on_finish
        self._fold, self._snapshot = Fold(Rules()), ChatSnapshot()
        self.reply_id: str | None = None
        """The id for a reply that the stream does not name, if it is to be stored."""
        if on_finish:
            self.reply_id = self._resume(messages) if is_resume else self._post(messages)

    def _post(self, messages: Messages) -> str:
        request, entry = self._request, self._entry
        posted = Posted(messages, request.trigger, request.message_id, str(uuid.uuid4()))
        self.add([posted, Opened()])
        entry.messages, entry.reply_id = messages, reply_of(self._snapshot).id
        return entry.reply_id

    def _resume(self, messages: Messages) -> str:
        new_id = self._entry.reply_id
        if not new_id or any(message.id == new_id for message in messages):
            new_id = str(uuid.uuid4())
        self._snapshot = with_messages(self._snapshot, messages)
        self.add([Resumed(new_id), Opened()])
        return reply_of(self._snapshot).id

    def add(self, items: Iterable[UIStreamEvent | Posted | Resumed | Opened | Closed]) -> None:
        if self._on_finish:
            snapshot, step = self._snapshot, self._fold.step
            for item in items:
                snapshot, _ = step(snapshot, item)
            self._snapshot = snapshot

    async def close(self, cause: Exception | None, *, has_left: bool) -> None:
        """`cause` is what lies behind an `error` chunk of the relay's own."""
        entry, chat_id = self._entry, self._request.conversation_id
        if self._number == entry.responses:
            self._ledger.settle(chat_id, entry, is_finished=not (cause or has_left))
        details = self._details(cause)
        if details is None or self._on_finish is None:
            return
        rank = self._turn, not (details.is_abort or details.is_error), self._number
        if details.is_abort and rank < entry.reported:
            return  # Its client was found gone late, and what it had must not replace more.
        if rank > entry.reported:
            entry.reported = rank
        if self._turn == entry.turns:
            entry.messages = details.messages
        async with entry.reporting:
            try:
                if inspect.isawaitable(result := self._on_finish(details)):
                    await result
            except HARMLESS:
                log.exception("on_finish raised")

    def _details(self, cause: Exception | None) -> RelayFinishDetails | None:
        # A stream that was given whole has finished or failed, and the fold ignores this.
        leaving = ChatConnectionError("the client has left")
        self.add([Closed(leaving)])
        fold = self._fold
        if not self._on_finish or fold.found_nothing:
            return None
        has_left = fold.ending.error is leaving
        snapshot = stopped(self._snapshot) if has_left else fold.conclude(self._snapshot)
        error = snapshot.error
        if error and cause:
            error = as_chat_error(cause, "an operator")
        return RelayFinishDetails(
            reply_of(snapshot),
            snapshot.messages,
            is_abort=snapshot.last_turn_aborted,
            is_disconnect=isinstance(error, DISCONNECTS),
            is_error=error is not None,
            finish_reason=snapshot.finish_reason,
            error=error,
            headers=self._headers,
            request=self._request,
        )
