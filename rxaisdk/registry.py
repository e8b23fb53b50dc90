"""One live chat for each id, which all of an app's tabs and reloads share."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context
from functools import partial
from typing import Generic, TypeVar, cast

from ._util.callbacks import log, maybe_await
from ._util.loops import running_loop
from .blocking import BlockingChat
from .blocking.loop import shared_loop
from .chat import ChatController
from .protocol import ChatError

__all__ = ["ChatLease", "ChatRegistry"]

_LEAST_SECONDS_BETWEEN_SAVES = 5.0

Id = TypeVar("Id", bound=Hashable)
Chat = TypeVar("Chat", bound=ChatController | BlockingChat)


class _Entry(Generic[Chat]):
    def __init__(self) -> None:
        self.chat: Chat | None = None
        self.users = 0
        self.expiry: Future[None] | None = None
        """The wait that ends in closing the chat. It runs while there are no users."""
        self.opening, self.opening_async = threading.Lock(), asyncio.Lock()


class ChatRegistry(Generic[Id, Chat]):
    """Keeps one live chat for each id, so that two pages never overwrite each other's messages.

    Args:
        open_chat: Makes the `ChatController` or `BlockingChat` of an id, with its stored messages.
            It may be async, and `use` then needs `async with`.
        keep: The seconds that a chat stays open after its last use. It is then closed as soon
            as its turn has ended and is saved. One that has queued messages is never closed.
    """

    def __init__(
        self,
        open_chat: Callable[[Id], Chat] | Callable[[Id], Awaitable[Chat]],
        *,
        keep: float = 300,
    ) -> None:
        self._open_chat, self._keep = open_chat, keep
        self._entries: dict[Id, _Entry[Chat]] = {}
        # A `with` block can end in the garbage collector, on a thread that holds this lock.
        self._lock = threading.RLock()

    def use(self, id: Id) -> "ChatLease[Chat]":
        """The chat of `id`, for `with` or `async with`. It is opened if it is not live."""
        return ChatLease(self._hold(id), partial(self._open_chat, id))

    def __contains__(self, id: object) -> bool:
        return id in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    @contextmanager
    def _hold(self, id: Id) -> Iterator[_Entry[Chat]]:
        with self._lock:
            entry = self._entries.setdefault(id, _Entry())
            entry.users += 1
            if entry.expiry:
                entry.expiry.cancel()
        try:
            yield entry
        finally:
            with self._lock:
                entry.users -= 1
                if not entry.users:
                    self._on_unused(id, entry)

    def _on_unused(self, id: Id, entry: _Entry[Chat]) -> None:
        if entry.chat is None:
            del self._entries[id]
        else:
            loop = isinstance(entry.chat, ChatController) and running_loop()
            # An empty context keeps the last user's variables from living as long as the chat.
            entry.expiry = Context().run(
                asyncio.run_coroutine_threadsafe, self._expire(id, entry), loop or shared_loop()
            )

    async def _expire(self, id: Id, entry: _Entry[Chat]) -> None:
        await asyncio.sleep(self._keep)
        chat: ChatController | BlockingChat | None = entry.chat
        assert chat
        while not await _is_saved_when_idle(chat):
            await asyncio.sleep(max(self._keep, _LEAST_SECONDS_BETWEEN_SAVES))
        with self._lock:  # Queued messages are in no checkpoint, so closing would lose them.
            if entry.users or chat.snapshot.queued or self._entries.get(id) is not entry:
                return
            del self._entries[id]
        try:
            if isinstance(chat, BlockingChat):
                chat.background.close()
            else:
                await chat.aclose()
        except Exception:
            log.exception("A chat that is no longer used failed to close")


class ChatLease(Generic[Chat]):
    """What `ChatRegistry.use` returns. The chat stays live at least until the block ends."""

    def __init__(
        self,
        hold: AbstractContextManager[_Entry[Chat]],
        open_chat: Callable[[], Chat | Awaitable[Chat]],
    ) -> None:
        self._hold, self._open_chat = hold, open_chat

    def __enter__(self) -> Chat:
        with ExitStack() as on_failure:
            entry = on_failure.enter_context(self._hold)
            with entry.opening:
                if entry.chat is None:
                    if inspect.iscoroutine(opened := self._open_chat()):
                        opened.close()
                        raise TypeError("open_chat is async, so this needs `async with`")
                    entry.chat = _require_chat(cast(Chat, opened))
            on_failure.pop_all()
            return entry.chat

    async def __aenter__(self) -> Chat:
        with ExitStack() as on_failure:
            entry = on_failure.enter_context(self._hold)
            async with entry.opening_async:
                if entry.chat is None:
                    opened = _require_chat(await maybe_await(self._open_chat()))
                    with entry.opening:  # A plain `with` may have been quicker.
                        entry.chat = entry.chat or opened
            on_failure.pop_all()
            return entry.chat

    def __exit__(self, *exc_info: object) -> None:
        self._hold.__exit__(None, None, None)

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__()


async def _is_saved_when_idle(chat: ChatController | BlockingChat) -> bool:
    try:
        if isinstance(chat, BlockingChat):
            await asyncio.wrap_future(chat.background.idle())
            await asyncio.wrap_future(chat.background.ensure_saved())
        else:
            await chat.idle()
            await chat.ensure_saved()
    except ChatError:  # The chat has logged it.
        return False
    return True


def _require_chat(chat: Chat) -> Chat:
    if not isinstance(chat, (ChatController, BlockingChat)):
        raise TypeError(f"open_chat must return a chat, not {type(chat).__name__}")
    return chat
