"""A message of the transcript."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

import attrs

from .codec import WireValue, converter, invalid
from .errors import ChatLimitError
from .json_values import copy_json
from .parts import (
    DataUIPart,
    FileUIPart,
    ReasoningUIPart,
    StepStartUIPart,
    TextUIPart,
    ToolUIPart,
    UIPart,
)
from .user_types import structure
from .value import value

T = TypeVar("T")

STEP_GAP = "\n\n"


def _as_tuple(parts: Iterable[UIPart]) -> tuple[UIPart, ...]:
    return tuple(parts)


@value
class UIMessage(WireValue):
    """One message. `to_json` and `from_json` lose nothing, so they are the way to store it."""

    id: str
    role: Literal["system", "user", "assistant"]
    parts: tuple[UIPart, ...] = attrs.field(converter=_as_tuple)
    metadata: Any = None

    @property
    def text(self) -> str:
        """The text parts, joined, with a blank line between the text of different steps."""
        pieces: list[str] = []
        gap = ""
        for part in self.parts:
            if type(part) is TextUIPart:
                if text := part.text:
                    pieces += (gap, text) if gap else (text,)
                    gap = ""
            elif pieces and type(part) is StepStartUIPart:
                gap = STEP_GAP
        return "".join(pieces)

    def tool_calls(self, name: str | None = None) -> list[ToolUIPart]:
        """The calls to the tool `name`, or to any tool, in order."""
        return [p for p in self.parts if type(p) is ToolUIPart and name in (None, p.tool_name)]

    def data(self, name: str) -> list[Any]:
        """The data of each `data-<name>` part, in order."""
        return [p.data for p in self.parts if type(p) is DataUIPart and p.name == name]

    def metadata_as(self, cls: type[T]) -> T | None:
        """The metadata as `cls`, or None when there is none."""
        if self.metadata is None:
            return None
        return structure(copy_json(self.metadata), cls, "The metadata")

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "UIMessage":
        """Read the wire form. Raises `ChatProtocolError`, which names the field at fault."""
        try:
            return converter.structure(copy_json(data), UIMessage)
        except ValueError as error:
            raise invalid("message", error) from None
        except RecursionError:
            raise ChatLimitError("the message is nested too deeply") from None


def breaks_off(last: UIMessage) -> bool:
    """Whether a transcript that ends with `last` still lacks its reply, or the end of it."""
    if last.role != "assistant":
        return last.role == "user"
    for part in reversed(last.parts):
        if isinstance(part, (TextUIPart, ReasoningUIPart)):
            return part.state == "streaming"
        if isinstance(part, (ToolUIPart, StepStartUIPart, FileUIPart)):
            # The model goes on after a tool's result, and a step has some content.
            return not isinstance(part, FileUIPart)
    return True  # It has at most data, such as progress, and sources.


def before_message(
    messages: tuple[UIMessage, ...], message_id: str | None, *, or_reply: bool
) -> tuple[UIMessage, ...]:
    """The messages before the one with this id or else, with `or_reply`, before a last reply."""
    ids = [message.id for message in messages] if message_id else []
    if message_id and message_id in ids:
        return messages[: ids.index(message_id)]
    return messages[:-1] if or_reply and messages and messages[-1].role == "assistant" else messages


def ending_with(messages: tuple[UIMessage, ...], last: UIMessage) -> tuple[UIMessage, ...]:
    """The transcript of a client that has `messages`, and posts `last` alone."""
    # A posted reply replaces the last one even if their ids differ, because the browser makes up an
    # id for a reply that came without one.
    return (*before_message(messages, last.id, or_reply=last.role == "assistant"), last)


def as_messages(messages: Iterable[UIMessage | Mapping[str, Any]]) -> tuple[UIMessage, ...]:
    """A transcript from messages, or from their wire form."""
    given: tuple[Any, ...] = tuple(messages)
    if set(map(type, given)) <= {UIMessage}:
        return given
    return tuple(m if isinstance(m, UIMessage) else UIMessage.from_json(m) for m in given)
