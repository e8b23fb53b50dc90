"""`run_batch`, and the checks of its arguments."""

import math
import operator
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack

from ..chat import ChatController, ChatFinishDetails, ChatTransport, Reconnect, Retry
from ..chat.jobs.runner import Predicate
from ..operators.chain import EventOperator, require_operators
from ..operators.iterate import PacedObservable
from ..protocol import ChatError, Limits, UIMessage
from ..protocol.internal import MergeMetadata, as_messages
from .conversation import Approve, Conversation
from .pool import DEFAULT_CONCURRENCY, Start, pooled
from .prompts import Prompt, each_prompt
from .result import BatchResult


class Batch(PacedObservable[BatchResult]):
    """What `run_batch` returns: a cold observable of results that also works in `async for`.

    In `async for` and in `iterate`, the batch waits for a slow loop before it starts more chats.
    """


class ChatOptions(TypedDict, total=False):
    """The keywords of `ChatController` that the chats of a batch can share."""

    messages: Iterable[UIMessage]
    id_generator: Callable[[], str]
    on_finish: Callable[[ChatFinishDetails], object] | None
    on_error: Callable[[ChatError], object] | None
    on_stop: Callable[[], object] | None
    on_checkpoint: Callable[[tuple[UIMessage, ...]], object] | None
    operators: Iterable[EventOperator]
    infer_approval_on_finish: bool
    tools: Mapping[str, Callable[..., Any]] | None
    send_automatically_when: Predicate | None
    reconnect: Reconnect | None
    retry: Retry | None
    resume_is_replay: bool
    require_protocol_header: bool
    require_finish: bool
    merge_metadata: MergeMetadata
    limits: Limits
    tracer: Any


def run_batch(
    transport: ChatTransport,
    prompts: Iterable[Prompt] | AsyncIterable[Prompt],
    *,
    concurrency: int | None = None,
    rate: float | None = None,
    timeout: float | None = None,
    approve: Approve | None = None,
    **options: Unpack[ChatOptions],
) -> Batch:
    """Give each prompt a chat of its own, and emit a result as each chat ends.

    Subscribing or iterating starts the batch, and disposing stops every chat. A prompt that fails
    is a result with an `error`. If `prompts` raises, the chats that have begun end, and then the
    batch fails.

    Args:
        transport: The transport that all the chats share.
        prompts: Each is a text, a message, a list of those for a conversation, or a mapping with
            one of those as `prompt`. The next is read only when there is a slot for it.
        concurrency: How many chats run at once. The default is 8, or no limit with `rate`.
        rate: How many chats start each second, however long the earlier ones take.
        timeout: The seconds that a prompt may take, with all its turns, retries and approvals.
        approve: Decides a `PendingApproval` with True, False or an `ApprovalDecision`. It may be
            async. Without it, a chat ends at its open approval, which is not a failure.
        options: Passed to each `ChatController`. `retry` is on, unless you pass None.
    """
    # These can be iterated too, but give letters, keys or the names of columns.
    is_one_thing = isinstance(prompts, (str, bytes, Mapping)) or hasattr(prompts, "columns")
    if is_one_thing or not isinstance(prompts, (Iterable, AsyncIterable)):
        kind = type(prompts).__name__
        raise TypeError(f"prompts must be a list, a column or an iterator of prompts, not {kind}")
    if rate is not None and not 0 < rate < math.inf:
        raise ValueError("rate must be a number of chats a second, above 0")
    if concurrency is not None and operator.index(concurrency) < 1:
        raise ValueError("concurrency must be 1 or more")
    if approve is not None and not callable(approve):
        raise TypeError("approve must be a function, such as `lambda approval: True`")
    if options.get("id") is not None:
        raise TypeError("the chats of a batch cannot share an id; `id_generator` makes theirs")
    shared: dict[str, Any] = {"retry": Retry(), **options, "timeout": timeout}
    shared["messages"] = as_messages(options.get("messages", ()))
    shared["operators"] = require_operators(options.get("operators", ()))
    trial: dict[str, Any] = {**shared, "id": ""}
    ChatController(transport, **trial)  # A bad option raises here once, not for each prompt.

    def converse(start: Start, prompt: Prompt) -> Awaitable[BatchResult]:
        return Conversation(transport, approve, shared).result(start, prompt)

    size = concurrency or (None if rate else DEFAULT_CONCURRENCY)
    items = partial(each_prompt, prompts)
    return Batch(partial(pooled, items, converse, size=size, rate=rate, within=transport))
