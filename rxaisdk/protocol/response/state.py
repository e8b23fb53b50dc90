"""How far a response has been read, and the rules for each input that changes that.

The check of the head, the events' numbers and the end-of-stream rule are all here.
"""

from collections.abc import Callable, Mapping, Sequence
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
from ..model.events import (
    EVENT_TYPES,
    DoneEvent,
    ErrorEvent,
    FinishStepEvent,
    StartEvent,
    StartStepEvent,
    UIStreamEvent,
)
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
from ..model.value import NO_EXTRA
from ..reduce.apply import apply_event, ended, submitted, unfinished_parts
from ..reduce.calls import infer_approvals
from ..reduce.draft import PART_RULES
from ..reduce.tool_rules import UnknownCallError
from ..wire.http_head import header_faults, http_error, is_success
from .inputs import Input, Opened, Posted, ReadOptions, Resumed
from .resume.delivered import MOST_ENTRIES, DeliveredEvents, DeliveryLog
from .resume.resumption import NewEvents, Resumption
from .resume.stale import StaleStreamError

_MOST_ENTRIES_KEPT = 64  # A chat at rest keeps a short log as it is, and a summary of a long one.
_NO_SUCH_STREAM = (404, 405, 410, 501)
_FINISH = 'End each part, then send {"type": "finish"}.'


class ReadStage(Enum):
    ASKING = auto()
    READING = auto()
    CLOSING = auto()
    """The outcome is known. Servers save the chat now, so the close is worth a short wait."""
    CLOSED = auto()


_ASKING, _READING, _CLOSING, _CLOSED = ReadStage


class Ending(NamedTuple):
    """How one attempt to get a response has ended."""

    error: ChatError | None
    is_stale: bool = False
    """A resume has found no stream, or only the response to an earlier request."""
    has_new_events: bool = False
    """Whether it has brought anything new. The [DONE] of a resume does not count."""
    may_go_on: bool = False
    """It has no error, but stopped at [DONE] with no `finish`, as after Workflow's time limit."""


class ReadState:
    """All that a `ResponseReader` knows beside its snapshot.

    It never changes once a reader holds it: `step` is only ever called on a fresh `copy`.
    """

    stage = _CLOSED
    ending = Ending(None)
    is_whole = True
    """The last response ended as it should, so the calls in it can be trusted."""
    lacks_finish = False
    """The reply has stopped at a [DONE] with no `finish`, and no resume has settled that yet."""
    headers: Mapping[str, str] = NO_EXTRA
    """Those of the last response."""
    stream_headers: Mapping[str, str] = NO_EXTRA
    """Those of the last request's response, with those of its resumes over them."""
    resumption: Resumption | None = None
    """Until a resumed stream has been fitted onto the reply."""
    resumed_from: tuple[Any, list[tuple[ChatSnapshot, Input]], int] | None = None
    """While there is a `resumption`: the reader before it, the inputs since, and their count."""
    part_rules: Mapping[type, Callable[..., None]] = {}
    """The rules that events can go straight to. It is empty while the rules here are needed."""
    unlogged = 0
    """How many events of this response have no entry in the log."""
    _resumed: Resumed | None = None
    _status_code = 200
    _header_faults: Sequence[ChatProtocolError] = ()
    _error: ChatError | None = None
    """The error to end the turn with, if no later attempt does better."""
    _before_resume: ChatSnapshot | None = None
    _before_inferring: ChatSnapshot | None = None
    """The snapshot without the approvals that were inferred at an end that `may_go_on`."""
    _joined_midway = False

    def __init__(
        self, options: ReadOptions, previous_reply: UIMessage | None, awaits_close: bool
    ) -> None:
        self.options, self._awaits_close = options, awaits_close
        self.previous_reply = previous_reply
        """The reply before this one, until the server is known to have moved on from it."""
        self.log = DeliveryLog((DeliveredEvents(None),), [])

    def copy(self, log_size: int) -> "ReadState":
        copied = object.__new__(ReadState)
        copied.__dict__ = self.__dict__.copy()
        copied.log = self.log.branch(log_size)
        return copied

    @property
    def found_nothing(self) -> bool:
        """Whether a resume that the user asked for has brought no event."""
        return self._before_resume is not None

    def previous_reply_of(self, snapshot: ChatSnapshot) -> UIMessage | None:
        """What `previous_reply` is once the reply in `snapshot` has been left behind."""
        return self.previous_reply or (reply_of(snapshot) if has_reply(snapshot) else None)

    def conclude(self, snapshot: ChatSnapshot) -> ChatSnapshot:
        """`snapshot` as the end of a turn, when no other attempt follows the last."""
        before = self._before_resume
        if before is None or not self.ending.is_stale:
            return ended(snapshot, self._error)
        reason, is_aborted = before.finish_reason, before.last_turn_aborted
        restored = with_head(snapshot, finish_reason=reason, last_turn_aborted=is_aborted)
        return ended(restored, before.error)

    def step(self, snapshot: ChatSnapshot, item: Input) -> tuple[ChatSnapshot, NewEvents]:
        """Take in `item`. A failure closes the response, and is not raised."""
        is_event = type(item) in EVENT_TYPES
        read = self.unlogged + len(self.log.entries) // 2 + is_event
        result = self._step(snapshot, item, is_event)
        if len(self.log.entries) >= MOST_ENTRIES:
            self.log.sum_up()
        self.unlogged = (0 if self.stage is _ASKING else read) - len(self.log.entries) // 2
        is_plain = is_event and self.stage is _READING and not self.resumption
        self.part_rules = PART_RULES if is_plain else {}
        return result

    def _step(
        self, snapshot: ChatSnapshot, item: Any, is_event: bool
    ) -> tuple[ChatSnapshot, NewEvents]:
        try:
            if type(item) is Posted:
                return self._post(snapshot, item), ()
            if type(item) is Resumed:
                return self._resume(snapshot, item), ()
            if self.stage is _CLOSED:
                return snapshot, ()
            if is_event:
                return self._read(snapshot, item)
            if type(item) is Opened:
                return self._open(snapshot, item), ()
            return self._close(snapshot, item.cause)
        except StaleStreamError:
            return self._end(snapshot, None, is_stale=True), ()
        except Exception as raised:
            new_events = (item,) if is_event else ()
            error = raised if isinstance(raised, ChatError) else _unforeseen(raised)
            skips = self.options.skips_unknown_calls or self._joined_midway
            if skips and isinstance(error, UnknownCallError):
                tolerate(error.problem, error.fix)
                return snapshot, new_events
            return self._end(snapshot, error.at_event(self.log.count)), new_events

    def _post(self, snapshot: ChatSnapshot, posted: Posted) -> ChatSnapshot:
        messages, index = posted.messages, None
        if posted.trigger == "regenerate-message":
            index = len(messages)
        elif posted.message_id is not None and messages and messages[-1].id != posted.message_id:
            replies = (n for n, message in enumerate(messages) if message.role == "assistant")
            index = max((n for n in replies if messages[n].id == posted.message_id), default=None)
        earlier_id, previous_reply = reply_of(snapshot).id, self.previous_reply_of(snapshot)
        snapshot = with_messages(submitted(snapshot), messages, index, posted.reply_id)
        continues = has_reply(snapshot) and reply_of(snapshot).id == earlier_id
        self.previous_reply = None if continues else previous_reply
        earlier = self.log.sum_up() if continues else ()
        self.log.begin(reply_of(snapshot), (e for e in earlier if e.total or e.base is None))
        self._ask(None)
        self.is_whole, self.lacks_finish, self._before_resume = False, False, None
        self.headers = self.stream_headers = {}
        return with_progress(snapshot, awaits_close=self._awaits_close)

    def _resume(self, snapshot: ChatSnapshot, resumed: Resumed) -> ChatSnapshot:
        self.log.before_resume = self.log.sum_up()[-1]
        if resumed.is_automatic:
            self.is_whole, snapshot = False, self._before_inferring or snapshot
        self._ask(resumed)
        if not resumed.is_automatic:
            self._before_resume, self._error = snapshot, None
        return snapshot

    def _ask(self, resumed: Resumed | None) -> None:
        self.stage, self._resumed, self.resumption = _ASKING, resumed, None
        self._status_code, self._header_faults, self._joined_midway = 200, (), False
        self._before_inferring = None

    def _open(self, snapshot: ChatSnapshot, opened: Opened) -> ChatSnapshot:
        resumed, log = self._resumed, self.log
        self._status_code, self.headers = opened.status_code, opened.headers or {}
        if resumed and opened.status_code == 204:
            raise StaleStreamError
        if self.options.require_protocol_header and opened.headers is not None:
            self._header_faults = header_faults(opened.headers)
        if self._header_faults or not is_success(opened.status_code):
            self.stage = _CLOSING
            return snapshot
        self.stage = _READING
        self.stream_headers = {**self.stream_headers, **self.headers}
        if not resumed:
            self.previous_reply = None
            return snapshot
        if not has_reply(snapshot) and log.responses[-1].base is None and not log.count:
            snapshot = with_messages(snapshot, snapshot.messages, None, resumed.reply_id)
        if not snapshot.is_streaming:
            snapshot = submitted(snapshot)
        snapshot = with_progress(snapshot, failure=None, done=False, awaits_close=True)
        self.resumption = Resumption(
            snapshot,
            log,
            self.options,
            resumed.reply_id,
            self.previous_reply,
            was_whole=self.is_whole,
        )
        self.is_whole = False
        return snapshot

    def _read(self, snapshot: ChatSnapshot, event: UIStreamEvent) -> tuple[ChatSnapshot, NewEvents]:
        if self._header_faults:
            return self._end(snapshot, self._header_error(None)), ()
        if isinstance(event, (DoneEvent, ErrorEvent)):
            self.stage = _CLOSING
        resumption = self.resumption
        if resumption is None:
            self.log.add(event)
            return apply_event(snapshot, event, self.options.merge_metadata), (event,)
        snapshot, new_events = resumption.step(snapshot, event, self.log)
        if resumption.stale_detector is None:
            self.previous_reply = None
            if resumption.is_done:
                self.resumption, self._joined_midway = None, not resumption.is_replay
        return snapshot, new_events

    def _close(
        self, snapshot: ChatSnapshot, cause: ChatError | None
    ) -> tuple[ChatSnapshot, NewEvents]:
        resumption = self.resumption
        if not is_success(self._status_code):
            return self._end(
                snapshot, cause or http_error(self._status_code, self.headers, b"")
            ), ()
        if self._header_faults:
            return self._end(snapshot, self._header_error(cause)), ()
        if self.stage is _ASKING and cause:
            return self._end(snapshot, cause), ()
        held_back = resumption and resumption.stale_detector and resumption.stale_detector.events
        if held_back and (not cause or self.stage is _CLOSING):
            raise StaleStreamError
        if resumption and resumption.is_waiting:
            rebuilt = resumption.rebuilt(snapshot)
            if self._error_at_end(rebuilt, cause, has_events=True) is None:
                if resumption.is_stale:
                    raise StaleStreamError
                new_events = resumption.stop_waiting(self.log)
                return self._end(rebuilt, None), new_events
        has_events = self.log.has_new_events
        return self._end(snapshot, self._error_at_end(snapshot, cause, has_events)), ()

    def _header_error(self, cause: ChatError | None) -> ChatError:
        fault = self._header_faults[0]
        # If the body is in another format, turning the check off would not help.
        if type(cause) is ChatProtocolError:
            return ChatProtocolError(f"{fault}; {cause.problem}", fix=cause.fix)
        hint = "To read it all the same, use require_protocol_header=False"
        return ChatProtocolError(f"{fault}. {hint}", fix=fault.fix)

    def _error_at_end(
        self, snapshot: ChatSnapshot, cause: ChatError | None, has_events: bool
    ) -> ChatError | None:
        """The end-of-stream rule. `cause` is what ended the response, if it did not just close."""
        progress, is_strict = snapshot._progress, self.options.require_finish
        if progress.failure or (cause and not isinstance(cause, DISCONNECTS)):
            return progress.failure or cause
        if progress.finished:
            return None
        # Some servers send parts alone. One that marks a beginning would mark the end too.
        types = self.log.sum_up()[-1].types
        is_framed = StartEvent in types or StartStepEvent in types
        is_framed = is_framed or bool(self.resumption and self.resumption.is_framed)
        is_bare = has_events and not (cause or is_framed)
        still_open = unfinished_parts(snapshot)
        if (progress.done or is_bare) and not (still_open or is_strict):
            # The server still has a stream for the reply, and that is stuck inside a step.
            is_in_step = types.get(StartStepEvent, 0) > types.get(FinishStepEvent, 0)
            if is_in_step and self._is_automatic and not self.log.has_new_chunks:
                return TruncatedStreamError("[DONE] came again with no `finish`", fix=_FINISH)
            return None
        if cause:
            return cause
        if not progress.done:
            lacks = "`finish` or [DONE]" if self.log.count else "event"
            return TruncatedStreamError(f"the stream ended early, with no {lacks}", fix=_FINISH)
        detail = f", and {excerpt(still_open[0])} open" if still_open else " (require_finish)"
        return TruncatedStreamError(f"[DONE] came with no `finish`{detail}", fix=_FINISH)

    def _end(
        self, snapshot: ChatSnapshot, error: ChatError | None, *, is_stale: bool = False
    ) -> ChatSnapshot:
        count = self.log.count
        if len(self.log.entries) > _MOST_ENTRIES_KEPT:
            self.log.sum_up()
        if isinstance(error, DISCONNECTS) and self.stage is not _ASKING:
            error.after_event(count)
        has_new_chunks = self.log.has_new_chunks
        is_fruitless = is_stale or isinstance(error, (ChatHttpError, *DISCONNECTS))
        asked_for_more = self._is_automatic and self.lacks_finish and not has_new_chunks
        is_missing = isinstance(error, ChatHttpError) and error.status_code in _NO_SUCH_STREAM
        if asked_for_more and (is_stale or is_missing):
            # There is nothing to resume, so the [DONE] was the reply's end after all.
            error, is_stale, self.lacks_finish = None, False, False
            self.headers = self.stream_headers
        elif has_new_chunks or not (error or is_stale):
            self.lacks_finish = not error and self._lacks_finish(snapshot)
        may_go_on = self.lacks_finish and not (error or is_stale)
        self.ending = Ending(error, is_stale, has_new_chunks, may_go_on)
        if has_new_chunks or asked_for_more or not (self._is_automatic and is_fruitless):
            self._error = error
        if self.log.has_new_events:
            self._before_resume = None
        if is_stale and self.resumption:
            self.is_whole = self.resumption.was_whole
        self.stage, self.resumption = _CLOSED, None
        if error or is_stale:
            return snapshot
        is_broken_off = snapshot.finish_reason in ("interrupted", "error")
        self.is_whole = not (is_broken_off or snapshot.last_turn_aborted)
        infers = self.is_whole and self.options.infer_approval_on_finish
        self._before_inferring = snapshot if infers and may_go_on else None
        return infer_approvals(snapshot) if infers else snapshot

    @property
    def _is_automatic(self) -> bool:
        return bool(self._resumed and self._resumed.is_automatic)

    def _lacks_finish(self, snapshot: ChatSnapshot) -> bool:
        """Whether [DONE] has ended a response that had `start`, or that had yet to begin."""
        if snapshot._progress.finished or not snapshot._progress.done:
            return False
        delivered = self.log.sum_up()[-1]
        return bool(delivered.start or (delivered.base and not delivered.chunks))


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
