"""What a relay remembers of each chat, since a browser's resume is a bare GET."""

import asyncio
from collections.abc import Mapping
from contextvars import Context
from typing import NamedTuple
from weakref import WeakValueDictionary

from ..protocol.internal import Messages, dumps

_MOST_CHATS = 256
_MOST_BYTES = 32 * 2**20
_LONGEST_SECONDS = 15 * 60.0


class ResponseNumber(NamedTuple):
    """Orders the responses of one chat. A resume has the turn of the post that it resumes."""

    turn: int = 0
    response: int = 0


class ReportRank(NamedTuple):
    """Orders the calls of `on_finish`, so that a lower one never overwrites a higher one."""

    turn: int = 0
    is_whole: bool = False
    response: int = 0


class ChatRecord:
    """One chat. It lives while a request for it is under way, or the cache keeps it."""

    def __init__(self) -> None:
        self.headers: Mapping[str, str] = {}
        self.messages: Messages = ()
        self.reply_id: str | None = None
        self.posts = self.responses = 0
        self.latest = ResponseNumber()
        """The last response of the last turn that has brought a stream."""
        self.reported = ReportRank()
        """The highest that `on_finish` has been called with."""
        self.reporting = asyncio.Lock()


class _Kept(NamedTuple):
    record: ChatRecord
    size: int
    expiry: asyncio.TimerHandle


class ResumeCache:
    """The chats that are streaming and, for a while, those whose response did not finish."""

    def __init__(self) -> None:
        self._records: WeakValueDictionary[str, ChatRecord] = WeakValueDictionary()
        self._unfinished: dict[str, _Kept] = {}

    def record(self, chat_id: str) -> ChatRecord:
        return self._records.setdefault(chat_id, ChatRecord())

    def settle(self, chat_id: str, record: ChatRecord, *, is_finished: bool) -> None:
        """The chat's last response has ended."""
        self._forget(chat_id)
        if is_finished:
            return
        size = len(dumps(record.messages).encode(errors="replace"))
        if size > _MOST_BYTES:
            record.messages, size = (), 0
        # The timer gets an empty context, or it would keep the request's variables alive.
        expiry = asyncio.get_running_loop().call_later(
            _LONGEST_SECONDS, self._forget, chat_id, context=Context()
        )
        self._unfinished[chat_id] = _Kept(record, size, expiry)
        total = 0
        for count, (other, kept) in enumerate(reversed(self._unfinished.copy().items())):
            total += kept.size
            if count >= _MOST_CHATS or total > _MOST_BYTES:
                self._forget(other)

    def _forget(self, chat_id: str) -> None:
        if kept := self._unfinished.pop(chat_id, None):
            kept.expiry.cancel()
