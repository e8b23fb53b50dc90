"""The life of a turn after its response: whether it goes on, how it ends, and the queue."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...protocol import ChatError, ChatLimitError, ChatSnapshot, ChatStatus, ToolUIPart
from ...protocol.internal import (
    Place,
    ReadStage,
    awaits_approval,
    client_calls,
    ended,
    has_reply,
    is_answered,
    may_run,
    open_calls,
    stopped,
    submitted,
    with_head,
)
from ..transport import Interruption
from .chat_state import ChatDraft
from .effects import (
    CallPredicate,
    Fetch,
    Finished,
    FollowUp,
    Interrupted,
    Notice,
    Rested,
    RunTools,
    TurnEnded,
    TurnId,
)
from .phases import IN_TURN, Move, Phase
from .requests import post_continuation, post_next, try_again


def follow_reader(chat: ChatDraft) -> None:
    """Bring the turn up to the stage that its response has reached."""
    state, job = chat.reader.state, chat.job
    assert isinstance(job, Fetch)
    if state.stage is ReadStage.READING:
        chat.move(Move.FETCH)  # A resume becomes a turn only when it finds a stream.
    if state.stage is not ReadStage.CLOSED:
        return
    chat.emit(Notice.CHECKPOINT)
    if try_again(chat, job):
        return
    chat.job = None
    if not chat.in_turn:
        return _end_resume_without_stream(chat)
    chat.move(Move.COMPLETE if state.is_whole else Move.FAIL)
    has_nothing = state.found_nothing and not has_reply(chat.snapshot)
    if state.ending.is_stale or not state.is_whole or has_nothing:
        _end_after_response(chat)
    elif state.options.infer_approval_on_finish:
        # Wait for subscribers, so that their answer to an inferred approval is part of this turn.
        chat.emit(FollowUp(Proceed()))
    else:
        proceed(chat)


def _end_resume_without_stream(chat: ChatDraft) -> None:
    if not chat.reader.state.ending.is_stale:
        chat.move(Move.FAIL)
        _end_after_response(chat)
    elif not proceed(chat, may_ask=False) and any(each.options.turn for each in chat.queue):
        # A message that was sent while the resume was asking goes out, even after a failure.
        _move_queue(chat, even_if_held=True)


def _end_after_response(chat: ChatDraft) -> None:
    state = chat.reader.state
    snapshot = state.conclude(chat.snapshot)
    if not state.found_nothing:
        return _finish_turn(chat, snapshot)
    # A resume that has brought nothing has no message to report, and may have no new error.
    if snapshot.error and not state.ending.is_stale:
        chat.emit(snapshot.error)
    _show_and_rest(chat, snapshot)


# Going on


class Proceed(NamedTuple):
    def apply(self, chat: ChatDraft) -> None:
        if chat.phase is Phase.DECIDING and chat.job is None:
            proceed(chat)


def fresh_calls(chat: ChatDraft) -> Iterator[tuple[Place, ToolUIPart]]:
    """The calls that have changed since they were loaded, sent or run."""
    for index, message in enumerate(chat.snapshot.messages):
        old = chat.sent[index] if index < len(chat.sent) else None
        if message is not old:
            sent = dict(enumerate(old.tool_calls() if old else ()))
            for n, call in enumerate(message.tool_calls()):
                if call not in (sent.get(n), chat.ran.get((index, n))):
                    yield (index, n), call


def has_unsent_answers(chat: ChatDraft) -> bool:
    return any(is_answered(call) for _, call in fresh_calls(chat))


def run_tools(chat: ChatDraft) -> bool:
    """Start the client tools that may run. Return whether there are any."""
    tools = chat.settings.tool_names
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


def proceed(chat: ChatDraft, *, wants_resend: bool = False, may_ask: bool = True) -> bool:
    """With no job running: run client tools, send again, or rest. Return whether it goes on.

    `wants_resend` says that a client tool or the predicate wants the transcript sent again.
    """
    if chat.in_turn and run_tools(chat):
        return True
    asks = may_ask and chat.phase is not Phase.HELD and chat.settings.has_predicate
    may_go_on = (wants_resend or chat.unsent_decision or asks) and chat.phase is not Phase.CUT
    if may_go_on and not awaits_approval(chat.snapshot):
        if wants_resend or (chat.unsent_decision and has_unsent_answers(chat)):
            if run_tools(chat) or (not open_calls(chat.snapshot) and _resend(chat)):
                return True
        elif asks:
            chat.job = CallPredicate(chat.snapshot.messages)
            chat.emit(chat.job)
            return True
    _rest(chat)
    return False


def _resend(chat: ChatDraft) -> bool:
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


def _rest(chat: ChatDraft) -> None:
    if chat.phase is not Phase.CUT:  # After a cut, the decision waits for a resume that ends well.
        chat.unsent_decision = None
    if chat.in_turn:
        _finish_turn(chat, ended(chat.snapshot, None))
    else:
        _end_waiting_turns(chat)


def notify_transport(chat: ChatDraft, error: ChatError | None) -> None:
    """Tell the transport that the chat itself ends the turn, which no response shows."""
    if chat.last_request:
        chat.emit(Interrupted(chat.last_request, Interruption(chat.reader.events_read, error)))


def fail(chat: ChatDraft, error: ChatError) -> None:
    chat.move(Move.FAIL)
    notify_transport(chat, error)
    _finish_turn(chat, ended(chat.snapshot, error))


def cancel_turn(chat: ChatDraft, error: ChatError | None = None) -> None:
    """End whatever is running, and pause the queue. With an `error`, the turn has failed."""
    if chat.in_turn or isinstance(chat.job, Fetch):
        notify_transport(chat, error)
    phase, chat.job = chat.phase, None
    chat.move(Move.STOP)
    if error:
        chat.emit(Notice.CHECKPOINT)
        _finish_turn(chat, ended(chat.snapshot, error))
    elif phase not in IN_TURN:
        _end_waiting_turns(chat)
    elif (
        phase is Phase.FETCHING and chat.reader.state.found_nothing and not has_reply(chat.snapshot)
    ):
        _show_and_rest(chat, stopped(chat.snapshot))
    else:
        chat.emit(Notice.CHECKPOINT)
        _finish_turn(chat, stopped(chat.snapshot))


def _finish_turn(chat: ChatDraft, snapshot: ChatSnapshot) -> None:
    if snapshot.error:
        chat.emit(snapshot.error)
    chat.emit(Finished(snapshot, chat.reader.state.headers))
    _show_and_rest(chat, snapshot)


def _show_and_rest(chat: ChatDraft, snapshot: ChatSnapshot) -> None:
    chat.snapshot = snapshot
    if chat.in_turn:
        chat.move(Move.REST)
    _end_waiting_turns(chat)


def _end_waiting_turns(chat: ChatDraft) -> None:
    """End the turns that were following the chat, and see to the queue."""
    chat.emit(Rested(chat.turn_number, chat.snapshot))
    turns, chat.turns, chat.turn_number = chat.turns, (), chat.turn_number + 1
    end_turns(chat, turns)
    if chat.queue:
        chat.emit(FollowUp(MoveQueue()))


def end_turns(chat: ChatDraft, turns: Sequence[TurnId | None]) -> None:
    if any(turns):
        chat.show_queue()
        chat.emit(*[TurnEnded(turn, chat.snapshot) for turn in turns if turn])


# The queue


class MoveQueue(NamedTuple):
    def apply(self, chat: ChatDraft) -> None:
        _move_queue(chat)


def _move_queue(chat: ChatDraft, *, even_if_held: bool = False) -> None:
    """Send the next queued message. If the queue must pause, let its awaits return."""
    if chat.is_busy or not chat.queue:
        return
    snapshot, is_held = chat.snapshot, chat.phase is not Phase.IDLE and not even_if_held
    if is_held or awaits_approval(snapshot) or open_calls(snapshot) or has_unsent_answers(chat):
        end_turns(chat, [each.options.turn for each in chat.queue])
        chat.queue = tuple(q._replace(options=q.options._replace(turn=None)) for q in chat.queue)
    else:
        post_next(chat)
