"""The public face of a chat. Each method turns into one command for the scan."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from typing import Any, Self

from reactivex import Observable, abc
from reactivex.disposable import CompositeDisposable, Disposable

from .._util.loops import await_on, call_on
from ..operators.chain import EventOperator, require_operators
from ..operators.stage import join
from ..protocol import (
    ChatError,
    ChatSnapshot,
    DataEvent,
    Limits,
    PendingApproval,
    ToolOutputAvailableEvent,
    ToolOutputErrorEvent,
    UIMessage,
    UIPart,
    UIStreamEvent,
)
from ..protocol.internal import (
    DEFAULT_LIMITS,
    MergeMetadata,
    ReadOptions,
    ToolResult,
    as_transcript,
    copy_json,
    deep_merge,
)
from .backoff import Reconnect, Retry
from .details import ApprovalDecision, ChatFinishDetails
from .jobs.runner import ChatIO, Predicate
from .jobs.tools import ClientTool
from .options import check_options, turn_log_factory
from .outgoing import Attachment, as_message, text_message
from .pipeline import ChatPipeline
from .request import lowercase
from .state import commands
from .state.chat_state import SendOptions, Settings
from .state.commands import Command
from .state.effects import TurnId
from .transport import ChatTransport
from .turn.handle import Turn, returns_turn
from .turn.tracker import MakeCommand, TurnTracker

Body = Mapping[str, Any] | None
Headers = Mapping[str, str] | None
MakeOptions = Callable[[], SendOptions]


def random_id() -> str:
    """A version 4 UUID. A new chat needs three, and `uuid.uuid4` takes three times as long."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


class ChatController:
    """One conversation with a route. Its methods send, and its observables show what happens.

    The methods that send return a `Turn`, and take `extra_body` and `extra_headers` for the
    request. A failed turn is in its snapshot's `status` and `error`, and is not raised. A bad
    argument, such as an unknown id, raises `ValueError` before anything changes. The methods that
    are not awaited, such as `stop`, are safe inside a subscriber and on any thread.

    Args:
        transport: What carries the requests, such as `HttpChatTransport(url)`.
        id: The chat's id. By default a new one.
        messages: The transcript so far.
        id_generator: Makes ids. By default they are UUIDs.
        on_finish: Called at the end of each turn. It may be async, as may the next three.
        on_error: Called with the error of each turn or resume that fails.
        on_stop: Called when the user stops a turn, so that a resumable run can be cancelled.
        on_checkpoint: Called with each of `checkpoints`, one call at a time.
        operators: Rx operators that change each response's events before the chat sees them.
        infer_approval_on_finish: Treat a call that is open at the end as awaiting approval.
        tools: Client tools by name: functions of a call's input.
        send_automatically_when: Takes the transcript, and returns whether to send it. May be async.
        reconnect: Resume automatically after a cut.
        retry: Repeat a POST that the server has surely not acted on.
        resume_is_replay: Whether a resumed stream that opens with `start` begins again.
        require_protocol_header: Refuse a response without the protocol's two headers.
        require_finish: Treat a response that ends without `finish` or `abort` as a cut.
        merge_metadata: Merges new metadata into a message's. By default a deep merge.
        timeout: The seconds that a turn may take, including its retries and client tools.
        tracer: An OpenTelemetry tracer. Each turn is a span, and so are its requests and tools.
        limits: The limits on the size of responses and on the number of automatic requests.
    """

    def __init__(
        self,
        transport: ChatTransport,
        *,
        id: str | None = None,
        messages: Iterable[UIMessage] = (),
        id_generator: Callable[[], str] = random_id,
        on_finish: Callable[[ChatFinishDetails], object] | None = None,
        on_error: Callable[[ChatError], object] | None = None,
        on_stop: Callable[[], object] | None = None,
        on_checkpoint: Callable[[tuple[UIMessage, ...]], object] | None = None,
        operators: Iterable[EventOperator] = (),
        infer_approval_on_finish: bool = False,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        send_automatically_when: Predicate | None = None,
        reconnect: Reconnect | None = None,
        retry: Retry | None = None,
        resume_is_replay: bool = True,
        require_protocol_header: bool = False,
        require_finish: bool = False,
        merge_metadata: MergeMetadata = deep_merge,
        limits: Limits = DEFAULT_LIMITS,
        timeout: float | None = None,
        tracer: Any = None,
    ) -> None:
        check_options(
            transport=transport,
            retry=retry,
            reconnect=reconnect,
            limits=limits,
            tools=tools,
            timeout=timeout,
        )
        read_options = ReadOptions(
            require_protocol_header,
            require_finish,
            resume_is_replay,
            infer_approval_on_finish,
            deep_merge
            if merge_metadata is deep_merge
            else self._deferring_commands(merge_metadata),
            limits,
        )
        self._new_id = id_generator
        runnable = {name: ClientTool(name, function) for name, function in (tools or {}).items()}
        predicate, chat_id = send_automatically_when, id_generator() if id is None else id
        settings = Settings(
            chat_id,
            read_options,
            frozenset(runnable),
            bool(predicate),
            reconnect,
            retry,
            merge_metadata,
        )
        io = ChatIO(
            transport,
            require_operators(operators),
            runnable,
            predicate,
            on_checkpoint,
            timeout,
            turn_log_factory(tracer),
        )
        self._pipeline = ChatPipeline(settings, as_transcript(messages), io)
        store = self._store = self._pipeline.store
        self._transport, self._holds_transport, self._is_closing = transport, False, False
        if on_error:
            store.errors.listen(lambda error: store.callbacks.start(on_error(error)))
        if on_finish:
            store.finishes.listen(lambda details: store.callbacks.start(on_finish(details)))
        if on_stop:
            store.stops.listen(lambda _: store.callbacks.start(on_stop()))

    @property
    def id(self) -> str:
        """The chat's id, which goes with each request."""
        return self._store.state.settings.id

    @property
    def snapshot(self) -> ChatSnapshot:
        """The latest snapshot."""
        return self._store.snapshot

    @property
    def pending_approvals(self) -> tuple[PendingApproval, ...]:
        """The open approvals, which wait for the user's decision."""
        return self.snapshot.pending_approvals

    @property
    def snapshots(self) -> Observable[ChatSnapshot]:
        """The current snapshot, then one for each change."""
        return self._pipeline.snapshots

    @property
    def events(self) -> Observable[UIStreamEvent]:
        """Every stream event, once and in order."""
        return self._pipeline.events

    @property
    def data_events(self) -> Observable[DataEvent]:
        """Every data event, transient ones too."""
        return self._pipeline.data_events

    @property
    def approvals(self) -> Observable[PendingApproval]:
        """Each approval once. A late subscriber first gets those that are still open."""
        return self._pipeline.approvals

    @property
    def checkpoints(self) -> Observable[tuple[UIMessage, ...]]:
        """The transcript, whenever it has changed and is worth saving. Never for each token."""
        return self._store.observable(self._store.checkpoints)

    @property
    def finishes(self) -> Observable[ChatFinishDetails]:
        """The end of each turn."""
        return self._store.observable(self._store.finishes)

    def __repr__(self) -> str:
        return f"<ChatController {self.id!r}, {self.snapshot.status}>"

    # Turns

    @returns_turn
    def send_text(
        self,
        text: str,
        *,
        files: Iterable[Attachment] = (),
        metadata: Any = None,
        message_id: str | None = None,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> Turn:
        """Send `text`, with `files` as paths or parts, and the message's `metadata`.

        During a turn it waits in the queue. With `message_id`, it replaces that user message, and
        all that followed is kept as an earlier version.
        """

        def make(options: MakeOptions) -> Command:
            message = text_message(text, self._new_id, files, metadata)
            return _sending(message, message_id, options())

        return Turn(self._pipeline, self._later(make, extra_body, extra_headers))

    @returns_turn
    def send_message(
        self,
        message: UIMessage | Sequence[UIPart],
        *,
        message_id: str | None = None,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> Turn:
        """Send a `message`, or parts as a user message. `message_id` is as for `send_text`."""

        def make(options: MakeOptions) -> Command:
            return _sending(as_message(message, self._new_id), message_id, options())

        return Turn(self._pipeline, self._later(make, extra_body, extra_headers))

    @returns_turn
    def regenerate(
        self,
        message_id: str | None = None,
        *,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> Turn:
        """Ask for a new reply in place of the last one, or of the one that `message_id` names.

        `message_id` is the id of a reply, or of the user message before it. What is replaced is
        kept as an earlier version.
        """
        make = self._later(
            lambda t: commands.Regenerate(message_id, t()), extra_body, extra_headers
        )
        return Turn(self._pipeline, make)

    @returns_turn
    def continue_turn(self, *, extra_body: Body = None, extra_headers: Headers = None) -> Turn:
        """Send the transcript with no new message. During a turn, wait for that turn."""
        make = self._later(lambda options: commands.Continue(options()), extra_body, extra_headers)
        return Turn(self._pipeline, make)

    @returns_turn
    def retry_turn(self, *, extra_body: Body = None, extra_headers: Headers = None) -> Turn:
        """Try the last turn again, if `snapshot.can_retry`. During a turn, wait for that turn.

        If the reply has a decision, a result or a client tool that has begun, it is continued, so
        that no tool runs twice. Otherwise it is regenerated.
        """
        make = self._later(lambda options: commands.RetryTurn(options()), extra_body, extra_headers)
        return Turn(self._pipeline, make)

    @returns_turn
    def resume_stream(self, *, extra_body: Body = None, extra_headers: Headers = None) -> Turn:
        """Attach to the stream that the server is running for this chat, if there is one."""
        make = self._later(lambda options: commands.Resume(options()), extra_body, extra_headers)
        return Turn(self._pipeline, make)

    @returns_turn
    def respond_to_approvals(
        self,
        decisions: Iterable[ApprovalDecision],
        *,
        user_text: str | None = None,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> Turn:
        """Record `decisions`, and send them once no approval or client tool call is open.

        `user_text` is appended as a user message. It is only for servers that refuse a transcript
        which ends with the assistant: a stock `ai` route fails on it.
        """

        def make(options: MakeOptions) -> Command:
            message = text_message(user_text, self._new_id) if user_text else None
            return commands.Respond(tuple(decisions), options(), message)

        return Turn(self._pipeline, self._later(make, extra_body, extra_headers))

    def turn(
        self,
        text_or_message: str | UIMessage,
        *,
        files: Iterable[Attachment] = (),
        metadata: Any = None,
        message_id: str | None = None,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> Observable[ChatSnapshot]:
        """A cold observable of one turn's snapshots. Subscribing sends, and disposing stops.

        The options are those of `send_text`.
        """

        def make(options: MakeOptions) -> Command:
            message = as_message(text_or_message, self._new_id, files, metadata)
            return _sending(message, message_id, options())

        def subscribe(observer: abc.ObserverBase[ChatSnapshot], _: Any) -> abc.DisposableBase:
            self._require_loop("turn()", "await chat.send_text(...)")
            later = self._later(make, extra_body, extra_headers)
            tracker = TurnTracker(self._pipeline, later, keeps_history=False)
            watching = join(self._store.observable(tracker.snapshots), observer)
            call_on(self._store.loop, tracker.start)
            return CompositeDisposable(watching, Disposable(tracker.abandon))

        return Observable(subscribe)

    async def idle(self) -> ChatSnapshot:
        """Wait until no turn is running or about to run, and return the snapshot."""
        self._store.callbacks.refuse_deadlock()
        await asyncio.sleep(0)  # A turn that was just made a task begins now.
        return await await_on(self._store.loop, self._store.idle())

    async def ensure_saved(self) -> None:
        """Wait for `on_checkpoint`, and repeat its last call if that failed. Raises `ChatError`."""
        self._store.callbacks.refuse_deadlock()
        await await_on(self._store.loop, self._store.jobs.ensure_saved())

    # Plain methods

    def approve(self, approval: PendingApproval) -> None:
        """Say yes to `approval`. The decision is sent once no approval or client call is open."""
        self._respond(ApprovalDecision(approval.approval_id, True))

    def deny(self, approval: PendingApproval, reason: str | None = None) -> None:
        """Say no to `approval`, with a `reason` for the model, and continue as `approve` does."""
        self._respond(ApprovalDecision(approval.approval_id, False, reason))

    def add_tool_approval_response(
        self, approval_id: str, approved: bool, reason: str | None = None
    ) -> None:
        """Record whether `approval_id` is `approved`, and the `reason`, without sending it."""
        self._record(ApprovalDecision(approval_id, approved, reason))

    def add_tool_output(self, tool_call_id: str, output: Any) -> None:
        """Record the `output` of the call `tool_call_id`, without sending it."""
        self._record(ToolOutputAvailableEvent(tool_call_id, output))

    def add_tool_output_error(self, tool_call_id: str, error_text: str) -> None:
        """Record that the call `tool_call_id` failed with `error_text`, without sending it."""
        self._record(ToolOutputErrorEvent(tool_call_id, error_text))

    def stop(self) -> None:
        """End the turn and close its connection. What has arrived stays. The queue pauses."""
        self._store.dispatch(commands.Stop())

    def clear_error(self) -> None:
        """Move the status from `error` back to `ready`."""
        self._store.dispatch(commands.ClearError())

    def send_queued(self, id: str | None = None) -> None:
        """Send the queued message `id`, by default the first. During a turn, it is sent next."""
        self._require_loop("send_queued()", "await chat.send_text(...)")
        self._store.dispatch(commands.SendQueued(id))

    def remove_queued(self, id: str) -> None:
        """Drop the queued message `id`."""
        self._store.dispatch(commands.RemoveQueued(id))

    def remove_last_exchange(self) -> None:
        """Drop the last user message and all that follows it."""
        self._store.dispatch(commands.RemoveLastExchange())

    def switch_version(self, position: int, version: int) -> None:
        """Show `snapshot.versions(position)[version]`, and what followed. It stops a turn."""
        self._store.dispatch(commands.SwitchVersion(position, version))

    def seed_messages(self, messages: Iterable[UIMessage]) -> None:
        """Replace the transcript with `messages`, and drop the queue. Nothing runs or is sent."""
        self._store.dispatch(commands.Seed(as_transcript(messages)))

    # Closing

    async def aclose(self) -> None:
        """Stop the turn, finish saving, complete the observables and release the transport."""
        if not self._is_closing:
            self._store.callbacks.refuse_deadlock()
            self._is_closing = True
            await await_on(self._store.loop, self._close())

    async def _close(self) -> None:
        if not self._holds_transport:
            await self._transport.__aenter__()  # Leaving then closes it, unless it has other users.
        try:
            self._store.dispatch(commands.Close())
            await self._store.settled()
        finally:
            await self._transport.__aexit__(None, None, None)
        self._store.jobs.raise_if_unsaved()

    async def __aenter__(self) -> Self:
        if self._is_closing:
            raise RuntimeError("the chat is closed")
        if not self._holds_transport:
            await self._transport.__aenter__()
            self._holds_transport = True
        self._store.adopt_running_loop()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _later(
        self, make: Callable[[MakeOptions], Command], body: Body, headers: Headers
    ) -> MakeCommand:
        """As in a coroutine, the arguments are read, and misuse raised, when the turn begins.

        The context variables are those of now: by then they may be another user's.
        """
        context = copy_context()

        def options(turn: TurnId) -> SendOptions:
            extras = copy_json(body or {}), lowercase(headers or {})
            return SendOptions(self._new_id(), *extras, turn, context)

        return lambda turn: make(lambda: options(turn))

    def _respond(self, decision: ApprovalDecision) -> None:
        self._require_loop("approve() or deny()", "asyncio.run(chat.respond_to_approvals([...]))")
        self._store.dispatch(commands.Respond((decision,), SendOptions(context=copy_context())))

    def _record(self, answer: ApprovalDecision | ToolResult) -> None:
        context = copy_context() if self._store.has_loop else None
        self._store.dispatch(commands.RecordAnswer(answer, context))

    def _require_loop(self, what: str, other_way: str) -> None:
        if not self._store.has_loop:
            raise RuntimeError(
                f"{what} sends, so it needs a running event loop."
                f" Use `{other_way}`, or rxaisdk.blocking.BlockingChat"
            )

    def _deferring_commands(self, merge: MergeMetadata) -> MergeMetadata:
        """`merge` runs inside the reducer, so any command that it gives must wait until after."""

        def deferring(old: Any, new: Any) -> Any:
            self._store.is_reducing = True
            try:
                return merge(old, new)
            finally:
                self._store.is_reducing = False

        return deferring


def _sending(message: UIMessage, message_id: str | None, options: SendOptions) -> Command:
    if message_id is None:
        return commands.Send(message, options)
    return commands.Edit(message, message_id, options)
