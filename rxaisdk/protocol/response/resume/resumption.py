"""Fitting a resumed stream onto what the chat already has."""

from collections.abc import Sequence
from contextlib import suppress

from ...model.events import DataEvent, ErrorEvent, StartEvent, StartStepEvent, UIStreamEvent
from ...model.messages import UIMessage
from ...model.snapshot import ChatSnapshot, reply_of, with_messages, with_reply
from ...reduce.apply import apply_event, apply_rule
from ...reduce.tool_rules import UnknownCallError
from ..inputs import ReadOptions
from .align import looks_cut
from .delivered import DeliveryLog
from .replay import Origin, Replay, origins_of
from .stale import StaleReplyDetector, StaleStreamError

NewEvents = Sequence[UIStreamEvent]
"""The events that subscribers have not had yet."""


class Resumption:
    """Tells from a resumed stream's opening whether it continues, replays, or is another message.

    The methods that take a `log` record in it what they deliver.
    """

    def __init__(
        self,
        before: ChatSnapshot,
        log: DeliveryLog,
        options: ReadOptions,
        new_id: str,
        previous_reply: UIMessage | None,
        *,
        was_whole: bool,
    ) -> None:
        self._before, self._merge, self._new_id = before, options.merge_metadata, new_id
        self.was_whole = was_whole
        self.stale_detector = StaleReplyDetector(previous_reply) if previous_reply else None
        # If nothing was delivered, replaying and continuing come to the same. Expecting a replay
        # then lets us recognise the response to an earlier request.
        is_empty = bool(log.responses[-1].base and not log.count)
        self._may_replay = options.resume_is_replay or is_empty
        self._opening: list[UIStreamEvent] | None = []  # Data events can come before `start`.
        self._replay: Replay | None = None
        self.is_waiting = False
        """A replay has yet to catch up."""

    def step(
        self, snapshot: ChatSnapshot, event: UIStreamEvent, log: DeliveryLog
    ) -> tuple[ChatSnapshot, NewEvents]:
        detector = self.stale_detector
        if detector and detector.may_include(event):
            return snapshot, ()
        self.stale_detector = None
        new_events: list[UIStreamEvent] = []
        for each in detector.events if detector else [event]:
            snapshot, more = self._step(snapshot, each, log)
            new_events += more
        return snapshot, new_events

    @property
    def is_done(self) -> bool:
        """Whether the rest of the stream can be read like any other."""
        is_open = self._opening is not None or self.is_waiting
        return not is_open and (self._replay is None or self._replay.has_caught_up)

    @property
    def is_replay(self) -> bool:
        return self._replay is not None

    @property
    def is_framed(self) -> bool:
        """Whether the events that are waiting include a `start` or a `start-step`."""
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
            return self._apply(self._with_new_reply(snapshot), events)
        rebuilt = self._apply(with_reply(snapshot, replay.base()), events)
        if shown.parts and not reply_of(rebuilt).parts:
            return self._apply(snapshot, events)  # An empty replay must not wipe out the reply.
        return apply_rule(rebuilt, replay.keep_answers, shown)

    def stop_waiting(self, log: DeliveryLog) -> NewEvents:
        """Go on from `rebuilt`. Return the new events that were held back."""
        replay, self.is_waiting = self._replay, False
        assert replay
        if replay.origin.is_new_message:
            log.begin(reply_of(self._with_new_reply(self._before)))
        else:
            log.set_base(-len(replay.origin.delivered), replay.base())
        new_events, replay.events = replay.new_events(), []
        return _logged(new_events, log)

    def _step(
        self, snapshot: ChatSnapshot, event: UIStreamEvent, log: DeliveryLog
    ) -> tuple[ChatSnapshot, NewEvents]:
        opening = self._opening
        if opening is not None:
            if not opening and any(event == delivered.first for delivered in log.responses):
                self._begin_replay(None, log)
            if isinstance(event, DataEvent):
                opening.append(event)
            else:
                self._opening = None
            if isinstance(event, StartEvent):
                if self._is_another_message(event.message_id, log):
                    return self._another_message(snapshot, opening, event, log)
                if not opening or self._replay or log.responses[-1].base is None:
                    self._begin_replay(event.message_id, log, opening)
                if not self._replay and log.responses[-1].start:
                    return apply_event(snapshot, event, self._merge), ()
        replay = self._replay
        if replay is None:
            log.add(event)
            with suppress(UnknownCallError):  # The call came before this chat joined.
                snapshot = apply_event(snapshot, event, self._merge)
            return snapshot, [event]
        if not self.is_waiting:
            applies, new_event = replay.filter(event)
            snapshot = apply_event(snapshot, event, self._merge) if applies else snapshot
            return snapshot, _logged([new_event] if new_event else [], log)
        if replay.add(event):
            return self.rebuilt(snapshot), self.stop_waiting(log)
        if isinstance(event, ErrorEvent):  # What is shown stays, and takes no more events.
            self.is_waiting = False
            new_events = [each for each in replay.new_events() if each is event]
            return apply_event(snapshot, event), _logged(new_events, log)
        return snapshot, ()

    def _begin_replay(
        self, message_id: str | None, log: DeliveryLog, opening: NewEvents = ()
    ) -> None:
        if not self._may_replay:
            return
        shown = reply_of(self._before)
        origins = list(origins_of(shown, log.sum_up()))
        if message_id is None and shown.parts and self.was_whole and not looks_cut(shown):
            # With no id to go by, a stream that differs from a whole reply is another reply.
            origins.append(Origin(len(shown.parts), is_new_message=True))
        self._replay, self.is_waiting = Replay(shown, origins), True
        for event in opening:
            self._replay.add(event)

    def _is_another_message(self, message_id: str | None, log: DeliveryLog) -> bool:
        ids = [delivered.start and delivered.start.message_id for delivered in log.responses]
        if message_id in (None, reply_of(self._before).id, *ids):
            return False
        if any(message.id == message_id for message in self._before.messages):
            raise StaleStreamError
        return bool(ids[-1]) or log.responses[-1].base is None or self.was_whole

    def _another_message(
        self,
        snapshot: ChatSnapshot,
        opening: list[UIStreamEvent],
        start: StartEvent,
        log: DeliveryLog,
    ) -> tuple[ChatSnapshot, NewEvents]:
        new_events = [*opening, start] if self.is_waiting else [start]
        if opening:  # The data that came first was not for the old reply after all.
            snapshot = with_messages(snapshot, self._before.messages)
        snapshot = self._with_new_reply(snapshot)
        log.begin(reply_of(snapshot))
        self._replay, self.is_waiting = None, False
        return self._apply(snapshot, _logged([*opening, start], log)), new_events

    def _with_new_reply(self, snapshot: ChatSnapshot) -> ChatSnapshot:
        return with_messages(snapshot, snapshot.messages, len(snapshot.messages), self._new_id)

    def _apply(self, snapshot: ChatSnapshot, events: NewEvents) -> ChatSnapshot:
        for event in events:
            snapshot = apply_event(snapshot, event, self._merge)
        return snapshot


def _logged(events: NewEvents, log: DeliveryLog) -> NewEvents:
    for event in events:
        log.add(event)
    return events
