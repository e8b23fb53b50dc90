"""Telling whether a resume has only found the answer to the question before."""

from ...model.errors import ChatError
from ...model.events import ErrorEvent, StartEvent, UIStreamEvent
from ...model.messages import UIMessage
from ...model.parts import ToolUIPart
from .align import Alignment, Outline, looks_cut


class StaleReplyDetector:
    """After a POST that the server may never have seen, it may still stream `previous_reply`.

    Taken for new, that would answer the wrong question and run its tools again. So events wait
    here until the stream's id or its content shows it to be another.
    """

    def __init__(self, previous_reply: UIMessage) -> None:
        self.events: list[UIStreamEvent] = []
        self._previous_reply, outline = previous_reply, Outline(previous_reply)
        # Its last request went out before any of it, or after one of its calls.
        ends = (n for n, part in enumerate(previous_reply.parts, 1) if isinstance(part, ToolUIPart))
        offsets = [outline.offsets[count] for count in (0, *ends)]
        self._alignments = [Alignment(outline, at, may_reset=False) for at in offsets]

    def may_include(self, event: UIStreamEvent) -> bool:
        self.events.append(event)
        if isinstance(event, StartEvent) and event.message_id:
            if event.message_id == self._previous_reply.id:
                raise StaleStreamError
            return False
        fitting = [each for each in self._alignments if each.fits(event)]
        goes_on = any(each.is_ahead and each.has_matched_text for each in fitting)
        if goes_on and looks_cut(self._previous_reply):
            # It is the previous reply, of which the server has more than had arrived.
            raise StaleStreamError
        self._alignments = [each for each in fitting if not each.is_ahead]
        return bool(self._alignments) and not isinstance(event, ErrorEvent)


class StaleStreamError(ChatError):
    """The stream is the answer to an earlier message."""
