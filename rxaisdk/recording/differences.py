"""How a request differs from the recorded one, apart from the ids that each run makes anew."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from .._util.text import printable
from ..chat import ChatRequest
from .ignoring import json_without

_ABSENT = object()
_SHOWN = 100


def differences(recorded: ChatRequest, sent: ChatRequest, ignored: frozenset[str]) -> Iterator[str]:
    """One line for each place where the two differ."""
    return _compare("", _comparable(recorded, ignored), _comparable(sent, ignored))


def _comparable(request: ChatRequest, ignored: frozenset[str]) -> dict[str, Any]:
    messages = json_without(request.messages, ignored)
    for message in messages:
        message.pop("id", None)
    ids = [message.id for message in request.messages]
    body: dict[str, Any] = {"trigger": request.trigger, "messages": messages}
    # A closing reply is continued whether or not the page has named it.
    ends_in_reply = bool(ids) and request.messages[-1].role == "assistant"
    if request.message_id in (ids[:-1] if ends_in_reply else ids):
        body["messageId"] = f"that of messages[{ids.index(request.message_id)}]"
    return body


def _compare(path: str, recorded: Any, sent: Any) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _compare(f"{path}.{key}", recorded.get(key, _ABSENT), sent.get(key, _ABSENT))
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, pair in enumerate(zip_longest(recorded, sent, fillvalue=_ABSENT)):
            yield from _compare(f"{path}[{index}]", *pair)
    elif recorded != sent or isinstance(recorded, bool) != isinstance(sent, bool):
        texts = [_spelled(recorded), _spelled(sent)]
        pairs = enumerate(zip_longest(*texts))
        start = max(next((n for n, (a, b) in pairs if a != b), 0) - _SHOWN // 2, 0)
        first, second = (_window(text, start) for text in texts)
        yield printable(f"{path[1:]}: recorded {first}, sent {second}")


def _spelled(item: Any) -> str:
    return "nothing" if item is _ABSENT else json.dumps(item, ensure_ascii=False)


def _window(text: str, start: int) -> str:
    return "…" * bool(start) + text[start : start + _SHOWN] + "…" * (len(text) > start + _SHOWN)
