"""What a `ResponseReader` takes beside the events, and the options that it reads by."""

from collections.abc import Mapping
from typing import NamedTuple

from ..model.errors import ChatError
from ..model.events import UIStreamEvent
from ..model.json_values import deep_merge
from ..model.limits import DEFAULT_LIMITS, Limits
from ..model.messages import UIMessage
from ..reduce.apply import MergeMetadata


class ReadOptions(NamedTuple):
    """The options of `ChatController` that bear on reading."""

    require_protocol_header: bool = False
    require_finish: bool = False
    resume_is_replay: bool = True
    infer_approval_on_finish: bool = False
    merge_metadata: MergeMetadata = deep_merge
    limits: Limits = DEFAULT_LIMITS
    skips_unknown_calls: bool = False
    """Whether to go on after a chunk for a call that is not known, as `check` does."""


class Posted(NamedTuple):
    """A transcript has gone out."""

    messages: tuple[UIMessage, ...]
    trigger: str = "submit-message"
    message_id: str | None = None
    reply_id: str | None = None
    """The id for a new message, until the server names it."""


class Resumed(NamedTuple):
    """The server has been asked for its running stream."""

    reply_id: str
    is_automatic: bool = False
    """It follows a failure in the same turn, whose error stands unless this does better."""


class Opened(NamedTuple):
    """The status and the headers have come. `headers` is None if a file does not have them."""

    status_code: int = 200
    headers: Mapping[str, str] | None = None


class Closed(NamedTuple):
    """Nothing more will come. With no `cause`, the body has ended properly."""

    cause: ChatError | None = None
    """For a status other than 2xx, it is the `ChatHttpError` with the start of the body."""


Input = Posted | Resumed | Opened | UIStreamEvent | Closed
