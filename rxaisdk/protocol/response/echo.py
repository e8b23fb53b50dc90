"""Telling whether a resume has only found the answer to the question before."""

from ..model.events import ErrorEvent, StartEvent, UIStreamEvent
from ..model.messages import UIMessage
from .heard import Heard
from .outline import Alignment, Outline
from .replay import origins_of
from .resumption import StaleStreamError


class Echo:
    """After a POST that the server may never have seen, its stream may still be that of `former`.

    Taken for new, that would answer the wrong question and run its tools again. So events wait
    here until the stream's id or its content shows it to be another.
    """

    def __init__(self, former: UIMessage) -> None:
        self.events: list[UIStreamEvent] = []
        self._former_id, outline = former.id, Outline(former)
        offsets = {outline.offsets[o.part_count] for o in origins_of(former, [Heard(None)])}
        self._alignments = [Alignment(outline, at, may_reset=False) for at in offsets]

    def may_include(self, event: UIStreamEvent) -> bool:
        self.events.append(event)
        if isinstance(event, StartEvent) and event.message_id:
            if event.message_id == self._former_id:
                raise StaleStreamError
            return False
        self._alignments = [a for a in self._alignments if a.fits(event) and not a.is_ahead]
        return bool(self._alignments) and not isinstance(event, ErrorEvent)
