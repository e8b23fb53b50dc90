"""`BlockingChat`. Each method takes its parameters and docstring from the original."""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from operator import attrgetter
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, overload

from reactivex import Observable

from ..chat import ApprovalDecision, ChatController, ChatFinishDetails, Turn
from ..protocol import ChatSnapshot, DataEvent, PendingApproval, UIMessage, UIStreamEvent
from .bridge import ControllerBridge
from .turn import BlockingTurn

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Owner = TypeVar("Owner")


def _like(
    method: Callable[Concatenate[ChatController, P], object],
) -> Callable[[Callable[Concatenate[Owner, ...], R]], Callable[Concatenate[Owner, P], R]]:
    """Give a function the name, parameters and docstring of `method`, and its own result."""

    def decorate(function: Any) -> Any:
        returns = function.__annotations__["return"]
        function.__name__, function.__doc__ = method.__name__, method.__doc__
        function.__annotations__ = {**method.__annotations__, "return": returns}
        function.__signature__ = inspect.signature(method).replace(return_annotation=returns)
        return function

    return decorate


def _waits(
    method: Callable[Concatenate[ChatController, P], Turn],
) -> Callable[Concatenate["BlockingChat", P], ChatSnapshot]:
    def call(self: "BlockingChat", /, *arguments: Any, **options: Any) -> ChatSnapshot:
        return self._bridge.run(lambda chat: method(chat, *arguments, **options))

    return _like(method)(call)


def _streams(
    method: Callable[Concatenate[ChatController, P], Turn],
) -> Callable[Concatenate["Streaming", P], BlockingTurn]:
    def call(self: "Streaming", /, *arguments: Any, **options: Any) -> BlockingTurn:
        run = copy_context().run  # By the time of the `with`, the variables may be another user's.
        return BlockingTurn(self._bridge, lambda chat: run(method, chat, *arguments, **options))

    return _like(method)(call)


def _plain(
    method: Callable[Concatenate[ChatController, P], None],
) -> Callable[Concatenate["BlockingChat", P], None]:
    def call(self: "BlockingChat", /, *arguments: Any, **options: Any) -> None:
        self._bridge.command(lambda chat: method(chat, *arguments, **options))

    return _like(method)(call)


def _submits(
    method: Callable[Concatenate[ChatController, P], Turn | None],
) -> Callable[Concatenate["Background", P], Future[ChatSnapshot]]:
    def call(self: "Background", /, *arguments: Any, **options: Any) -> Future[ChatSnapshot]:
        return self._bridge.submit(lambda chat: method(chat, *arguments, **options))

    return _like(method)(call)


class _Observed(Generic[T]):
    """The controller's observable of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._pick, self.__doc__ = attrgetter(name), getattr(ChatController, name).__doc__

    def __get__(self, chat: "BlockingChat | None", owner: type | None = None) -> Observable[T]:
        return chat._bridge.observe(self._pick) if chat else cast(Observable[T], self)


class Streaming:
    """`chat.streaming`: the methods that send, each with a `BlockingTurn` as its result."""

    def __init__(self, bridge: ControllerBridge) -> None:
        self._bridge = bridge

    send_text = _streams(ChatController.send_text)
    send_message = _streams(ChatController.send_message)
    regenerate = _streams(ChatController.regenerate)
    continue_turn = _streams(ChatController.continue_turn)
    retry_turn = _streams(ChatController.retry_turn)
    resume_stream = _streams(ChatController.resume_stream)
    respond_to_approvals = _streams(ChatController.respond_to_approvals)


class Background:
    """`chat.background`: the chat's commands, for a thread that must never wait, such as a GUI's.

    Each returns at once, and they take effect in the order of the calls. The future has the
    snapshot once the work that the call started has ended and is saved. Cancelling it stops that
    turn. An error in the call, such as an unknown id, is the future's exception, and is logged too.
    """

    def __init__(self, bridge: ControllerBridge) -> None:
        self._bridge = bridge

    send_text = _submits(ChatController.send_text)
    send_message = _submits(ChatController.send_message)
    regenerate = _submits(ChatController.regenerate)
    continue_turn = _submits(ChatController.continue_turn)
    retry_turn = _submits(ChatController.retry_turn)
    resume_stream = _submits(ChatController.resume_stream)
    respond_to_approvals = _submits(ChatController.respond_to_approvals)
    approve = _submits(ChatController.approve)
    deny = _submits(ChatController.deny)
    add_tool_approval_response = _submits(ChatController.add_tool_approval_response)
    add_tool_output = _submits(ChatController.add_tool_output)
    add_tool_output_error = _submits(ChatController.add_tool_output_error)
    stop = _submits(ChatController.stop)
    clear_error = _submits(ChatController.clear_error)
    send_queued = _submits(ChatController.send_queued)
    remove_queued = _submits(ChatController.remove_queued)
    remove_last_exchange = _submits(ChatController.remove_last_exchange)
    switch_version = _submits(ChatController.switch_version)
    seed_messages = _submits(ChatController.seed_messages)

    def idle(self) -> Future[ChatSnapshot]:
        """A future of the snapshot, done when no turn is running or about to run."""
        return self._bridge.submit(ChatController.idle)

    def ensure_saved(self) -> Future[ChatSnapshot]:
        """Wait for `on_checkpoint`, and repeat its last call if that failed."""
        return self._bridge.submit(ChatController.ensure_saved)

    def close(self) -> Future[ChatSnapshot]:
        """Stop the turn, finish saving, complete the observables and release the transport."""
        return self._bridge.submit_close()


class BlockingChat:
    """One conversation, for code without asyncio. Its parameters are `ChatController`'s.

    Each method returns when the work that it started has ended and is saved. A bad argument raises
    in the caller. The methods that send return the snapshot, which has the `error` of a failed
    turn. Ctrl-C stops the turn. `with` is optional, and keeps the transport open between turns.

    Sync `on_checkpoint`, `on_finish`, `on_error` and `on_stop` functions run on the thread that
    waits for the chat. The observables deliver on the shared loop's thread.
    """

    @_like(ChatController.__init__)
    def __init__(self, /, *arguments: Any, **options: Any) -> None:
        self._bridge = ControllerBridge(*arguments, **options)

    @property
    def id(self) -> str:
        """The chat's id, which goes with each request."""
        return self._bridge.controller.id

    @property
    def snapshot(self) -> ChatSnapshot:
        """The latest snapshot."""
        return self._bridge.controller.snapshot

    @property
    def pending_approvals(self) -> tuple[PendingApproval, ...]:
        """The open approvals, which wait for the user's decision."""
        return self._bridge.controller.pending_approvals

    @property
    def streaming(self) -> Streaming:
        """The methods that send, for a `with` block that reads the turn as it comes."""
        return Streaming(self._bridge)

    @property
    def background(self) -> Background:
        """The commands, each of which returns a `concurrent.futures.Future` at once."""
        return Background(self._bridge)

    snapshots = _Observed[ChatSnapshot]()
    events = _Observed[UIStreamEvent]()
    data_events = _Observed[DataEvent]()
    approvals = _Observed[PendingApproval]()
    checkpoints = _Observed[tuple[UIMessage, ...]]()
    finishes = _Observed[ChatFinishDetails]()

    def __repr__(self) -> str:
        return f"<BlockingChat {self.id!r}, {self.snapshot.status}>"

    send_text = _waits(ChatController.send_text)
    send_message = _waits(ChatController.send_message)
    regenerate = _waits(ChatController.regenerate)
    continue_turn = _waits(ChatController.continue_turn)
    retry_turn = _waits(ChatController.retry_turn)
    resume_stream = _waits(ChatController.resume_stream)
    respond_to_approvals = _waits(ChatController.respond_to_approvals)

    add_tool_approval_response = _plain(ChatController.add_tool_approval_response)
    add_tool_output = _plain(ChatController.add_tool_output)
    add_tool_output_error = _plain(ChatController.add_tool_output_error)
    stop = _plain(ChatController.stop)
    clear_error = _plain(ChatController.clear_error)
    send_queued = _plain(ChatController.send_queued)
    remove_queued = _plain(ChatController.remove_queued)
    remove_last_exchange = _plain(ChatController.remove_last_exchange)
    switch_version = _plain(ChatController.switch_version)
    seed_messages = _plain(ChatController.seed_messages)

    # A call takes the first overload. The second is for `subscribe`, which wants a result of None.
    @overload
    def approve(self, approval: PendingApproval) -> ChatSnapshot: ...
    @overload
    def approve(self, approval: PendingApproval) -> None: ...  # type: ignore[overload-cannot-match]
    def approve(self, approval: PendingApproval) -> ChatSnapshot | None:
        """Say yes to `approval`. If nothing else is open, send it and wait for the turn's end."""
        return self._answer(approval, True, None)

    @overload
    def deny(self, approval: PendingApproval, reason: str | None = None) -> ChatSnapshot: ...
    @overload
    def deny(self, approval: PendingApproval) -> None: ...  # type: ignore[overload-cannot-match]
    def deny(self, approval: PendingApproval, reason: str | None = None) -> ChatSnapshot | None:
        """Say no to `approval`, with a `reason` for the model, and wait as `approve` does."""
        return self._answer(approval, False, reason)

    @_like(ChatController.turn)
    def turn(self, /, *arguments: Any, **options: Any) -> Observable[ChatSnapshot]:
        return self._bridge.observe(lambda chat: chat.turn(*arguments, **options))

    def idle(self) -> ChatSnapshot:
        """Wait until no turn is running or about to run, and return the snapshot."""
        return self._bridge.run(ChatController.idle)

    def ensure_saved(self) -> None:
        """Wait for `on_checkpoint`, and repeat its last call if that failed. Raises `ChatError`."""
        self._bridge.run(ChatController.ensure_saved)

    def close(self) -> None:
        """Stop the turn, finish saving, complete the observables and release the transport."""
        self._bridge.close()

    def __enter__(self) -> Self:
        self._bridge.open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._bridge.close(must_wait=False)

    def _answer(self, approval: PendingApproval, is_yes: bool, reason: str | None) -> ChatSnapshot:
        if self._bridge.may_wait():
            decision = ApprovalDecision(approval.approval_id, is_yes, reason)
            return self.respond_to_approvals([decision])
        self._bridge.command(lambda c: c.approve(approval) if is_yes else c.deny(approval, reason))
        return self.snapshot
