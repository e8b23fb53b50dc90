"""A message as JSON that is the same from run to run."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

from ..protocol import UIMessage
from ..protocol.internal import as_messages
from ..recording.ignoring import ignored_names, json_without

# The kind of id or signature at each path in a message. A path has keys, but no list indexes.
_ID_PATHS = {
    "id": "message",
    "parts.id": "part",
    "parts.toolCallId": "call",
    "parts.lateToolCallIds": "call",
    "parts.runningToolResults.toolCallId": "call",
    "parts.approval.id": "approval",
    "parts.approval.signature": "signature",
    "parts.sourceId": "source",
    "parts.citations.source.id": "source",
}
_PROVIDER_ID_PATH = re.compile(
    r"[pP]roviderMetadata\.(.*\.)?((item|response|request)Id|\w*([sS]ignature|[eE]ncryptedContent))$"
)
_SHORTEST_GENERATED = 8  # A shorter id, such as "1", can be in a tool's output by chance.


@overload
def normalize(message: UIMessage, *, ignore: Iterable[str] = ()) -> dict[str, Any]: ...
@overload
def normalize(message: Iterable[UIMessage], *, ignore: Iterable[str] = ()) -> list[Any]: ...
def normalize(message: UIMessage | Iterable[UIMessage], *, ignore: Iterable[str] = ()) -> Any:
    """The JSON of `message`, with ids that are numbered in order: `message-1`, `call-1`, ...

    Args:
        message: A message, or a transcript, which gives a list.
        ignore: What to leave out: a key at any depth ("createdAt"), a key under another
            ("metadata.usage"), or the parts of a type ("reasoning", "data-progress").
    """
    if message is None:
        raise TypeError("there is no message to normalize: the turn has no reply")
    is_one = isinstance(message, (UIMessage, Mapping))
    given: Any = [message] if is_one else message
    wire = json_without(as_messages(given), ignored_names(ignore))
    ids: dict[tuple[str, str], str] = {}
    counts: Counter[str] = Counter()
    for path, holder, key in _strings(wire, ""):
        if kind := _kind(path):
            if (kind, holder[key]) not in ids:
                counts[kind] += 1
            holder[key] = ids.setdefault((kind, holder[key]), f"{kind}-{counts[kind]}")
    # Replace the ids in the app's own data too, which may refer to a call or a message.
    generated = {
        id: new for (_, id), new in reversed(ids.items()) if len(id) >= _SHORTEST_GENERATED
    }
    for path, holder, key in _strings(wire, ""):
        if holder[key] in generated and not _kind(path):
            holder[key] = generated[holder[key]]
    return wire[0] if is_one else wire


def _kind(path: str) -> str | None:
    return _ID_PATHS.get(path[1:]) or ("provider" if _PROVIDER_ID_PATH.search(path) else None)


def _strings(holder: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """The path, container and key of each string."""
    is_object = isinstance(holder, dict)
    for key in list(holder) if is_object else range(len(holder)):
        below = f"{path}.{key}" if is_object else path
        if isinstance(holder[key], str):
            yield below, holder, key
        elif isinstance(holder[key], (dict, list)):
            yield from _strings(holder[key], below)
