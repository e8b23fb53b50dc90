"""The one reader of responses, for a chat, a relay, playback and the check alike.

Posted or Resumed ─► Opened ─► event, event, ... ─► Closed
     ASKING          READING ─► CLOSING, once the outcome is known ─► CLOSED
"""

from ..model.messages import UIMessage
from ..model.snapshot import ChatSnapshot, ChatStatus
from ..model.value import new
from ..reduce.tool_rules import UnknownCallError
from .inputs import Input, Opened, Posted, ReadOptions
from .resume.delivered import LOG_ENTRY, MOST_ENTRIES
from .resume.resumption import NewEvents
from .state import ReadState

_STREAMING = ChatStatus.STREAMING


class ResponseReader:
    """A chat's responses as read so far. It is a value: `step` gives the next, and does no IO."""

    __slots__ = ("_log_size", "new_events", "snapshot", "state")

    state: ReadState
    snapshot: ChatSnapshot
    new_events: NewEvents
    """What the last input has brought that subscribers have not had."""
    _log_size: int

    def __init__(
        self,
        options: ReadOptions,
        snapshot: ChatSnapshot | None = None,
        *,
        previous_reply: UIMessage | None = None,
        awaits_close: bool = True,
    ) -> None:
        """With `awaits_close` off, the status follows [DONE] and `error` as in `apply_event`."""
        self.state = ReadState(options, previous_reply, awaits_close)
        self.snapshot, self.new_events = snapshot or ChatSnapshot(), ()
        self._log_size = 0

    def step(self, item: Input) -> "ResponseReader":
        """The reader after `item`. It never raises: a failure is in `state.ending`."""
        state, snapshot, kind = self.state, self.snapshot, type(item)
        rule, draft, entries = state.part_rules.get(kind), snapshot._draft, state.log.entries
        if (
            rule is None
            or draft is None
            or snapshot._head.status is not _STREAMING
            or not len(entries) == self._log_size < MOST_ENTRIES
        ):
            return self._change_state(item)
        # Nearly every event only edits the reply's parts. For those, this is `apply_event`.
        snapshot._draft = None
        try:
            rule(draft, item)
        except (
            Exception
        ) as error:  # Try again on the slow path, which makes it the response's error.
            snapshot._draft = draft if isinstance(error, UnknownCallError) else None
            return self._change_state(item)
        if draft.tip is not snapshot._reply:
            before, snapshot = snapshot, new(ChatSnapshot)
            snapshot._head, snapshot._progress = before._head, before._progress
            snapshot._reply, snapshot._messages = draft.tip, None
        snapshot._draft = draft
        entries += LOG_ENTRY[kind](item)
        following = new(ResponseReader)
        following.snapshot = snapshot
        following.state = state
        following.new_events = (item,)  # type: ignore[assignment]
        following._log_size = len(entries)
        return following

    def with_snapshot(self, snapshot: ChatSnapshot, new_events: NewEvents = ()) -> "ResponseReader":
        """The reader with a snapshot that the client has edited."""
        following = new(ResponseReader)
        following.state, following.snapshot, following.new_events = self.state, snapshot, new_events
        following._log_size = self._log_size
        return following

    def with_options(self, options: ReadOptions) -> "ResponseReader":
        """The reader with other options for the next response."""
        following = self.with_snapshot(self.snapshot)
        following.state = self.state.copy(self._log_size)
        following.state.options = options
        return following

    def concluded(self) -> ChatSnapshot:
        """The snapshot at the end of the turn, once the last response has closed."""
        return self.state.conclude(self.snapshot)

    @property
    def events_read(self) -> int:
        """How many events the latest response has had, those that a replay repeats included."""
        return self.state.unlogged + self._log_size // 2

    @property
    def chunks_delivered(self) -> int:
        """How many chunks the last request has brought, as a server counts them: less [DONE]."""
        return self.state.log.branch(self._log_size).sum_up()[-1].chunks

    def _change_state(self, item: Input) -> "ResponseReader":
        state = self.state
        origin, inputs, count = state.resumed_from or (self, [], 0)
        if len(inputs) != count:
            # A `Resumption` changes in place, and another step from this reader has moved it on.
            for snapshot, earlier in inputs[:count]:
                origin = origin.with_snapshot(snapshot).step(earlier)
            return origin.with_snapshot(self.snapshot).step(item)
        following = new(ResponseReader)
        state = following.state = state.copy(self._log_size)
        following.snapshot, following.new_events = state.step(self.snapshot, item)
        following._log_size = len(state.log.entries)
        if state.resumption:
            inputs.append((self.snapshot, item))
        state.resumed_from = (origin, inputs, count + 1) if state.resumption else None
        return following


def open_reader(
    posted: Posted, options: ReadOptions, *, awaits_close: bool = True
) -> ResponseReader:
    """A reader that is ready for the events of the response to `posted`."""
    return ResponseReader(options, awaits_close=awaits_close).step(posted).step(Opened())
