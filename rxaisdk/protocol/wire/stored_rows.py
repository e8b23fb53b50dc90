"""Stored messages that say which chat they belong to, and which message they follow."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..._util.text import excerpt
from ..model.errors import ChatValueError
from ..model.messages import UIMessage
from ..model.versions import FlatBranch, from_flat

_CHAT_KEYS = "chatId", "chat_id", "conversationId", "conversation_id", "threadId", "thread_id"
_PARENT_KEYS = "parentId", "parent_id", "parentMessageId", "parent_message_id"
_ROOT = -1


def require_one_chat(messages: Sequence[UIMessage]) -> None:
    extras = [message.extra for message in messages if message.extra]
    for key in _CHAT_KEYS:
        ids = list(dict.fromkeys(str(extra[key]) for extra in extras if extra.get(key)))
        if len(ids) > 1:
            raise ChatValueError(
                f"these are the messages of {len(ids)} chats (`{key}` is"
                f" {excerpt(', '.join(map(repr, ids)))}): load one chat's rows at a time"
            )


def as_tree(rows: tuple[UIMessage, ...], head_id: object) -> tuple[UIMessage, ...]:
    """If `rows` name their parents: the branch of `head_id`, with the others as its versions.

    Without a `head_id`, the last row that has no child is the head.
    """
    parents = _parents(rows)
    if parents is None:
        return rows
    children: dict[int, list[int]] = {index: [] for index in range(_ROOT, len(rows))}
    for index, parent in enumerate(parents):
        children[parent].append(index)
    reached = [_ROOT]
    for index in reached:  # The list grows as it is walked.
        reached += children[index]
    if len(reached) <= len(rows):
        lost = rows[min(set(children) - set(reached))]
        raise ChatValueError(f"the parents of the message {excerpt(lost.id)!r} form a circle")
    heads = [n for n, row in enumerate(rows) if row.id == str(head_id)]
    shown = heads[-1:] or [max(n for n, below in children.items() if not below)]
    while parents[shown[-1]] != _ROOT:
        shown.append(parents[shown[-1]])
    shown.reverse()

    flat: list[FlatBranch] = []
    # For each branch: its index in `flat`, the position of its first row, and its rows.
    pending: list[tuple[int | None, int, list[int]]] = [(None, 0, [_ROOT, *shown])]
    for number, start, path in pending:
        for offset, index in enumerate(path):
            position, on_path = start + offset, path[offset + 1 : offset + 2]
            for version, child in enumerate(children[index]):
                if child not in on_path:
                    branch = [child]
                    while children[branch[-1]]:
                        branch.append(children[branch[-1]][-1])
                    pending.append((len(flat), position + 1, branch))
                    own = tuple(rows[n] for n in branch)
                    flat.append(FlatBranch(number, position, version, own))
    return from_flat(tuple(rows[n] for n in shown), flat)


def _parents(rows: Sequence[UIMessage]) -> list[int] | None:
    """The index of each row's parent, or None if no row names another."""
    named = [_named_parent(row) for row in rows]
    indexes = {row.id: index for index, row in enumerate(rows)}
    if not any(name in indexes for name in named):
        return None
    # Some apps give each first message the same made-up parent. Any other row whose parent is not
    # here follows the row before it, as one does that was added after a load.
    roots = {"", named[0]} - {None}
    return [
        indexes[name] if name in indexes else _ROOT if name in roots else index - 1
        for index, name in enumerate(named)
    ]


def _named_parent(row: UIMessage) -> str | None:
    """The parent's id. It is empty if the row says that it has none, and None if it is silent."""
    metadata: Any = row._field("metadata")
    if isinstance(metadata, str):  # It comes from a text column.
        with suppress(ValueError, RecursionError):
            metadata = json.loads(metadata)
    for fields in row.extra, metadata:
        if fields and isinstance(fields, Mapping):
            for key in _PARENT_KEYS:
                if key in fields:
                    return _as_id(fields[key])
    return None


def _as_id(given: Any) -> str:
    if type(given) is float and given.is_integer():  # pandas, for a column of ids with a gap.
        given = int(given)
    return "" if given is None else str(given)
