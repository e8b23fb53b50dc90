"""The state that a chat's one scan carries.

The scan's inputs are stream events and commands. A command is a function that edits a copy
of the state, so one that raises changes nothing. Commands do no IO: they name the `job` that should
be running, and list the `effects` that subscribers should hear of.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs

from ..protocol import ChatSnapshot, Limits, ToolUIPart, UIMessage, UIStreamEvent
from ..protocol.reduce.apply import MergeMetadata
from .received import Received
from .tools import ClientTool
from .transport import ChatRequest, ChatTransport
from .values import ChatFinishDetails, Reconnect


@attrs.frozen(eq=False, repr=False)
class Settings:
    transport: ChatTransport
    id: str
    new_id: Callable[[], str]
    infer_approval_on_finish: bool
    tools: Mapping[str, ClientTool]
    send_automatically_when: Callable[[tuple[UIMessage, ...]], bool] | None
    reconnect: Reconnect | None
    resume_is_replay: bool
    require_protocol_header: bool
    merge_metadata: MergeMetadata
    limits: Limits


Waiter = Callable[[ChatSnapshot], None]
"""Stands for one await or one `turn()`. It is called once, when that is over."""


class Extras(NamedTuple):
    body: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}

    def updated(self, other: "Extras") -> "Extras":
        return Extras({**self.body, **other.body}, {**self.headers, **other.headers})


class Outgoing(NamedTuple):
    """A queued message."""

    message: UIMessage
    extras: Extras = Extras()
    waiter: Waiter | None = None
    goes_with_answers: bool = False


# Jobs


class Fetch(NamedTuple):
    request: ChatRequest
    received: Received
    is_resume: bool = False


class RunTools(NamedTuple):
    calls: tuple[ToolUIPart, ...]


# Effects. A command among them runs once subscribers have heard of those before it.


class Release(NamedTuple):
    """Call `waiter` with `snapshot`."""

    waiter: Waiter
    snapshot: ChatSnapshot


class Announce(NamedTuple):
    event: UIStreamEvent


class Stopped(NamedTuple):
    pass


Command = Callable[["ChatState"], None]
Effect = Release | Announce | Stopped | ChatFinishDetails | Command


@attrs.define(eq=False, repr=False)
class ChatState:
    settings: Settings
    snapshot: ChatSnapshot
    job: Fetch | RunTools | None = None
    in_turn: bool = False
    """False while a resume is still asking whether there is anything to resume."""
    waiters: tuple[Waiter, ...] = ()
    extras: Extras = attrs.Factory(Extras)
    queue: tuple[Outgoing, ...] = ()
    held: bool = False
    """After a stop or a failure, nothing goes out until the user asks."""
    clean: bool = True
    """The last response ended as it should, so the calls in it can be trusted."""
    resend: bool = False
    """An answer or a client tool wants the transcript sent again."""
    has_answered: bool = False
    """The user wants answers sent. Unlike `resend`, this outlasts a cut, for a resume."""
    automatic_requests: int = 0
    spent: Mapping[int, ToolUIPart] = attrs.Factory(dict)
    """Calls as they were when loaded, sent or run. One that is still like that never runs."""
    received: Received | None = None
    closed: bool = False
    effects: list[Effect] = attrs.Factory(list)
    refusal: Exception | None = None
    """What the last command raised."""

    @property
    def busy(self) -> bool:
        return self.in_turn or self.job is not None
