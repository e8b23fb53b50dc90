"""What a transport holds open: one for each event loop, and none from a parent process."""

import asyncio
import weakref
from abc import abstractmethod
from typing import Any, Generic, Protocol, Self, TypeVar

from .._util.loops import after_fork, never_collect
from ..chat import ChatTransport


class Closable(Protocol):
    async def close(self) -> None: ...


Resource = TypeVar("Resource", bound=Closable)


class LoopResource(Generic[Resource]):
    """A loop's resource. It lives while a response uses it or that loop is in `async with`."""

    def __init__(self, transport: "PerLoopTransport[Resource]") -> None:
        self.entries = 0
        self._uses = 0
        self._transport = transport
        self._resource: Resource | None = None

    def acquire(self) -> Resource:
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
            opened, self._resource = self._resource, None
            await opened.close()


class PerLoopTransport(ChatTransport, Generic[Resource]):
    """Threads can share it: each loop opens and closes a resource of its own."""

    def __init__(self) -> None:
        self._loop_resources: dict[asyncio.AbstractEventLoop, LoopResource[Resource]] = {}
        _transports[id(self)] = self

    @abstractmethod
    def _open(self) -> Resource:
        """Make the resource of the running loop."""

    def _loop_resource(self) -> LoopResource[Resource]:
        loop = asyncio.get_running_loop()
        resource = self._loop_resources.get(loop)
        if resource is None:
            for other in self._loop_resources.copy():
                if other.is_closed():
                    self._loop_resources.pop(other, None)
            resource = self._loop_resources[loop] = LoopResource(self)
        return resource

    async def __aenter__(self) -> Self:
        self._loop_resource().entries += 1
        return await super().__aenter__()

    async def __aexit__(self, *exc_info: object) -> None:
        resource = self._loop_resource()
        resource.entries = max(resource.entries - 1, 0)
        await super().__aexit__(*exc_info)
        if not resource.entries:  # Other loops may still be inside, but they have their own.
            await resource.close_if_unused()

    async def aclose(self) -> None:
        await self._loop_resource().close_if_unused()


_transports: "weakref.WeakValueDictionary[int, PerLoopTransport[Any]]"
_transports = weakref.WeakValueDictionary()


@after_fork
def _forget_the_parents_resources() -> None:
    for transport in list(_transports.values()):
        inherited, transport._loop_resources = transport._loop_resources, {}
        if any(each._resource is not None for each in inherited.values()):
            never_collect(inherited)
