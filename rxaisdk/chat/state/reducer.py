"""The reducer of a chat's one scan. It does no IO, and never changes the step that it is given.

Its inputs are a response's head, events and close, the user's commands (`commands.py`) and the
reports of jobs (`reports.py`). It names the job that should run, and lists the effects to perform.
"""

from typing import Any

from ...protocol import (
    ChatSnapshot,
    ToolOutputAvailableEvent,
    ToolOutputDeniedEvent,
    ToolOutputErrorEvent,
)
from ...protocol.internal import EVENT_TYPES, Closed, Messages, Opened, ReadStage, ResponseReader
from .chat_state import ChatDraft, ChatState, Effects, Settings, Step
from .effects import CommandRefused, Notice
from .phases import Phase
from .transitions import follow_reader

_READING, _CLOSING = ReadStage.READING, ReadStage.CLOSING
_FETCHING = Phase.FETCHING
_FOR_THE_READER = EVENT_TYPES | {Opened, Closed}
_RESULTS = frozenset({ToolOutputAvailableEvent, ToolOutputErrorEvent, ToolOutputDeniedEvent})
_SAVE: Effects = [(None, Notice.CHECKPOINT)]
_EXPECT_CLOSE: Effects = [(None, Notice.CLOSING)]


def initial_step(settings: Settings, messages: Messages) -> Step:
    reader = ResponseReader(settings.read_options, ChatSnapshot(messages))
    return ChatState({"settings": settings, "sent": messages}), reader, ()


def reduce(step: Step, item: Any) -> Step:
    """It must not raise, which would end the chat's observables: see `CommandRefused`."""
    chat, reader, _ = step
    if type(item) in _FOR_THE_READER:
        reader = reader.step(item)
        if reader.state.stage is _READING and chat.phase is _FETCHING:
            for event in reader.new_events:
                if type(event) in _RESULTS and not getattr(event, "preliminary", False):
                    return chat, reader, _SAVE  # A restart must not have the tool run again.
            return chat, reader, ()
        if reader.state.stage is _CLOSING:
            return chat, reader, _EXPECT_CLOSE
        action = follow_reader
    else:
        action = item.apply
        if reader.new_events:
            reader = reader.with_snapshot(reader.snapshot)
    try:
        draft = ChatDraft(chat, reader)
        action(draft)
        return draft.finish()
    except Exception as error:
        return chat, reader, [(None, CommandRefused(error))]
