"""What a transport holds open: one for each event loop, and none from a parent process."""

import asyncio
import os
import weakref
from abc import abstractmethod
from typing import Any, Generic, Protocol, Self, TypeVar

from ..chat import ChatTransport


class Closable(Protocol):
    async def close(self) -> None: ...


T = TypeVar("T", bound=Closable)


class Share(Generic[T]):
    """A loop's resource. It lives while a response uses it or that loop is in `async with`."""

    def __init__(self, transport: "PerLoopTransport[T]") -> None:
        self.entries = 0
        self._uses = 0
        self._transport = transport
        self._resource: T | None = None

    def acquire(self) -> T:
        if self._resource is None:
            self._resource = self._transport._open()
        self._uses += 1
        return self._resource

    async def release(self) -> None:
        self._uses -= 1
        if not self.entries:
            await self.close_if_unused()

    async def close_if_unused(self) -> None:
        if not self._uses and self._resource is not None:
            resource, self._resource = self._resource, None
            await resource.close()


class PerLoopTransport(ChatTransport, Generic[T]):
    """Threads can share it: each loop opens and closes a resource of its own."""

    def __init__(self) -> None:
        self._shares: dict[asyncio.AbstractEventLoop, Share[T]] = {}
        _transports[id(self)] = self

    @abstractmethod
    def _open(self) -> T:
        """Make the resource of the running loop."""

    def _share(self) -> Share[T]:
        loop = asyncio.get_running_loop()
        share = self._shares.get(loop)
        if share is None:
            for other in self._shares.copy():
                if other.is_closed():
                    self._shares.pop(other, None)
            share = self._shares[loop] = Share(self)
        return share

    async def __aenter__(self) -> Self:
        self._share().entries += 1
        return await super().__aenter__()

    async def __aexit__(self, *exc_info: object) -> None:
        share = self._share()
        share.entries = max(share.entries - 1, 0)
        await super().__aexit__(*exc_info)
        if not share.entries:  # Though other loops may still be inside.
            await share.close_if_unused()

    async def aclose(self) -> None:
        await self._share().close_if_unused()


_transports: "weakref.WeakValueDictionary[int, PerLoopTransport[Any]]"
_transports = weakref.WeakValueDictionary()


def _disown_the_parents() -> None:
    for transport in list(_transports.values()):
        shares, transport._shares = transport._shares, {}
        if any(share._resource is not None for share in shares.values()):
            import ctypes

            # Never to be collected, not even at exit: a finalizer would take the sockets out of
            # the selector that the parent shares, and the parent would hear no more from them.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(shares))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_the_parents)
