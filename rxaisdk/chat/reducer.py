"""The reducer of a chat's one scan: each input, and where it goes."""

from typing import Any, assert_never, get_args

from ..protocol import ChatError, ChatSnapshot
from ..protocol.reduce.apply import apply_rule
from ..protocol.reduce.calls import put_first_result
from ..protocol.response.fold import Stage
from ..protocol.response.inputs import Opened
from ..protocol.response.resumption import News
from . import commands, inputs, turns
from .inputs import Command, Report
from .phases import Phase
from .state import Ask, ChatState, Notice

Step = tuple[ChatState, ChatSnapshot, News]
"""The state, the snapshot, and the events to announce.

The snapshot stands beside the state, so that a plain event need not copy the state.
"""

_COMMANDS = frozenset(get_args(Command))
_NOT_FOR_THE_FOLD = _COMMANDS | frozenset(get_args(Report))
_HARMLESS_WHEN_CLOSED = inputs.Abandon, inputs.Stop, inputs.ClearError, inputs.Close
_READING = Stage.READING


def reduce(step: Step, item: Any) -> Step:
    """It must not raise: that would end the chat's observables. What is raised is a `refusal`."""
    chat, snapshot, _ = step
    news: News = ()
    try:
        if type(item) in _NOT_FOR_THE_FOLD:
            edited = chat.copy(snapshot)
            (_obey if type(item) in _COMMANDS else _heed)(edited, item)
        else:
            fold = chat.fold
            snapshot, news = fold.step(snapshot, item)
            if fold.stage is _READING and type(item) is not Opened:
                return chat, snapshot, news
            edited = chat.copy(snapshot)
            turns.follow_fold(edited)
    except Exception as error:
        edited = chat.copy(snapshot)
        edited.refusal = error
        return edited, snapshot, ()
    if edited.queue is not chat.queue:
        turns.show_queue(edited)
    return edited, edited.snapshot, news


def _obey(chat: ChatState, command: Command) -> None:
    if chat.is_closed and not isinstance(command, _HARMLESS_WHEN_CLOSED):
        raise RuntimeError("the chat is closed")
    match command:
        case inputs.Send():
            commands.send(chat, command)
        case inputs.Respond():
            commands.respond(chat, command)
        case inputs.Record():
            commands.record(chat, command)
        case inputs.Edit():
            commands.edit(chat, command)
        case inputs.Regenerate():
            commands.regenerate(chat, command)
        case inputs.Continue():
            commands.continue_turn(chat, command)
        case inputs.Resume():
            commands.resume(chat, command)
        case inputs.SendQueued():
            commands.send_queued(chat, command)
        case inputs.RemoveQueued():
            commands.remove_queued(chat, command)
        case inputs.Seed():
            commands.seed(chat, command)
        case inputs.Abandon():
            commands.abandon(chat, command)
        case inputs.Stop():
            commands.stop(chat)
        case inputs.ClearError():
            commands.clear_error(chat)
        case inputs.RemoveLastExchange():
            commands.remove_last_exchange(chat)
        case inputs.Close():
            turns.halt(chat)
            chat.is_closed = True
        case _:
            assert_never(command)


def _heed(chat: ChatState, report: Report) -> None:
    match report:
        case inputs.Sent():
            chat.effects.append(report)
        case inputs.ToolReported(result):
            chat.snapshot = apply_rule(chat.snapshot, put_first_result, result)
            if not getattr(result, "preliminary", False):
                chat.effects += Notice.CHECKPOINT, report
        case inputs.ToolsEnded(obstacle):
            turns.end_tools(chat, obstacle)
        case inputs.Decided(answer):
            asked, chat.job = chat.job, None
            if isinstance(answer, ChatError):
                turns.fail(chat, answer)
            else:  # It is asked again if an answer was recorded meanwhile.
                is_outdated = asked != Ask(chat.snapshot.messages)
                turns.proceed(chat, is_wanted=answer, may_ask=is_outdated)
        case inputs.JobLost():
            turns.halt(chat)
        case inputs.Proceed():
            if chat.phase is Phase.DECIDING and chat.job is None:
                turns.proceed(chat)
        case inputs.MoveQueue():
            turns.move_queue(chat)
        case _:
            assert_never(report)
