"""Fitting a resumed stream onto what the chat already has."""

from collections.abc import Sequence

from ...model.errors import ChatError
from ...model.events import DataEvent, ErrorEvent, StartEvent, StartStepEvent, UIStreamEvent
from ...model.snapshot import ChatSnapshot, reply_of, with_messages, with_reply
from ...reduce.apply import apply_event, apply_rule
from ...reduce.tool_rules import UnknownCallError
from ..inputs import ReadOptions
from .align import looks_cut
from .delivered import DeliveredEvents
from .replay import Origin, Replay, origins_of

NewEvents = Sequence[UIStreamEvent]


class StaleStreamError(ChatError):
    """The stream is the answer to an earlier message."""


class Resumption:
    """Tells from its opening whether the stream continues, replays, or is another message.

    `responses` is the fold's record of the reply, which this keeps up to date.
    """

    def __init__(
        self,
        before: ChatSnapshot,
        responses: list[DeliveredEvents],
        read_options: ReadOptions,
        new_id: str,
        *,
        was_whole: bool,
    ) -> None:
        self._before, self._responses = before, responses
        self._merge, self._new_id, self.was_whole = read_options.merge_metadata, new_id, was_whole
        latest = responses[-1]
        # With nothing heard, it makes no odds, and an earlier response can be recognised.
        self._may_replay = read_options.resume_is_replay or bool(latest.base and not latest.count)
        self._opening: list[UIStreamEvent] | None = []  # Data can come before `start`.
        self._replay: Replay | None = None
        self.is_waiting = False
        """A replay has yet to catch up."""

    def step(self, snapshot: ChatSnapshot, event: UIStreamEvent) -> tuple[ChatSnapshot, NewEvents]:
        opening = self._opening
        if opening is not None:
            if not opening and any(event == delivered.first for delivered in self._responses):
                self._begin_replay(None)
            if isinstance(event, DataEvent):
                opening.append(event)
            else:
                self._opening = None
            if isinstance(event, StartEvent):
                if self._is_another_message(event.message_id):
                    return self._another_message(snapshot, opening, event)
                if not opening or self._replay or self._responses[-1].base is None:
                    self._begin_replay(event.message_id, opening)
                if not self._replay and self._responses[-1].start:
                    return apply_event(snapshot, event, self._merge), ()
        replay = self._replay
        if replay is None:
            return self._continue(snapshot, event)
        if not self.is_waiting:
            applies, new_events = replay.sift(event)
            snapshot = apply_event(snapshot, event, self._merge) if applies else snapshot
            return snapshot, self._deliver([new_events] if new_events else [])
        if replay.add(event):
            return self.rebuilt(snapshot), self.take_over()
        if isinstance(event, ErrorEvent):  # What is shown stays, and takes no more events.
            self.is_waiting = False
            return apply_event(snapshot, event), self._deliver(
                [e for e in replay.new_events() if e is event]
            )
        return snapshot, ()

    @property
    def is_framed(self) -> bool:
        """Whether events that are waiting mark a beginning."""
        waiting = self._replay.events if self._replay else ()
        return any(isinstance(event, (StartEvent, StartStepEvent)) for event in waiting)

    @property
    def is_stale(self) -> bool:
        return bool(self.is_waiting and self._replay and self._replay.is_stale())

    def rebuilt(self, snapshot: ChatSnapshot) -> ChatSnapshot:
        """`snapshot` with the reply that the replay spells."""
        replay, shown = self._replay, reply_of(snapshot)
        assert replay
        events = replay.joined()
        if replay.origin.is_new_message:
            return self._apply(self._after(snapshot), events)
        rebuilt = self._apply(with_reply(snapshot, replay.base()), events)
        if shown.parts and not reply_of(rebuilt).parts:
            return self._apply(snapshot, events)  # That is no reason to drop what had come.
        return apply_rule(rebuilt, replay.keep_answers, shown)

    def take_over(self) -> NewEvents:
        """Go on from `rebuilt`. Return the news that was held back."""
        replay, self.is_waiting = self._replay, False
        assert replay
        if replay.origin.is_new_message:
            self._responses[:] = [DeliveredEvents(reply_of(self._after(self._before)))]
        else:
            replay.origin.delivered[0].base = replay.base()
        new_events, replay.events = replay.new_events(), []
        return self._deliver(new_events)

    def _begin_replay(self, message_id: str | None, opening: NewEvents = ()) -> None:
        if not self._may_replay:
            return
        shown = reply_of(self._before)
        origins = list(origins_of(shown, self._responses))
        if message_id is None and shown.parts and self.was_whole and not looks_cut(shown):
            # With no id to go by, a stream that differs from a whole answer is another answer.
            origins.append(Origin(len(shown.parts), is_new_message=True))
        self._replay, self.is_waiting = Replay(shown, origins), True
        for event in opening:
            self._replay.add(event)

    def _continue(
        self, snapshot: ChatSnapshot, event: UIStreamEvent
    ) -> tuple[ChatSnapshot, NewEvents]:
        new_events = self._deliver([event])
        try:
            return apply_event(snapshot, event, self._merge), new_events
        except UnknownCallError:  # The call came before this chat joined.
            return snapshot, new_events

    def _is_another_message(self, message_id: str | None) -> bool:
        ids = [delivered.start and delivered.start.message_id for delivered in self._responses]
        if message_id in (None, reply_of(self._before).id, *ids):
            return False
        if any(message.id == message_id for message in self._before.messages):
            raise StaleStreamError
        return bool(ids[-1]) or self._responses[-1].base is None or self.was_whole

    def _another_message(
        self, snapshot: ChatSnapshot, opening: list[UIStreamEvent], start: StartEvent
    ) -> tuple[ChatSnapshot, NewEvents]:
        undelivered = [*opening, start] if self.is_waiting else [start]
        # Any data that came first was not for the old reply after all.
        snapshot = self._after(
            with_messages(snapshot, self._before.messages) if opening else snapshot
        )
        self._responses[:] = [DeliveredEvents(reply_of(snapshot))]
        self._replay, self.is_waiting = None, False
        return self._apply(snapshot, self._deliver([*opening, start])), undelivered

    def _after(self, snapshot: ChatSnapshot) -> ChatSnapshot:
        return with_messages(snapshot, snapshot.messages, len(snapshot.messages), self._new_id)

    def _apply(self, snapshot: ChatSnapshot, events: NewEvents) -> ChatSnapshot:
        for event in events:
            snapshot = apply_event(snapshot, event, self._merge)
        return snapshot

    def _deliver(self, new_events: NewEvents) -> NewEvents:
        for event in new_events:
            self._responses[-1].add(event)
        return new_events
