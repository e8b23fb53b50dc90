"""A compact record of what a response has delivered, to recognise it in a replay."""

from array import array
from typing import Any

from ..protocol import (
    DataEvent,
    ReasoningDeltaEvent,
    StartEvent,
    TextDeltaEvent,
    ToolInputDeltaEvent,
    UIMessage,
    UIStreamEvent,
)

DELTA_FIELDS: dict[type, str] = {
    TextDeltaEvent: "delta",
    ReasoningDeltaEvent: "delta",
    ToolInputDeltaEvent: "input_text_delta",
}


def fingerprint(event: UIStreamEvent) -> int:
    if type(event) is DataEvent:
        return hash((event.name, event.id, repr(event.data)))
    return hash(event)


def is_transient(event: UIStreamEvent) -> bool:
    return type(event) is DataEvent and bool(event.transient)


class Received:
    """Deltas count by their length, since a replay may cut the same text in other places."""

    __slots__ = ("base", "characters", "count", "first", "lasting", "message_id", "transient")

    def __init__(self, base: UIMessage | None) -> None:
        self.restart(base)

    def restart(self, base: UIMessage | None) -> None:
        self.base = base
        """The reply as it stood when the request went out. None if another process sent it."""
        self.count = 0
        self.characters = 0
        self.first: UIStreamEvent | None = None
        self.message_id: str | None = None
        self.lasting = array("q")
        self.transient = array("q")

    def add(self, event: Any) -> None:
        if self.first is None:
            self.first = event
        self.count += 1
        if (field := DELTA_FIELDS.get(type(event))) and (text := getattr(event, field)):
            self.characters += len(text)
        elif is_transient(event):
            self.transient.append(fingerprint(event))
        else:
            self.lasting.append(fingerprint(event))
            if type(event) is StartEvent and self.message_id is None:
                self.message_id = event.message_id
