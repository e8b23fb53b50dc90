"""The reducer of a chat's one scan. It does no IO, and never changes the step that it is given.

Its inputs are a response's events, the user's commands (`commands.py`) and the reports of jobs
(`reports.py`). It names the job that should be running, and lists the effects to perform.
"""

from typing import Any

from ...protocol import ChatSnapshot
from ...protocol.internal import EVENT_TYPES, Messages, ReadStage, ResponseReader
from .chat_state import ChatDraft, ChatState, Effects, Settings, Step
from .effects import CommandRefused, Notice
from .transitions import follow_reader

_READING = ReadStage.READING
_CLOSING: Effects = [(None, Notice.CLOSING)]


def initial_step(settings: Settings, messages: Messages) -> Step:
    reader = ResponseReader(settings.read_options, ChatSnapshot(messages))
    return ChatState(settings=settings, sent=messages), reader, ()


def reduce(step: Step, item: Any) -> Step:
    """It must not raise, which would end the chat's observables: see `CommandRefused`."""
    chat, reader, _ = step
    if type(item) in EVENT_TYPES:
        reader = reader.step(item)
        if reader.state.stage is _READING:
            return chat, reader, ()
        if reader.state.stage is ReadStage.CLOSING:
            return chat, reader, _CLOSING
        action = follow_reader
    else:
        reader, action = reader.with_snapshot(reader.snapshot), item.apply
    try:
        draft = ChatDraft(chat, reader)
        action(draft)
        return draft.finish()
    except Exception as error:
        return chat, reader, [(None, CommandRefused(error))]
