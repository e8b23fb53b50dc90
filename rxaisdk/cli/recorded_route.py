"""A recording as a route that a front end can ask again and again, in any number of chats."""

import re
import uuid
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from ..chat import ChatRequest, ChatResponse, ChatTransport
from ..protocol import ChatHttpError
from ..protocol.internal import dumps
from ..recording import Exchange, Recording, ReplayTransport

_MOST_CHATS = 10_000
_REPLY_ID = re.compile(
    rb'^data: ?(?=[^\n]*"type": ?"start")[^\n]*?"messageId": ?("[^"\n]*")', re.MULTILINE
)


class _ChatPosition(NamedTuple):
    """Where one chat of the front end is in the recording."""

    answer: int
    player: ReplayTransport


class RecordedRoute(ChatTransport):
    """Each chat gets the recorded answers in order, from the first, and then again."""

    def __init__(self, exchanges: Sequence[Exchange], speed: float) -> None:
        self._speed = speed
        self._places: OrderedDict[str, _ChatPosition] = OrderedDict()
        chats: dict[str, list[list[Exchange]]] = {}
        for each in exchanges:
            answers = chats.setdefault(each.request.conversation_id if each.request else "", [])
            if each.ending == "missing" or not (each.status_code or each.error or each.reads):
                continue
            if not each.is_resume:
                answers.append([each])
            elif answers:
                answers[-1].append(each)
        self._answers = [answer for answers in chats.values() for answer in answers]
        """Each is a response, with the resumes that followed it."""
        if not self._answers:
            missing = (each.error for each in exchanges if each.ending == "missing")
            raise ValueError(next(missing, None) or "there is no response in it")
        self._continues = [_is_continuation(answer[0].request) for answer in self._answers]

    async def send(self, request: ChatRequest) -> ChatResponse:
        last = self._places.get(request.conversation_id)
        number = self._choose(request, last.answer if last else None)
        # The reply that goes on keeps its id, and a second copy of a reply must not share one.
        reply_id = request.messages[-1].id if _is_continuation(request) else str(uuid.uuid4())
        exchanges = tuple(_renamed(each, reply_id) for each in self._answers[number])
        player = ReplayTransport(Recording(exchanges), speed=self._speed)
        self._places[request.conversation_id] = _ChatPosition(number, player)
        self._places.move_to_end(request.conversation_id)
        if len(self._places) > _MOST_CHATS:
            self._places.popitem(last=False)
        return await player.send(ChatRequest(request.conversation_id))

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        place = self._places.get(request.conversation_id)
        return await place.player.reconnect(request) if place else None

    def _choose(self, request: ChatRequest, last: int | None) -> int:
        count, continues = len(self._answers), self._continues
        following = 0 if last is None else last + 1
        if _is_continuation(request):
            # With no place, the server has been restarted under a page that is still open.
            candidates = range(count) if last is None else range(following, count)[:1]
            for number in candidates:
                if continues[number]:
                    return number
            text = "The recording has no continuation of this reply."
            raise ChatHttpError(text, status_code=409, body=text)
        if last is not None and request.trigger == "regenerate-message":
            recorded = self._answers[following % count][0].request
            if not (recorded and recorded.trigger == request.trigger):
                return max((n for n in range(last + 1) if not continues[n]), default=0)
        elif len(request.messages) == 1 and "message" not in request.extra_body:
            following = 0  # A page with a fixed chat id has been loaded again.
        return next((n for n in (*range(following, count), *range(count)) if not continues[n]), 0)


def _is_continuation(request: ChatRequest | None) -> bool:
    last = request.messages[-1:] if request and request.trigger == "submit-message" else ()
    return any(message.role == "assistant" for message in last)


def _renamed(exchange: Exchange, reply_id: str) -> Exchange:
    """`exchange`, with `reply_id` in its `start` chunks, wherever the reads have cut them."""
    body, spelled = exchange.body, dumps(reply_id).encode()
    spans = [match.span(1) for match in _REPLY_ID.finditer(body)][::-1]
    reads, sent, end = [], 0, 0
    for time, data in exchange.reads:
        end += len(data)
        piece = b""
        while spans and spans[-1][0] < end:
            start, after = spans.pop()
            piece, sent = piece + body[sent:start] + spelled, after
        reads.append((time, piece + body[sent:end]))
        sent = max(sent, end)
    return attrs.evolve(exchange, reads=reads)
