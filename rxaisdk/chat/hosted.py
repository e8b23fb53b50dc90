"""What a host, such as `BlockingChat`, needs of a controller beyond its public methods."""

import asyncio

from .callbacks import CallbackRunner
from .controller import ChatController


class HostedController(ChatController):
    """A controller that a host runs on an event loop, for callers on other threads."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that commands and subscriptions are handed to."""
        return self._store.loop

    @loop.setter
    def loop(self, loop: asyncio.AbstractEventLoop) -> None:
        self._store.loop = loop

    @property
    def callbacks(self) -> CallbackRunner:
        """The tasks of its async callbacks, and the check for a wait that would deadlock."""
        return self._store.callbacks

    @property
    def is_busy(self) -> bool:
        """Whether a turn is running, or a resume or the predicate may be about to start one."""
        return self._store.state.is_busy

    @property
    def is_saving(self) -> bool:
        """Whether an async `on_checkpoint` is running."""
        return self._store.jobs.is_saving

    async def saved(self) -> None:
        """Wait until the checkpoints so far are saved, and dropped connections closed."""
        await self._store.jobs.settled()

    def raise_if_unsaved(self) -> None:
        """Raise, once, if the latest checkpoint could not be saved."""
        self._store.jobs.raise_if_unsaved()
