"""Transcripts as apps store them."""

import json
import re
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from ..._util.jsonl import consecutive_values
from ..._util.text import excerpt
from ..model.errors import ChatError, ChatValueError
from ..model.json_values import dumps
from ..model.messages import UIMessage, as_messages
from ..model.versions import FlatBranch, forks_of, from_flat, to_flat, with_forks
from .older_messages import from_assistant_ui, modernized
from .stored_rows import as_tree, require_one_chat

_CHAT_EXPORT_KEYS = {"chat", "chat_messages", "history", "mapping"}
_TABLE_HEADER = re.compile(r'(?:[\w" ]+[,;\t])*"?role"?(?:[,;\t][\w" ]+)*\r?\n', re.IGNORECASE)


def dump_messages(messages: Iterable[UIMessage], *, versions: bool = False) -> str:
    """`messages` as the JSON text that `useChat` apps store. `load_messages` reads it back.

    With `versions`, the text is an object, which also has what edits and regenerates replaced.
    """
    if not versions:
        return dumps(as_messages(messages))
    branches = [branch._asdict() for branch in to_flat(forks_of(messages))]
    return dumps({"messages": as_messages(messages), "branches": branches})


def load_messages(stored: str | bytes | Mapping[str, Any] | Iterable[Any]) -> tuple[UIMessage, ...]:
    """The transcript in `stored`, with an id of its own for each message.

    `stored` is JSON or JSON Lines, as text or UTF-8 bytes, or the parsed value: a list of
    messages, one message, or an object with `messages`. Older forms, such as AI SDK 4's, become
    today's. Of a tree it gives the branch that shows, and the tuple carries the others as versions.
    Raises `ChatValueError`, which names the message and the cause.
    """
    items, wrapper = _items(stored)
    messages = _read_messages(items)
    require_one_chat(messages)
    if forks := forks_of(items):
        return with_forks(messages, forks)
    if isinstance(branches := wrapper.get("branches"), list):
        return from_flat(messages, _read_branches(branches, len(messages)))
    return as_tree(messages, wrapper.get("headId"))


def _read_messages(items: Iterable[Any], where: str = "") -> tuple[UIMessage, ...]:
    messages: list[UIMessage] = []
    taken: set[str] = set()
    for number, item in enumerate(items, 1):
        try:
            message = read_stored_message(item, taken)
        except (ChatError, ValueError, TypeError, RecursionError) as error:
            given = item.get("id") if isinstance(item, Mapping) else None
            name = f" (id {excerpt(given, 40)!r})" if given and isinstance(given, str) else ""
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise ChatValueError(f"{where}message {number}{name}: {cause}") from None
        taken.add(message.id)
        messages.append(message)
    return tuple(messages)


def _read_branches(stored: list[Any], count: int) -> list[FlatBranch]:
    flat: list[FlatBranch] = []
    # For each branch, the positions at which another can leave it.
    positions: dict[int | None, range] = {None: range(count + 1)}
    for index, item in enumerate(stored):
        match item:
            case {
                "parent": int() | None as parent,
                "position": int(position),
                "version": int(version),
                "messages": [_, *_] as items,
            } if position in positions.get(parent, ()):
                messages = _read_messages(items, f"`branches[{index}]`, ")
                flat.append(FlatBranch(parent, position, version, messages))
                positions[index] = range(position + 1, position + len(messages) + 1)
            case _:
                raise ChatValueError(
                    f"`branches[{index}]` does not fit this transcript. To open the branch that"
                    " shows without the other versions, load the object's `messages`"
                )
    return flat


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
    if "role" not in item and not _CHAT_EXPORT_KEYS.isdisjoint(item):
        raise ValueError(_another_app(item))
    is_row = "parentId" in item and isinstance(item.get("message"), Mapping) and "role" not in item
    message = from_assistant_ui(item) if is_row else dict(item)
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


def _items(stored: Any) -> tuple[Iterable[Any], Mapping[str, Any]]:
    """The stored messages, and the object that they were in, if any."""
    if isinstance(stored, (str, bytes, bytearray, memoryview)):
        values = _values(stored)
        if len(values) == 1:
            return _items(values[0])
        if any(isinstance(each, list) or _is_wrapper(each) for each in values):
            raise ChatValueError(f"there are {len(values)} transcripts here: load one at a time")
        return values, {}
    if _is_wrapper(stored):
        items, inner = _items(stored["messages"])
        return items, inner or stored
    if isinstance(stored, UIMessage) or (isinstance(stored, Mapping) and "role" in stored):
        return [stored], {}
    if isinstance(stored, Iterable) and not isinstance(stored, Mapping):
        return stored, {}
    if not isinstance(stored, Mapping):
        found = excerpt(repr(stored))
    elif _CHAT_EXPORT_KEYS.isdisjoint(stored):
        found = f"an object with the keys {excerpt(str(list(stored)))}"
    else:
        raise ChatValueError(_another_app(stored))
    raise ChatValueError(
        f"expected a list of messages, one message, or an object with `messages`, got {found}"
    )


def _another_app(chat: Mapping[str, Any]) -> str:
    return (
        f"this is a chat in another app's format, with the keys {excerpt(str(list(chat)))}."
        " Expected UI messages, each an object with `role` and `parts`"
    )


def _is_wrapper(stored: Any) -> bool:
    return isinstance(stored, Mapping) and "messages" in stored and "role" not in stored


def _values(stored: str | bytes | bytearray | memoryview) -> list[Any]:
    """The JSON values that follow each other in `stored`."""
    try:
        text = (stored if isinstance(stored, str) else str(stored, "utf-8")).removeprefix("\ufeff")
        values = list(consecutive_values(text.strip()))
    except UnicodeDecodeError as error:
        raise ChatValueError(f"the transcript is not UTF-8 text (at byte {error.start})") from None
    except ValueError as error:
        if _TABLE_HEADER.match(text[:1000]):
            raise ChatValueError(
                "the transcript is a table, not JSON. Pass its rows:"
                ' load_messages(csv.DictReader(open(path, encoding="utf-8-sig", newline="")))'
            ) from None
        raise ChatValueError(f"the transcript is not JSON: {error}") from None
    except RecursionError:
        raise ChatValueError("the transcript is nested too deeply") from None
    if not values:
        raise ChatValueError("the transcript is empty: one with no messages is `[]`")
    return values
