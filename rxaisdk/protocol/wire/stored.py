"""Transcripts as apps store them."""

import json
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from ..._util.jsonl import consecutive_values
from ..._util.text import excerpt
from ..model.errors import ChatError, ChatValueError
from ..model.json_values import dumps
from ..model.messages import UIMessage, as_messages
from .older_messages import modernized


def dump_messages(messages: Iterable[UIMessage]) -> str:
    """`messages` as the JSON text that `useChat` apps store. `load_messages` reads it back."""
    return dumps(as_messages(messages))


def load_messages(stored: str | bytes | Mapping[str, Any] | Iterable[Any]) -> tuple[UIMessage, ...]:
    """The transcript in `stored`, with an id of its own for each message.

    `stored` is JSON or JSON Lines, as text or UTF-8 bytes, or the parsed value: a list of
    messages, one message, or an object with `messages`. Older forms, such as AI SDK 4's, become
    today's. Raises `ChatValueError`, which names the message and the cause.
    """
    messages: list[UIMessage] = []
    taken: set[str] = set()
    for number, item in enumerate(_items(stored), 1):
        try:
            message = read_stored_message(item, taken)
        except (ChatError, ValueError, TypeError, RecursionError) as error:
            given = item.get("id") if isinstance(item, Mapping) else None
            name = f" (id {excerpt(given, 40)!r})" if given and isinstance(given, str) else ""
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise ChatValueError(f"message {number}{name}: {cause}") from None
        taken.add(message.id)
        messages.append(message)
    return tuple(messages)


def read_stored_message(item: Any, taken: set[str]) -> UIMessage:
    """One message in any stored form. It gets a new id if its own is unusable or in `taken`."""
    if isinstance(item, UIMessage):
        if item.id and item.id not in taken:
            return item
        item = item.to_json()
    elif isinstance(item, (str, bytes)):  # A Redis list, for one, holds each message as text.
        item = _parse_text(item, "it")
    if not isinstance(item, Mapping):
        raise ValueError(f"expected an object with `role` and `parts`, got {excerpt(dumps(item))}")
    message = dict(item)
    given = message.get("id")
    if type(given) in (int, uuid.UUID):
        given = str(given)
    is_taken = isinstance(given, str) and given in taken
    message["id"] = str(uuid.uuid4()) if given in (None, "") or is_taken else given
    if isinstance(message.get("parts"), (str, bytes)):
        message["parts"] = _parse_text(message["parts"] or "null", "`parts`")
    return UIMessage.from_json(modernized(message))


def _parse_text(text: str | bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{name} is text, but not JSON ({error})") from None


def _items(stored: Any) -> Iterable[Any]:
    if isinstance(stored, (str, bytes, bytearray, memoryview)):
        values = _values(stored)
        if len(values) == 1:
            return _items(values[0])
        if any(isinstance(each, list) or _is_wrapper(each) for each in values):
            raise ChatValueError(f"there are {len(values)} transcripts here: load one at a time")
        return values
    if _is_wrapper(stored):
        return _items(stored["messages"])
    if isinstance(stored, UIMessage) or (isinstance(stored, Mapping) and "role" in stored):
        return [stored]
    if isinstance(stored, Iterable) and not isinstance(stored, Mapping):
        return stored
    if isinstance(stored, Mapping):
        found = f"an object with the keys {excerpt(str(list(stored)))}"
    else:
        found = excerpt(repr(stored))
    raise ChatValueError(
        f"expected a list of messages, one message, or an object with `messages`, got {found}"
    )


def _is_wrapper(stored: Any) -> bool:
    return isinstance(stored, Mapping) and "messages" in stored and "role" not in stored


def _values(stored: str | bytes | bytearray | memoryview) -> list[Any]:
    """The JSON values that follow each other in `stored`."""
    try:
        text = stored if isinstance(stored, str) else str(stored, "utf-8")
        values = list(consecutive_values(text.removeprefix("\ufeff").strip()))
    except UnicodeDecodeError as error:
        raise ChatValueError(f"the transcript is not UTF-8 text (at byte {error.start})") from None
    except ValueError as error:
        raise ChatValueError(f"the transcript is not JSON: {error}") from None
    except RecursionError:
        raise ChatValueError("the transcript is nested too deeply") from None
    if not values:
        raise ChatValueError("the transcript is empty: one with no messages is `[]`")
    return values
