"""The one fold that reads a response.

    Posted or Resumed ─► Opened ─► event, event, ... ─► Closed

It owns the head check, the events' numbers, matching a replay and the end-of-stream rule.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from ..._util.text import excerpt
from ..model.errors import (
    DISCONNECTS,
    ChatError,
    ChatHttpError,
    ChatProtocolError,
    TruncatedStreamError,
)
from ..model.events import DoneEvent, ErrorEvent, StartEvent, StartStepEvent, UIStreamEvent
from ..model.messages import UIMessage
from ..model.snapshot import (
    ChatSnapshot,
    has_reply,
    reply_of,
    with_head,
    with_messages,
    with_progress,
)
from ..model.tolerance import tolerate
from ..reduce.apply import apply_event, ended, submitted, unfinished_parts
from ..reduce.calls import infer_approvals
from ..reduce.tool_rules import UnknownCallError
from ..wire.http_head import header_faults, http_error, is_success
from .inputs import Closed, Input, Opened, Posted, ReadOptions, Resumed
from .resume.delivered import DeliveredEvents
from .resume.resumption import NewEvents, Resumption, StaleStreamError
from .resume.stale import StaleReplyDetector

_NOT_ORDINARY = frozenset([Posted, Resumed, Opened, Closed, DoneEvent, ErrorEvent])
_FINISH = 'End each part, then send {"type": "finish"}.'


class ReadStage(Enum):
    ASKING = auto()
    READING = auto()
    CLOSING = auto()
    """The outcome is known. Servers save the chat now, so the close is worth a short wait."""
    CLOSED = auto()


class Ending(NamedTuple):
    """How one attempt to get a response has ended."""

    error: ChatError | None
    is_stale: bool = False
    """A resume has found no stream, or only one that is over and done with."""
    has_new_events: bool = False


class ResponseReader:
    """Reads a chat's responses, one after another. It does no IO, and does not raise.

    With `awaits_close` off, the status follows [DONE] and `error` chunks as in `apply_event`.
    """

    def __init__(self, read_options: ReadOptions, *, awaits_close: bool = True) -> None:
        self.read_options = read_options
        self.stage = ReadStage.CLOSED
        self.ending = Ending(None)
        self.is_whole = True
        """The last response ended as it should, so the calls in it can be trusted."""
        self.headers: Mapping[str, str] = {}
        """Those of the last response."""
        self.stream_headers: Mapping[str, str] = {}
        """Those of the response that is being read, with those of its resumes over them."""
        self.delivered = DeliveredEvents(None)
        self.previous_reply: UIMessage | None = None
        """The reply before this one, until the server is known to have moved on from it."""
        self._responses = [self.delivered]
        self._merge, self._awaits_close = read_options.merge_metadata, awaits_close
        self._is_plain = False  # Events go straight to the reducer.
        self._error: ChatError | None = None
        self._before: ChatSnapshot | None = None
        self._stale_detector: StaleReplyDetector | None = None
        self._ask(None)

    def step(self, snapshot: ChatSnapshot, item: Any) -> tuple[ChatSnapshot, NewEvents]:
        """The snapshot after an `Input`, and the events that subscribers should hear of."""
        try:
            if self._is_plain and type(item) not in _NOT_ORDINARY:
                self.delivered.add(item)
                return apply_event(snapshot, item, self._merge), (item,)
            return self._step(snapshot, item)
        except StaleStreamError:
            return self._end(snapshot, None, is_stale=True), ()
        except Exception as raised:
            new_events = (item,) if isinstance(item, UIStreamEvent) else ()
            error = raised if isinstance(raised, ChatError) else _unforeseen(raised)
            if self.read_options.skips_unknown_calls and isinstance(error, UnknownCallError):
                tolerate(error.problem, error.fix)
                return snapshot, new_events
            return self._end(snapshot, error.at_event(self.delivered.count)), new_events

    @property
    def found_nothing(self) -> bool:
        """Whether a resume that the user asked for has brought no event."""
        return self._before is not None

    def previous_reply_of(self, snapshot: ChatSnapshot) -> UIMessage | None:
        """What `previous_reply` is once the reply in `snapshot` has been left behind."""
        return self.previous_reply or (reply_of(snapshot) if has_reply(snapshot) else None)

    def conclude(self, snapshot: ChatSnapshot) -> ChatSnapshot:
        """`snapshot` as the end of a turn, when no other attempt follows the last."""
        before = self._before
        if before is None or not self.ending.is_stale:
            return ended(snapshot, self._error)
        reason, is_aborted = before.finish_reason, before.last_turn_aborted
        restored = with_head(snapshot, finish_reason=reason, last_turn_aborted=is_aborted)
        return ended(restored, before.error)

    def _step(self, snapshot: ChatSnapshot, item: Input) -> tuple[ChatSnapshot, NewEvents]:
        match item:
            case Posted():
                return self._post(snapshot, item), ()
            case Resumed():
                return self._resume(snapshot, item), ()
            case _ if self.stage is ReadStage.CLOSED:
                return snapshot, ()
            case Opened():
                return self._open(snapshot, item), ()
            case Closed():
                return self._close(snapshot, item)
            case _ if self._faults:
                return self._end(snapshot, self._refusal(None)), ()
        if isinstance(item, (DoneEvent, ErrorEvent)):
            self.stage = ReadStage.CLOSING
        if self._resumption is None:
            self.delivered.add(item)
            return apply_event(snapshot, item, self._merge), (item,)
        if self._stale_detector and self._stale_detector.may_include(item):
            return snapshot, ()
        events = self._stale_detector.events if self._stale_detector else [item]
        self._stale_detector = self.previous_reply = None
        new_events: list[UIStreamEvent] = []
        try:
            for event in events:
                snapshot, more = self._resumption.step(snapshot, event)
                new_events += more
        finally:
            self._catch_up()
        return snapshot, new_events

    def _catch_up(self) -> None:
        if self.delivered is not self._responses[-1]:  # The resume has found another message.
            self.delivered, self._count_before = self._responses[-1], 0

    def _ask(self, resumed: Resumed | None) -> None:
        self._resumed, self._count_before, self._is_plain = resumed, self.delivered.count, False
        self._status_code = 200
        self._faults: list[ChatProtocolError] = []
        self._resumption: Resumption | None = None
        self._stale_detector = None

    def _post(self, snapshot: ChatSnapshot, posted: Posted) -> ChatSnapshot:
        messages, place = posted.messages, None
        if posted.trigger == "regenerate-message":
            place = len(messages)
        elif posted.message_id is not None and messages and messages[-1].id != posted.message_id:
            answers = (n for n, message in enumerate(messages) if message.role == "assistant")
            place = max((n for n in answers if messages[n].id == posted.message_id), default=None)
        earlier, previous_reply = reply_of(snapshot).id, self.previous_reply_of(snapshot)
        snapshot = with_messages(submitted(snapshot), messages, place, posted.reply_id)
        self.delivered = DeliveredEvents(reply_of(snapshot))
        continues = has_reply(snapshot) and reply_of(snapshot).id == earlier
        self.previous_reply = None if continues else previous_reply
        kept = [h for h in self._responses if h.count or h.base is None] if continues else []
        self._responses = [*kept, self.delivered]
        self._ask(None)
        self.stage, self.is_whole, self._before = ReadStage.ASKING, False, None
        self.headers = self.stream_headers = {}
        return with_progress(snapshot, awaits_close=self._awaits_close)

    def _resume(self, snapshot: ChatSnapshot, resumed: Resumed) -> ChatSnapshot:
        self._ask(resumed)
        self.stage = ReadStage.ASKING
        if not resumed.is_automatic:
            self._before, self._error = snapshot, None
        return snapshot

    def _open(self, snapshot: ChatSnapshot, opened: Opened) -> ChatSnapshot:
        resumed = self._resumed
        self._status_code, self.headers = opened.status_code, opened.headers or {}
        if resumed and opened.status_code == 204:
            raise StaleStreamError
        if self.read_options.require_protocol_header and opened.headers is not None:
            self._faults = header_faults(opened.headers)
        if self._faults or not is_success(opened.status_code):
            self.stage = ReadStage.CLOSING
            return snapshot
        self.stage, self._is_plain = ReadStage.READING, not resumed
        self.stream_headers = {**self.stream_headers, **self.headers}
        if not resumed:
            self.previous_reply = None
            return snapshot
        self._stale_detector = (
            StaleReplyDetector(self.previous_reply) if self.previous_reply else None
        )
        if not has_reply(snapshot) and self.delivered.base is None and not self.delivered.count:
            snapshot = with_messages(snapshot, snapshot.messages, None, resumed.reply_id)
        if not snapshot.is_streaming:
            snapshot = submitted(snapshot)
        snapshot = with_progress(snapshot, failure=None, done=False, awaits_close=True)
        self._resumption = Resumption(
            snapshot, self._responses, self.read_options, resumed.reply_id, was_whole=self.is_whole
        )
        self.is_whole = False
        return snapshot

    def _close(self, snapshot: ChatSnapshot, closed: Closed) -> tuple[ChatSnapshot, NewEvents]:
        cause, resumption = closed.cause, self._resumption
        if not is_success(self._status_code):
            return self._end(snapshot, http_error(self._status_code, self.headers, closed.body)), ()
        if self._faults:
            return self._end(snapshot, self._refusal(cause)), ()
        if self.stage is ReadStage.ASKING and cause:
            return self._end(snapshot, cause), ()
        if (
            self._stale_detector
            and self._stale_detector.events
            and (not cause or self.stage is ReadStage.CLOSING)
        ):
            raise StaleStreamError
        if resumption and resumption.is_waiting:
            rebuilt = resumption.rebuilt(snapshot)
            if self._error_at_end(rebuilt, cause, has_events=True) is None:
                if resumption.is_stale:
                    raise StaleStreamError
                new_events = resumption.take_over()
                self._catch_up()
                return self._end(rebuilt, None), new_events
        has_events = self.delivered.count > self._count_before
        return self._end(snapshot, self._error_at_end(snapshot, cause, has_events)), ()

    def _refusal(self, cause: ChatError | None) -> ChatError:
        fault = self._faults[0]
        if type(cause) is ChatProtocolError:  # Another format: turning the check off is no help.
            return ChatProtocolError(f"{fault}; {cause.problem}", fix=cause.fix)
        hint = "To read it all the same, use require_protocol_header=False"
        return ChatProtocolError(f"{fault}. {hint}", fix=fault.fix)

    def _error_at_end(
        self, snapshot: ChatSnapshot, cause: ChatError | None, has_events: bool
    ) -> ChatError | None:
        """The end-of-stream rule. `cause` is what ended the response, if it did not just close."""
        progress, is_strict = snapshot._progress, self.read_options.require_finish
        if progress.failure or (cause and not isinstance(cause, DISCONNECTS)):
            return progress.failure or cause
        if progress.finished:
            return None
        # Some servers send parts alone. One that marks a beginning would mark the end too.
        is_framed = not self.delivered.kinds.isdisjoint([StartEvent, StartStepEvent])
        is_framed = is_framed or bool(self._resumption and self._resumption.is_framed)
        is_bare = has_events and not (cause or is_framed)
        still_open = unfinished_parts(snapshot)
        if (progress.done or is_bare) and not (still_open or is_strict):
            return None
        if cause:
            return cause
        if not progress.done:
            lacks = "`finish` or [DONE]" if self.delivered.count else "event"
            return TruncatedStreamError(f"the stream ended early, with no {lacks}", fix=_FINISH)
        detail = f", and {excerpt(still_open[0])} open" if still_open else " (require_finish)"
        return TruncatedStreamError(f"[DONE] came with no `finish`{detail}", fix=_FINISH)

    def _end(
        self, snapshot: ChatSnapshot, error: ChatError | None, *, is_stale: bool = False
    ) -> ChatSnapshot:
        if isinstance(error, DISCONNECTS) and self.stage is not ReadStage.ASKING:
            error.after_event(self.delivered.count)
        has_new_events = self.delivered.count > self._count_before
        self.ending = Ending(error, is_stale, has_new_events)
        is_automatic = self._resumed and self._resumed.is_automatic
        is_fruitless = is_stale or isinstance(error, (ChatHttpError, *DISCONNECTS))
        if has_new_events or not (is_automatic and is_fruitless):
            self._error = error
        if has_new_events:
            self._before = None
        if is_stale and self._resumption:
            self.is_whole = self._resumption.was_whole
        self.stage, self._is_plain, self._resumption = ReadStage.CLOSED, False, None
        if error or is_stale:
            return snapshot
        is_broken_off = snapshot.finish_reason in ("interrupted", "error")
        self.is_whole = not (is_broken_off or snapshot.last_turn_aborted)
        infers = self.is_whole and self.read_options.infer_approval_on_finish
        return infer_approvals(snapshot) if infers else snapshot


def _unforeseen(cause: Exception) -> ChatError:
    error = ChatError(f"rxaisdk could not apply it: {type(cause).__name__}: {excerpt(str(cause))}")
    error.__cause__ = cause
    return error


def loose_ends(snapshot: ChatSnapshot) -> list[tuple[str, str]]:
    """What a response that ends here has left undone, each with its fix."""
    progress, ends = snapshot._progress, []
    if not (progress.finished or progress.failure):
        ends.append(("no `finish` came", 'End with {"type": "finish"}.'))
    if not (progress.failure or snapshot.last_turn_aborted):
        names = map(excerpt, unfinished_parts(snapshot))
        ends += [(f"{name} is never closed", "Send its end chunk.") for name in names]
    return ends
