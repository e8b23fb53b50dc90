"""The reducer of a chat's one scan: each input, and where it goes."""

from typing import Any, assert_never, get_args

from ...protocol import ChatError, ChatSnapshot
from ...protocol.internal import NewEvents, Opened, ReadStage, apply_rule, put_first_result
from . import commands, inputs, transitions
from .chat_state import CallPredicate, ChatState, Notice
from .inputs import Command, Report
from .phases import Phase

Step = tuple[ChatState, ChatSnapshot, NewEvents]
"""The state, the snapshot, and the events to announce.

The snapshot stands beside the state, so that a plain event need not copy the state.
"""

_COMMANDS = frozenset(get_args(Command))
_NOT_FOR_THE_READER = _COMMANDS | frozenset(get_args(Report))
_HARMLESS_WHEN_CLOSED = inputs.Abandon, inputs.Stop, inputs.ClearError, inputs.Close
_READING = ReadStage.READING


def reduce(step: Step, item: Any) -> Step:
    """It must not raise, which would end the chat's observables: see `command_error`."""
    chat, snapshot, _ = step
    new_events: NewEvents = ()
    try:
        if type(item) in _NOT_FOR_THE_READER:
            edited = chat.copy(snapshot)
            (_apply_command if type(item) in _COMMANDS else _apply_report)(edited, item)
        else:
            reader = chat.reader
            snapshot, new_events = reader.step(snapshot, item)
            if reader.stage is _READING and type(item) is not Opened:
                return chat, snapshot, new_events
            edited = chat.copy(snapshot)
            transitions.follow_reader(edited)
    except Exception as error:
        edited = chat.copy(snapshot)
        edited.command_error = error
        return edited, snapshot, ()
    if edited.queue is not chat.queue:
        transitions.show_queue(edited)
    return edited, edited.snapshot, new_events


def _apply_command(chat: ChatState, command: Command) -> None:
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
            transitions.cancel_turn(chat)
            chat.is_closed = True
        case _:
            assert_never(command)


def _apply_report(chat: ChatState, report: Report) -> None:
    match report:
        case inputs.Sent():
            chat.effects.append(report)
        case inputs.ToolReported(result):
            chat.snapshot = apply_rule(chat.snapshot, put_first_result, result)
            if not getattr(result, "preliminary", False):
                chat.effects += Notice.CHECKPOINT, report
        case inputs.ToolsEnded(obstacle):
            transitions.end_tools(chat, obstacle)
        case inputs.Decided(answer):
            asked, chat.job = chat.job, None
            if isinstance(answer, ChatError):
                transitions.fail(chat, answer)
            else:  # It is asked again if an answer was recorded meanwhile.
                is_outdated = asked != CallPredicate(chat.snapshot.messages)
                transitions.proceed(chat, is_wanted=answer, may_ask=is_outdated)
        case inputs.JobLost():
            transitions.cancel_turn(chat)
        case inputs.Proceed():
            if chat.phase is Phase.DECIDING and chat.job is None:
                transitions.proceed(chat)
        case inputs.MoveQueue():
            transitions.move_queue(chat)
        case _:
            assert_never(report)
