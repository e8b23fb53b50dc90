"""The public face of a chat. Each method turns into one command for the scan."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from reactivex import Observable

from ..protocol import (
    ChatError,
    ChatSnapshot,
    DataEvent,
    FileUIPart,
    Limits,
    PendingApproval,
    TextUIPart,
    ToolOutputAvailableEvent,
    ToolOutputErrorEvent,
    UIMessage,
    UIPart,
    UIStreamEvent,
)
from ..protocol.model.json_text import deep_merge
from ..protocol.model.json_values import copy_json
from ..protocol.model.limits import DEFAULT_LIMITS
from ..protocol.model.messages import as_messages
from ..protocol.model.value import changed
from ..protocol.reduce.apply import MergeMetadata
from . import commands, turns
from .pipeline import Pipeline
from .state import ChatState, Extras, Settings
from .tools import ClientTool
from .transport import ChatTransport, lowercase
from .values import ApprovalDecision, ChatFinishDetails, Reconnect
from .waiting import AwaitedCommand, observe, run

Body = Mapping[str, Any] | None
Headers = Mapping[str, str] | None
Attachment = FileUIPart | str | os.PathLike[str]


def _random_id() -> str:
    return os.urandom(8).hex()


def _extras(body: Body, headers: Headers) -> Extras:
    return Extras(copy_json(body or {}), lowercase(headers or {}))


class ChatController:
    """One conversation: commands in, observables out.

    The `async` methods return the snapshot at the turn's end. A failed turn is in its `status`
    and `error`, and is not raised. Misuse raises `ValueError` before anything changes.
    Cancelling the await stops the turn.

    The plain methods are safe inside a subscriber, and on any thread.
    """

    snapshots: Observable[ChatSnapshot]
    """The current snapshot, then one for each change."""
    events: Observable[UIStreamEvent]
    data_events: Observable[DataEvent]
    """Every data event, transient ones too."""
    approvals: Observable[PendingApproval]
    """Each approval once. A late subscriber first gets those that are still open."""
    finishes: Observable[ChatFinishDetails]
    """The end of each turn."""

    def __init__(
        self,
        transport: ChatTransport,
        *,
        id: str | None = None,
        messages: Iterable[UIMessage] = (),
        id_generator: Callable[[], str] = _random_id,
        on_finish: Callable[[ChatFinishDetails], object] | None = None,
        on_error: Callable[[ChatError], object] | None = None,
        on_stop: Callable[[], object] | None = None,
        infer_approval_on_finish: bool = False,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        send_automatically_when: Callable[[tuple[UIMessage, ...]], bool] | None = None,
        reconnect: Reconnect | None = None,
        resume_is_replay: bool = True,
        require_protocol_header: bool = True,
        merge_metadata: MergeMetadata = deep_merge,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if isinstance(transport, str):
            raise TypeError("pass a transport, such as HttpChatTransport(url), and not a URL")
        if inspect.iscoroutinefunction(send_automatically_when):
            raise TypeError("send_automatically_when must be a plain function, not `async def`")
        self._settings = Settings(
            transport=transport,
            id=id_generator() if id is None else id,
            new_id=id_generator,
            infer_approval_on_finish=infer_approval_on_finish,
            tools={name: ClientTool(name, function) for name, function in (tools or {}).items()},
            send_automatically_when=send_automatically_when,
            reconnect=reconnect,
            resume_is_replay=resume_is_replay,
            require_protocol_header=require_protocol_header,
            merge_metadata=merge_metadata,
            limits=limits,
        )
        state = ChatState(self._settings, ChatSnapshot(messages))
        turns.spend_calls(state)
        pipeline = self._pipeline = Pipeline(state)
        self._holds_transport = self._closed = False
        self.snapshots = pipeline.observable(pipeline.snapshots)
        self.events = pipeline.observable(pipeline.events)
        self.data_events = pipeline.observable(pipeline.data_events)
        self.approvals = pipeline.observable(pipeline.approvals)
        self.finishes = pipeline.observable(pipeline.finishes)
        if on_error:
            self.finishes.subscribe(lambda end: self._spawn(end.error and on_error(end.error)))
        if on_finish:
            self.finishes.subscribe(lambda end: self._spawn(on_finish(end)))
        if on_stop:
            pipeline.observable(pipeline.stops).subscribe(lambda _: self._spawn(on_stop()))

    @property
    def id(self) -> str:
        return self._settings.id

    @property
    def snapshot(self) -> ChatSnapshot:
        return self._pipeline.snapshot

    @property
    def pending_approvals(self) -> tuple[PendingApproval, ...]:
        return self.snapshot.pending_approvals

    def __repr__(self) -> str:
        return f"<ChatController {self.id!r}, {self.snapshot.status}>"

    # Turns

    async def send_text(
        self,
        text: str,
        *,
        files: Iterable[Attachment] = (),
        metadata: Any = None,
        message_id: str | None = None,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> ChatSnapshot:
        """Send `text`, with `files` as paths or parts. `message_id` edits an earlier message."""
        message = self._user_message(text, files, metadata)
        return await self.send_message(
            message, message_id=message_id, extra_body=extra_body, extra_headers=extra_headers
        )

    async def send_message(
        self,
        message: UIMessage | Sequence[UIPart],
        *,
        message_id: str | None = None,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> ChatSnapshot:
        """Send a message, or parts as a user message. During a turn it waits in the queue.

        With `message_id`, it replaces that user message, and all that followed is dropped.
        """
        return await self._run(self._send(message, message_id, _extras(extra_body, extra_headers)))

    async def regenerate(
        self,
        message_id: str | None = None,
        *,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> ChatSnapshot:
        """Drop the last reply, the given reply, or all after a user message, and answer again."""
        extras = _extras(extra_body, extra_headers)
        return await self._run(partial(commands.regenerate, message_id=message_id, extras=extras))

    async def continue_turn(
        self, *, extra_body: Body = None, extra_headers: Headers = None
    ) -> ChatSnapshot:
        """Send the transcript with no new message. During a turn, wait for that turn."""
        extras = _extras(extra_body, extra_headers)
        return await self._run(partial(commands.continue_turn, extras=extras))

    async def resume_stream(
        self, *, extra_body: Body = None, extra_headers: Headers = None
    ) -> ChatSnapshot:
        """Attach to the stream that the server is running for this chat, if there is one."""
        return await self._run(partial(commands.resume, extras=_extras(extra_body, extra_headers)))

    async def respond_to_approvals(
        self,
        decisions: Iterable[ApprovalDecision],
        *,
        user_text: str | None = None,
        extra_body: Body = None,
        extra_headers: Headers = None,
    ) -> ChatSnapshot:
        """Record `decisions`, and continue the turn once nothing is open.

        `user_text` is appended as a user message, for servers that refuse a transcript which
        ends with the assistant.
        """
        respond = partial(
            commands.respond,
            decisions=tuple(decisions),
            extras=_extras(extra_body, extra_headers),
            user_message=self._user_message(user_text) if user_text else None,
        )
        return await self._run(respond)

    def turn(self, text_or_message: str | UIMessage) -> Observable[ChatSnapshot]:
        """A cold observable of one turn's snapshots. Subscribing sends, and disposing stops."""
        return observe(self._pipeline, lambda: self._send(text_or_message, None, Extras()))

    # Plain methods

    def approve(self, approval: PendingApproval) -> None:
        """Say yes, and continue the turn once nothing is open."""
        self._respond(ApprovalDecision(approval.approval_id, True))

    def deny(self, approval: PendingApproval, reason: str | None = None) -> None:
        """Say no, and continue the turn once nothing is open."""
        self._respond(ApprovalDecision(approval.approval_id, False, reason))

    def add_tool_approval_response(
        self, approval_id: str, approved: bool, reason: str | None = None
    ) -> None:
        """Record an answer without sending it."""
        decision = ApprovalDecision(approval_id, approved, reason)
        self._pipeline.dispatch(partial(commands.record_decision, decision=decision))

    def add_tool_output(self, tool_call_id: str, output: Any) -> None:
        """Record a client tool's output without sending it."""
        result = ToolOutputAvailableEvent(tool_call_id, copy_json(output))
        self._pipeline.dispatch(partial(commands.record_result, result=result))

    def add_tool_output_error(self, tool_call_id: str, error_text: str) -> None:
        """Record a client tool's failure without sending it."""
        result = ToolOutputErrorEvent(tool_call_id, error_text)
        self._pipeline.dispatch(partial(commands.record_result, result=result))

    def stop(self) -> None:
        """End the turn and close its connection. What has arrived stays, and the queue holds."""
        self._pipeline.dispatch(commands.stop)

    def clear_error(self) -> None:
        self._pipeline.dispatch(commands.clear_error)

    def remove_queued(self, id: str) -> None:
        self._pipeline.dispatch(partial(commands.remove_queued, message_id=id))

    def remove_last_exchange(self) -> None:
        """Drop the last user message and all that follows it."""
        self._pipeline.dispatch(commands.remove_last_exchange)

    def seed_messages(self, messages: Iterable[UIMessage]) -> None:
        """Replace the transcript, and drop the queue. No tool runs and nothing is sent."""
        self._pipeline.dispatch(partial(commands.seed, messages=as_messages(messages)))

    # Closing

    async def aclose(self) -> None:
        """Stop the turn, complete the observables and let go of the transport."""
        if self._closed:
            return
        self._closed = True
        transport = self._settings.transport
        if not self._holds_transport:
            await transport.__aenter__()  # So that leaving closes it only if nobody else is in.
        try:
            self._pipeline.dispatch(commands.close)
            await self._pipeline.jobs.all_done()
        finally:
            await transport.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        self._pipeline.dispatch(commands.require_open)
        if not self._holds_transport:
            await self._settings.transport.__aenter__()
            self._holds_transport = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _user_message(
        self, text: str, files: Iterable[Attachment] = (), metadata: Any = None
    ) -> UIMessage:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        if isinstance(files, (str, bytes)):
            raise TypeError("files must be a list of paths or of FileUIPart")
        parts: list[UIPart] = [_file_part(file) for file in files]
        if text or not parts:
            parts.append(TextUIPart(text))
        return UIMessage(self._settings.new_id(), "user", parts, metadata)

    def _send(
        self, content: str | UIMessage | Sequence[UIPart], message_id: str | None, extras: Extras
    ) -> AwaitedCommand:
        if isinstance(content, str):
            content = self._user_message(content)
        elif not isinstance(content, UIMessage):
            content = UIMessage(self._settings.new_id(), "user", content)
        if not content.parts or not all(isinstance(part, UIPart) for part in content.parts):
            raise ValueError("a message needs one or more parts, such as TextUIPart")
        if content.metadata is not None:
            content = changed(content, metadata=copy_json(content.metadata))
        if message_id is None:
            return partial(commands.send, message=content, extras=extras)
        return partial(commands.edit, message=content, message_id=message_id, extras=extras)

    def _respond(self, decision: ApprovalDecision) -> None:
        respond = partial(commands.respond, waiter=None, decisions=[decision], extras=Extras())
        self._pipeline.dispatch(respond)

    def _spawn(self, result: object) -> None:
        if inspect.isawaitable(result):
            self._pipeline.jobs.spawn(result)

    async def _run(self, command: AwaitedCommand) -> ChatSnapshot:
        return await run(self._pipeline, command)


def _file_part(file: Attachment) -> FileUIPart:
    if isinstance(file, bytes):
        raise TypeError("give bytes their media type with FileUIPart.from_bytes(content, type)")
    return file if isinstance(file, FileUIPart) else FileUIPart.from_path(file)
