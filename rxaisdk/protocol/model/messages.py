"""A message of the transcript."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

import attrs

from .codec import WireValue, converter, invalid
from .errors import ChatLimitError
from .json_values import copy_json
from .parts import TextUIPart, UIPart
from .user_types import structure
from .value import value

T = TypeVar("T")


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
        """The text parts, joined."""
        return "".join([part.text for part in self.parts if isinstance(part, TextUIPart)])

    def metadata_as(self, cls: type[T]) -> T | None:
        """The metadata as `cls`, or None when there is none."""
        return None if self.metadata is None else structure(self.metadata, cls, "The metadata")

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "UIMessage":
        """Read the wire form. Raises `ChatProtocolError`, which names the field at fault."""
        try:
            return converter.structure(copy_json(data), UIMessage)
        except ValueError as error:
            raise invalid("message", error) from None
        except RecursionError:
            raise ChatLimitError("the message is nested too deeply") from None


def as_messages(messages: Iterable[UIMessage | Mapping[str, Any]]) -> tuple[UIMessage, ...]:
    """A transcript from messages, or from their wire form."""
    return tuple(m if isinstance(m, UIMessage) else UIMessage.from_json(m) for m in messages)
