"""The life of a turn: its start, the gate that resends, its end, and the queue behind it."""

from ..protocol import (
    ChatError,
    ChatLimitError,
    ChatStatus,
    ToolApprovalRequestEvent,
    ToolState,
    ToolUIPart,
)
from ..protocol.model.errors import DISCONNECTS
from ..protocol.model.snapshot import (
    awaiting_reply,
    current_calls,
    reply_of,
    with_frame,
    with_messages,
    with_progress,
)
from ..protocol.reduce.apply import apply_rule, ended, expecting_response, submitted
from ..protocol.reduce.tool_rules import request_approval
from .calls import client_calls, lacks_output, may_run, settle
from .received import Received
from .state import ChatState, Fetch, Outgoing, Release, RunTools, Waiter
from .transport import ChatRequest, Trigger, as_chat_error
from .values import ChatFinishDetails

# Starting


def begin(chat: ChatState) -> None:
    if not chat.in_turn:
        chat.in_turn, chat.held = True, False
        chat.snapshot = submitted(chat.snapshot)


def request_for(
    chat: ChatState, trigger: Trigger = "submit-message", message_id: str | None = None
) -> ChatRequest:
    return ChatRequest(chat.settings.id, chat.snapshot.messages, trigger, message_id, *chat.extras)


def post(chat: ChatState, trigger: Trigger, message_id: str | None) -> None:
    """Send the transcript as it stands."""
    begin(chat)
    snapshot = submitted(chat.snapshot, chat.snapshot.status)
    messages = snapshot.messages
    if trigger == "regenerate-message" or not messages or messages[-1].role != "assistant":
        snapshot = awaiting_reply(snapshot, chat.settings.new_id())
    chat.snapshot = expecting_response(snapshot, in_turn=True)
    chat.clean = chat.resend = chat.has_answered = False
    spend_calls(chat)
    chat.received = Received(reply_of(snapshot))
    chat.job = Fetch(request_for(chat, trigger, message_id), chat.received)


def post_continuation(chat: ChatState) -> None:
    messages = chat.snapshot.messages
    if chat.queue and chat.queue[0].goes_with_answers:
        chat.snapshot = with_messages(chat.snapshot, (*messages, _dequeue(chat).message))
        post(chat, "submit-message", None)
    else:
        post(chat, "submit-message", messages[-1].id if messages else None)


def post_next(chat: ChatState) -> None:
    """Send the first queued message."""
    outgoing = _dequeue(chat)
    messages = (*settle(chat.snapshot.messages), outgoing.message)
    chat.snapshot = with_messages(chat.snapshot, messages)
    chat.extras, chat.automatic_requests = outgoing.extras, 0
    post(chat, "submit-message", None)


def _dequeue(chat: ChatState) -> Outgoing:
    outgoing, chat.queue = chat.queue[0], chat.queue[1:]
    if outgoing.waiter:
        chat.waiters += (outgoing.waiter,)
    return outgoing


def attach(chat: ChatState) -> None:
    """A resume has found a stream."""
    if not chat.in_turn:
        begin(chat)
        chat.snapshot = with_progress(chat.snapshot, failure=None, done=False, in_turn=True)
        chat.clean = False


# Going on


def spend_calls(chat: ChatState) -> None:
    chat.spent = dict(enumerate(current_calls(chat.snapshot.messages)))


def _fresh(chat: ChatState, calls: dict[int, ToolUIPart]) -> dict[int, ToolUIPart]:
    return {place: call for place, call in calls.items() if chat.spent.get(place) != call}


def has_unsent_answers(chat: ChatState) -> bool:
    calls = _fresh(chat, dict(enumerate(current_calls(chat.snapshot.messages))))
    return any(
        call.state is ToolState.APPROVAL_RESPONDED
        and call.approval
        and not call.approval.is_automatic
        for call in calls.values()
    )


def run_tools(chat: ChatState) -> bool:
    """Start the client tools that may run. Return whether there are any."""
    calls = {
        place: call
        for place, call in _fresh(chat, client_calls(chat.snapshot.messages)).items()
        if call.tool_name in chat.settings.tools and may_run(call)
    }
    if calls:
        begin(chat)
        chat.snapshot = with_frame(chat.snapshot, status=ChatStatus.STREAMING)
        chat.spent = {**chat.spent, **calls}
        chat.job, chat.resend = RunTools(tuple(calls.values())), True
    return bool(calls)


def end_response(chat: ChatState, error: ChatError | None) -> None:
    snapshot = chat.snapshot
    chat.job = None
    if error or snapshot.last_turn_aborted or snapshot.finish_reason in ("interrupted", "error"):
        chat.held = True
        return finish(chat, error)
    chat.clean = True
    chat.resend = chat.has_answered and has_unsent_answers(chat)
    if chat.settings.infer_approval_on_finish:
        for call in client_calls(snapshot.messages).values():
            if call.state is ToolState.INPUT_AVAILABLE and call.approval is None:
                inferred = ToolApprovalRequestEvent(call.tool_call_id, call.tool_call_id)
                chat.snapshot = apply_rule(chat.snapshot, request_approval, inferred)
    # Later, so that a subscriber's answer to an inferred approval belongs to this turn.
    chat.effects.append(_proceed_in_turn)


def end_tools(chat: ChatState) -> None:
    chat.job = None
    proceed(chat)


def end_probe(chat: ChatState, error: ChatError | None) -> None:
    """A resume has found nothing, or could not ask."""
    chat.job = None
    if error:
        finish(chat, error)
    else:
        release(chat)
        if chat.resend:
            proceed(chat)
        chat.effects.append(move_queue)


def _proceed_in_turn(chat: ChatState) -> None:
    if chat.in_turn and chat.job is None:
        proceed(chat)


def proceed(chat: ChatState) -> None:
    """With nothing running: run client tools, resend through the gate, or end the turn."""
    try:
        went_on = chat.clean and ((chat.in_turn and run_tools(chat)) or _pass_gate(chat))
    except Exception as error:
        return finish(chat, as_chat_error(error, "a callback"))
    if went_on:
        return
    chat.resend = False
    if chat.in_turn:
        finish(chat, None)
    else:
        chat.effects.append(move_queue)


def _pass_gate(chat: ChatState) -> bool:
    messages, wanted = chat.snapshot.messages, chat.settings.send_automatically_when
    if chat.snapshot.pending_approvals:
        return False
    if not chat.resend and (chat.held or wanted is None or not wanted(messages)):
        return False
    if run_tools(chat):
        return True
    if lacks_output(messages):
        return False
    if chat.in_turn or not chat.resend:
        limit = chat.settings.limits.max_automatic_requests
        if chat.automatic_requests >= limit:
            raise ChatLimitError(
                f"stopped after {limit} automatic requests in a row (Limits.max_automatic_requests)"
            )
        chat.automatic_requests += 1
    post_continuation(chat)
    return True


# Ending


def finish(chat: ChatState, error: ChatError | None) -> None:
    snapshot = chat.snapshot = ended(chat.snapshot, error)
    chat.job, chat.in_turn, chat.resend = None, False, False
    chat.held = chat.held or error is not None
    details = ChatFinishDetails(
        message=reply_of(snapshot),
        messages=snapshot.messages,
        is_abort=snapshot.last_turn_aborted,
        is_disconnect=isinstance(error, DISCONNECTS),
        is_error=error is not None,
        finish_reason=snapshot.finish_reason,
        error=error,
    )
    chat.effects.append(details)
    release(chat)
    chat.effects.append(move_queue)


def halt(chat: ChatState) -> None:
    """End whatever is running, and hold the queue."""
    chat.held = True
    if chat.in_turn:
        chat.clean = False
        chat.snapshot = with_frame(chat.snapshot, last_turn_aborted=True)
        # The server's error may have come, with the chat still waiting for the close.
        finish(chat, chat.snapshot._progress.failure)
    else:
        chat.job, chat.resend = None, False
        release(chat)
        chat.effects.append(move_queue)


def show_queue(chat: ChatState) -> None:
    chat.snapshot = with_frame(chat.snapshot, queued=tuple(item.message for item in chat.queue))


def release(chat: ChatState) -> None:
    waiters, chat.waiters = chat.waiters, ()
    for waiter in waiters:
        release_one(chat, waiter)


def release_one(chat: ChatState, waiter: Waiter | None) -> None:
    if waiter:
        show_queue(chat)
        chat.effects.append(Release(waiter, chat.snapshot))


def move_queue(chat: ChatState) -> None:
    """Send the next queued message. If the queue must hold, let its awaits return."""
    if chat.busy or not chat.queue:
        return
    snapshot = chat.snapshot
    is_open = snapshot.pending_approvals or lacks_output(snapshot.messages)
    if chat.held or is_open or has_unsent_answers(chat):
        for item in chat.queue:
            release_one(chat, item.waiter)
        chat.queue = tuple(item._replace(waiter=None) for item in chat.queue)
    else:
        post_next(chat)
