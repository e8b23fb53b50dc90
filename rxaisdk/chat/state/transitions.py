"""The life of a turn after its response: the gate that resends, its end, and the queue."""

from collections.abc import Iterator

from ...protocol import ChatError, ChatLimitError, ChatSnapshot, ChatStatus, ToolUIPart
from ...protocol.internal import (
    DISCONNECTS,
    Place,
    ReadStage,
    awaits_approval,
    client_calls,
    ended,
    has_reply,
    is_answered,
    may_run,
    open_calls,
    reply_of,
    stopped,
    submitted,
    with_head,
)
from .chat_state import (
    CallPredicate,
    ChatFinishDetails,
    ChatState,
    CutShort,
    Fetch,
    Notice,
    Release,
    RunTools,
)
from .inputs import MoveQueue, Proceed, Waiter
from .phases import IN_TURN, Move, Phase
from .requests import post_continuation, post_next, try_again


def follow_reader(chat: ChatState) -> None:
    """Bring the turn up to the stage that its response has reached."""
    reader, job = chat.reader, chat.job
    assert isinstance(job, Fetch)
    if reader.stage is ReadStage.READING:
        chat.move(Move.FETCH)  # A resume becomes a turn only when it finds a stream.
    if reader.stage is not ReadStage.CLOSED:
        return
    chat.effects.append(Notice.CHECKPOINT)
    error, is_stale, _ = reader.ending
    if error and try_again(chat, job, error):
        return
    chat.job = None
    if not chat.in_turn:
        return _end_probe(chat)
    chat.move(Move.COMPLETE if reader.is_whole else Move.FAIL)
    if is_stale or not reader.is_whole or (reader.found_nothing and not has_reply(chat.snapshot)):
        _conclude(chat)
    elif reader.read_options.infer_approval_on_finish:
        chat.effects.append(Proceed())  # So that a subscriber's answer belongs to this turn.
    else:
        proceed(chat)


def _end_probe(chat: ChatState) -> None:
    """A resume has found no stream, or could not ask."""
    if not chat.reader.ending.is_stale:
        chat.move(Move.FAIL)
        _conclude(chat)
    elif not proceed(chat, may_ask=False) and any(send.options.waiter for send in chat.queue):
        move_queue(chat, was_asked=True)  # It was sent while the resume was asking.


def _conclude(chat: ChatState) -> None:
    reader = chat.reader
    snapshot = reader.conclude(chat.snapshot)
    if not reader.found_nothing:
        return finish(chat, snapshot)
    # A resume that has brought nothing has no message to report, and may have no new error.
    if snapshot.error and not reader.ending.is_stale:
        chat.effects.append(snapshot.error)
    _come_to_rest(chat, snapshot)


# Going on


def fresh_calls(chat: ChatState) -> Iterator[tuple[Place, ToolUIPart]]:
    """The calls that have changed since they were loaded, sent or run."""
    for index, message in enumerate(chat.snapshot.messages):
        old = chat.sent[index] if index < len(chat.sent) else None
        if message is not old:
            sent = dict(enumerate(old.tool_calls() if old else ()))
            for n, call in enumerate(message.tool_calls()):
                if call not in (sent.get(n), chat.ran.get((index, n))):
                    yield (index, n), call


def has_unsent_answers(chat: ChatState) -> bool:
    return any(is_answered(call) for _, call in fresh_calls(chat))


def run_tools(chat: ChatState) -> bool:
    """Start the client tools that may run. Return whether there are any."""
    tools = chat.settings.tools
    live = client_calls(chat.snapshot) if tools else {}
    calls = {
        place: call
        for place, call in (fresh_calls(chat) if live else ())
        if place in live and call.tool_name in tools and may_run(call)
    }
    if calls:
        snapshot = chat.snapshot if chat.in_turn else submitted(chat.snapshot)
        chat.snapshot = with_head(snapshot, status=ChatStatus.STREAMING)
        chat.ran, chat.job = {**chat.ran, **calls}, RunTools(tuple(calls.values()))
        chat.move(Move.RUN)
    return bool(calls)


def end_tools(chat: ChatState, obstacle: ChatError | None) -> None:
    job, chat.job = chat.job, None
    assert isinstance(job, RunTools)
    chat.move(Move.COMPLETE)
    if obstacle:
        chat.ran = {place: call for place, call in chat.ran.items() if call not in job.calls}
        fail(chat, obstacle)
    else:
        proceed(chat, is_wanted=True)


def proceed(chat: ChatState, *, is_wanted: bool = False, may_ask: bool = True) -> bool:
    """With no job running: run client tools, pass the gate, or rest. Return whether it goes on.

    `is_wanted` says that a client tool or the predicate wants the transcript sent again.
    """
    if chat.in_turn and run_tools(chat):
        return True
    asks = may_ask and chat.phase is not Phase.HELD and chat.settings.send_automatically_when
    may_go_on = (is_wanted or chat.unsent_decision or asks) and chat.phase is not Phase.CUT
    if may_go_on and not awaits_approval(chat.snapshot):
        if is_wanted or (chat.unsent_decision and has_unsent_answers(chat)):
            if run_tools(chat) or (not open_calls(chat.snapshot) and _resend(chat)):
                return True
        elif asks:
            chat.job = CallPredicate(chat.snapshot.messages)
            chat.effects.append(chat.job)
            return True
    rest(chat)
    return False


def _resend(chat: ChatState) -> bool:
    if chat.in_turn or not chat.unsent_decision:
        limit = chat.settings.read_options.limits.max_automatic_requests
        if chat.automatic_requests >= limit:
            text = f"stopped after {limit} automatic requests in a row"
            fail(chat, ChatLimitError(f"{text} (Limits.max_automatic_requests)"))
            return False
        chat.automatic_requests += 1
    post_continuation(chat)
    return True


# Ending


def rest(chat: ChatState) -> None:
    if chat.phase is not Phase.CUT:  # There the answer waits for a resume that ends well.
        chat.unsent_decision = None
    if chat.in_turn:
        finish(chat, ended(chat.snapshot, None))
    else:
        release(chat)


def fail(chat: ChatState, error: ChatError) -> None:
    chat.move(Move.FAIL)
    chat.effects.append(CutShort(error))
    finish(chat, ended(chat.snapshot, error))


def cancel_turn(chat: ChatState) -> None:
    """End whatever is running, and hold the queue."""
    phase, chat.job = chat.phase, None
    chat.move(Move.STOP)
    if phase not in IN_TURN:
        release(chat)
    elif phase is Phase.FETCHING and chat.reader.found_nothing and not has_reply(chat.snapshot):
        _come_to_rest(chat, stopped(chat.snapshot))
    else:
        chat.effects += Notice.CHECKPOINT, CutShort(None)
        finish(chat, stopped(chat.snapshot))


def finish(chat: ChatState, snapshot: ChatSnapshot) -> None:
    error = snapshot.error
    details = ChatFinishDetails(
        message=reply_of(snapshot),
        messages=snapshot.messages,
        is_abort=snapshot.last_turn_aborted,
        is_disconnect=isinstance(error, DISCONNECTS),
        is_error=error is not None,
        finish_reason=snapshot.finish_reason,
        error=error,
        headers=chat.reader.headers,
    )
    chat.effects += [error, details] if error else [details]
    _come_to_rest(chat, snapshot)


def _come_to_rest(chat: ChatState, snapshot: ChatSnapshot) -> None:
    chat.snapshot = snapshot
    if chat.in_turn:
        chat.move(Move.REST)
    release(chat)


def release(chat: ChatState) -> None:
    waiters, chat.waiters = chat.waiters, ()
    release_waiters(chat, *waiters)
    if chat.queue:
        chat.effects.append(MoveQueue())


def release_waiters(chat: ChatState, *waiters: Waiter | None) -> None:
    if any(waiters):
        show_queue(chat)
        chat.effects += [Release(waiter, chat.snapshot) for waiter in waiters if waiter]


def show_queue(chat: ChatState) -> None:
    queued = tuple([send.message for send in chat.queue])
    if queued != chat.snapshot.queued:
        chat.snapshot = with_head(chat.snapshot, queued=queued)


def move_queue(chat: ChatState, *, was_asked: bool = False) -> None:
    """Send the next queued message. If the queue must hold, let its awaits return."""
    if chat.is_busy or not chat.queue:
        return
    snapshot, is_held = chat.snapshot, chat.phase is not Phase.IDLE and not was_asked
    if is_held or awaits_approval(snapshot) or open_calls(snapshot) or has_unsent_answers(chat):
        release_waiters(chat, *(send.options.waiter for send in chat.queue))
        chat.queue = tuple(s._replace(options=s.options._replace(waiter=None)) for s in chat.queue)
    else:
        post_next(chat)
