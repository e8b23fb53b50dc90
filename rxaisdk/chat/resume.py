"""Fitting a resumed stream onto what the chat already has.

A stream that continues needs nothing. One that replays is folded into a shadow snapshot, which
takes over once it has caught up: so text never shrinks, and the server's version wins in the
end. Subscribers hear only of the events that they have not had.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

from ..protocol import (
    AbortEvent,
    ChatSnapshot,
    DataEvent,
    DoneEvent,
    ErrorEvent,
    FinishEvent,
    ReasoningUIPart,
    StartEvent,
    StepStartUIPart,
    TextUIPart,
    ToolState,
    ToolUIPart,
    UIMessage,
    UIStreamEvent,
    apply_event,
)
from ..protocol.model.json_text import deep_merge
from ..protocol.model.snapshot import assemble, awaiting_reply, reply_of, rewound
from ..protocol.model.value import changed
from ..protocol.reduce.apply import MergeMetadata, apply_rule, stream_error
from ..protocol.reduce.draft import Draft
from ..protocol.reduce.tool_rules import UnknownCallError
from .calls import has_result
from .received import DELTA_FIELDS, Received, fingerprint, is_transient


class NothingToResumeError(Exception):
    """The server has no stream, or only the answer to an earlier message."""


Update = Callable[[ChatSnapshot], ChatSnapshot]


class Feed(Protocol):
    """Where a resumed stream goes: a chat's scan, or the playback of a recording."""

    received: Received

    @property
    def snapshot(self) -> ChatSnapshot: ...

    def show(self, event: UIStreamEvent) -> None:
        """Add `event` to `received`, apply it, and tell subscribers."""

    def announce(self, event: UIStreamEvent) -> None:
        """Only tell subscribers."""

    def update(self, change: Update) -> None:
        """Only change the snapshot."""


class ResumeOptions(NamedTuple):
    new_id: Callable[[], str]
    may_replay: bool = True
    merge_metadata: MergeMetadata = deep_merge


class Resumption:
    """Tells from its opening what kind of stream a resume has found."""

    def __init__(self, feed: Feed, options: ResumeOptions, *, was_cut: bool) -> None:
        self._feed = feed
        self._options = options
        self._was_cut = was_cut
        self._before = feed.snapshot
        self._opening: list[UIStreamEvent] | None = []  # Data can come before `start`.
        self._replay: _Replay | None = None

    def on_event(self, event: UIStreamEvent) -> None:
        feed, opening = self._feed, self._opening
        if opening is not None:
            may_replay = self._options.may_replay
            if may_replay and not opening and event == feed.received.first:
                self._replay = self._new_replay(None)
            if isinstance(event, DataEvent):
                opening.append(event)
            else:
                self._opening = None
            if isinstance(event, StartEvent):
                if self._is_another_message(event.message_id):
                    self._start_another_message(opening)
                elif may_replay and (not opening or self._replay or feed.received.base is None):
                    self._replay = self._new_replay(event.message_id)
                    for early in opening:
                        self._replay.on_event(early)
                elif fingerprint(event) in feed.received.lasting:
                    return feed.update(
                        lambda s: apply_event(s, event, self._options.merge_metadata)
                    )
        (self._replay.on_event if self._replay else feed.show)(event)

    def on_end(self) -> None:
        if self._replay:
            self._replay.on_end()

    def _is_another_message(self, message_id: str | None) -> bool:
        received, reply = self._feed.received, reply_of(self._before)
        if message_id in (None, received.message_id, reply.id):
            return False
        if any(message.id == message_id for message in self._before.messages):
            raise NothingToResumeError
        return received.message_id is not None or received.base is None or not self._was_cut

    def _start_another_message(self, opening: list[UIStreamEvent]) -> None:
        feed = self._feed
        snapshot = awaiting_reply(self._before, self._options.new_id())
        feed.received.restart(reply_of(snapshot))
        for event in opening:
            snapshot = apply_event(snapshot, event)
            feed.received.add(event)
        self._replay = None
        feed.update(partial(_adopt, shadow=snapshot))

    def _new_replay(self, message_id: str | None) -> "_Replay":
        base, shown = self._feed.received.base, reply_of(self._before)
        bases = [base] if base else list(_possible_bases(shown))
        starts = [rewound(self._before, base) for base in bases]
        looks_cut = any(getattr(part, "state", None) == "streaming" for part in shown.parts)
        if message_id is None and shown.parts and not (self._was_cut or looks_cut):
            # With no id to go by, a stream that differs from a whole answer is another answer.
            starts.append(awaiting_reply(self._before, self._options.new_id()))
        return _Replay(self._feed, shown, starts, self._options.merge_metadata)


class _Replay:
    """`starts` are the snapshots that the response may have begun from, likeliest first."""

    def __init__(
        self, feed: Feed, shown: UIMessage, starts: list[ChatSnapshot], merge: MergeMetadata
    ) -> None:
        self._feed = feed
        self._merge = merge
        self._shown = shown
        self._starts = starts
        self._adopted = False
        self._begin()

    def _begin(self) -> None:
        received = self._feed.received
        self._shadow = self._starts[0]
        self._events: list[UIStreamEvent] = []
        self._characters = received.characters
        self._lasting = Counter(received.lasting)
        self._transient = Counter(received.transient)

    def on_event(self, event: UIStreamEvent) -> None:
        if self._adopted and not self._transient:
            return self._feed.show(event)
        news = self._unheard(event)
        if self._adopted or isinstance(event, ErrorEvent):
            if news:
                self._transient.clear()  # All that follows is new.
                self._adopted = True
                self._feed.show(event)
            elif not self._adopted:
                self._feed.update(lambda snapshot: apply_event(snapshot, event))
            return
        if len(self._starts) > 1:
            self._events.append(event)
        try:
            self._shadow = apply_event(self._shadow, event, self._merge)
            behind = self._compare()
        except UnknownCallError:
            if len(self._starts) == 1:
                raise
            behind = None
        if behind is None:
            return self._try_next_start()
        # A replay may leave out events, so something new shows that it has passed them all.
        moved_on = news is not None and not is_transient(news) and not isinstance(news, StartEvent)
        is_over = moved_on and isinstance(event, (FinishEvent, AbortEvent, DoneEvent))
        if is_over or not (behind or self._characters or (self._lasting and not moved_on)):
            self._adopt()
        if news:
            if self._adopted:
                self._transient.clear()
            self._feed.received.add(news)
            self._feed.announce(news)

    def on_end(self) -> None:
        if not self._adopted and stream_error(self._shadow) is None:
            self._adopt()

    def _unheard(self, event: Any) -> Any:
        """What subscribers have not had of `event`: all of it, the end of a delta, or None."""
        if (field := DELTA_FIELDS.get(type(event))) and (text := getattr(event, field)):
            heard = self._characters
            self._characters = max(0, heard - len(text))
            return changed(event, **{field: text[heard:]}) if len(text) > heard else None
        heard_of = self._transient if is_transient(event) else self._lasting
        mark = fingerprint(event)
        if mark not in heard_of:
            return event
        heard_of[mark] -= 1
        if not heard_of[mark]:
            del heard_of[mark]
        return None

    def _compare(self) -> bool | None:
        """Whether the shadow is behind what is shown. None if another start should be tried."""
        if len(self._starts) == 1 and self._feed.received.base is not None:
            return False  # The record of events settles it.
        behind = False
        for ours, shown in zip_longest(_outline(reply_of(self._shadow)), _outline(self._shown)):
            if ours is None or shown is None:
                return behind or ours is None
            if ours[0] != shown[0] or not (
                ours[1].startswith(shown[1]) or shown[1].startswith(ours[1])
            ):
                return None if len(self._starts) > 1 else False
            behind = behind or len(ours[1]) < len(shown[1])
        return behind

    def _try_next_start(self) -> None:
        events, received = self._events, self._feed.received
        del self._starts[0]
        if reply_of(self._starts[0]).id != self._shown.id:
            self._shown = reply_of(self._starts[0])
            if received.base is not None:
                received.restart(self._shown)
        self._begin()
        for event in events:
            self.on_event(event)

    def _adopt(self) -> None:
        self._adopted = True
        self._feed.received.base = reply_of(self._starts[0])
        self._feed.update(partial(_adopt, shadow=self._shadow))


def _possible_bases(shown: UIMessage) -> Iterator[UIMessage]:
    """A request goes out before the reply, or after one of its steps that called a tool."""
    yield changed(shown, parts=())
    has_call = False
    for index, part in enumerate((*shown.parts, StepStartUIPart())):
        if isinstance(part, StepStartUIPart) and has_call:
            yield changed(shown, parts=shown.parts[:index])
            has_call = False
        has_call = has_call or isinstance(part, ToolUIPart)


def _outline(message: UIMessage) -> Iterator[tuple[str, str]]:
    """What each part is, and its text."""
    for part in message.parts:
        if isinstance(part, (TextUIPart, ReasoningUIPart)):
            yield part.type, part.text
        elif isinstance(part, ToolUIPart):
            yield part.tool_call_id, ""
        elif isinstance(part, StepStartUIPart):
            yield part.type, ""


def _stage(call: ToolUIPart) -> int:
    return len(ToolState) if has_result(call) else list(ToolState).index(call.state)


def _keep_answers(draft: Draft, shown: UIMessage) -> None:
    """The answers and outputs that the client gave are in no replay."""
    old_calls = (part for part in shown.parts if isinstance(part, ToolUIPart))
    places = [n for n, part in enumerate(draft.parts) if isinstance(part, ToolUIPart)]
    for index, old in zip(places, old_calls, strict=False):
        new = draft.parts[index]
        if old.tool_call_id == new.tool_call_id and _stage(old) > _stage(new):
            draft.put(index, old)


def _adopt(current: ChatSnapshot, shadow: ChatSnapshot) -> ChatSnapshot:
    if len(shadow._frame.history) != len(current._frame.history):
        return shadow
    if reply_of(current).parts and not reply_of(shadow).parts:
        # An empty replay is no reason to drop what had arrived.
        return assemble(current._frame, shadow._progress, current._reply, current._blank)
    return apply_rule(shadow, _keep_answers, reply_of(current))
