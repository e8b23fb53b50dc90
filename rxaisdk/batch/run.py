"""`run_batch`, and the checks of its arguments."""

import operator
from collections.abc import AsyncIterable, Awaitable, Iterable, Mapping
from typing import Any

from reactivex import Observable

from ..chat import ChatController, ChatTransport, Retry
from ..operators.chain import require_operators
from ..protocol.internal import as_messages
from .conversation import Approve, Conversation
from .pool import pooled
from .prompts import Prompt, each_prompt
from .result import BatchResult

DEFAULT_CONCURRENCY = 8


def run_batch(
    transport: ChatTransport,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    approve: Approve | None = None,
    **options: Any,
) -> Observable[BatchResult]:
    """Give each prompt a chat of its own, and emit a result as each chat ends.

    Subscribing starts the batch, and disposing stops every chat. A prompt that fails is a result
    with an `error`. If `prompts` raises, the chats that have begun end, and then the batch fails.

    Args:
        transport: The route, which all the chats share.
        prompts: Each is a text, a message, or a list of those for a conversation. The next is
            read only when there is a place for it.
        concurrency: How many chats run at once.
        approve: Answers a `PendingApproval` with True, False or an `ApprovalDecision`. It may be
            async. Without it, a chat ends at its open approval, which is no failure.
        options: For each `ChatController`. `retry` is on, unless it is given as None.
    """
    # These can be iterated too, but give letters, keys or the names of columns.
    is_one_thing = isinstance(prompts, (str, bytes, Mapping)) or hasattr(prompts, "columns")
    if is_one_thing or not isinstance(prompts, (Iterable, AsyncIterable)):
        kind = type(prompts).__name__
        raise TypeError(f"prompts must be a list, a column or an iterator of prompts, not {kind}")
    if operator.index(concurrency) < 1:
        raise ValueError("concurrency must be 1 or more")
    if approve is not None and not callable(approve):
        raise TypeError("approve must be a function, such as `lambda approval: True`")
    if options.get("id") is not None:
        raise TypeError("the chats of a batch cannot share an id; `id_generator` makes theirs")
    options = {"retry": Retry(), **options, "messages": as_messages(options.get("messages", ()))}
    options["operators"] = require_operators(options.get("operators", ()))
    trial: dict[str, Any] = {**options, "id": ""}
    ChatController(transport, **trial)  # A bad option raises here once, not for each prompt.

    def converse(index: int, prompt: Prompt) -> Awaitable[BatchResult]:
        return Conversation(transport, approve, options).result(index, prompt)

    return pooled(lambda: each_prompt(prompts), converse, concurrency, within=transport)
