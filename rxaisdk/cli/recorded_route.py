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
from ..recording.exchange import chunk_type_pattern, group_by_chat

_MOST_CHATS = 10_000
_REPLY_ID = re.compile(
    rb'(?m)^data: ?(?=[^\n]*%s)[^\n]*?"messageId": ?("[^"\n]*")' % chunk_type_pattern("start")
)


class _ChatPosition(NamedTuple):
    """Where one chat of the front end is in the recording."""

    response_index: int
    player: ReplayTransport


class RecordedRoute(ChatTransport):
    """Gives each chat the recorded responses in order, and starts over after the last."""

    def __init__(self, exchanges: Sequence[Exchange], speed: float) -> None:
        self._speed = speed
        self._positions: OrderedDict[str, _ChatPosition] = OrderedDict()
        chats = group_by_chat(exchanges).values()
        self._responses = [response for chat in chats for response in _playable_responses(chat)]
        if not self._responses:
            missing = (each.error for each in exchanges if each.ending == "missing")
            raise ValueError(next(missing, None) or "there is no response in it")
        self._continues = [_is_continuation(response[0].request) for response in self._responses]

    async def send(self, request: ChatRequest) -> ChatResponse:
        last = self._positions.get(request.conversation_id)
        number = self._choose(request, last.response_index if last else None)
        # A continuation must keep the id of its reply. Any other reply gets a new id, because one
        # chat may be given the same recorded reply twice.
        reply_id = request.messages[-1].id if _is_continuation(request) else str(uuid.uuid4())
        exchanges = tuple(_with_reply_id(each, reply_id) for each in self._responses[number])
        player = ReplayTransport(Recording(exchanges), speed=self._speed)
        self._positions[request.conversation_id] = _ChatPosition(number, player)
        self._positions.move_to_end(request.conversation_id)
        if len(self._positions) > _MOST_CHATS:
            self._positions.popitem(last=False)
        return await player.send(ChatRequest(request.conversation_id))

    async def reconnect(self, request: ChatRequest) -> ChatResponse | None:
        position = self._positions.get(request.conversation_id)
        return await position.player.reconnect(request) if position else None

    def _choose(self, request: ChatRequest, last: int | None) -> int:
        """The index of the response for `request`. `last` is that of the chat's previous one."""
        count, continues = len(self._responses), self._continues
        following = 0 if last is None else last + 1
        if _is_continuation(request):
            # If the chat is unknown, the server was restarted while the page stayed open, so any
            # recorded continuation will do.
            candidates = range(count) if last is None else range(following, count)[:1]
            for number in candidates:
                if continues[number]:
                    return number
            text = "The recording has no continuation of this reply."
            raise ChatHttpError(text, status_code=409, body=text)
        if last is not None and request.trigger == "regenerate-message":
            recorded = self._responses[following % count][0].request
            if not (recorded and recorded.trigger == request.trigger):
                return max((n for n in range(last + 1) if not continues[n]), default=0)
        elif len(request.messages) == 1 and "message" not in request.extra_body:
            following = 0  # A page with a fixed chat id has been loaded again.
        return next((n for n in (*range(following, count), *range(count)) if not continues[n]), 0)


def _playable_responses(chat: list[Exchange]) -> list[list[Exchange]]:
    """Each response of one chat, in a list with the resumes that followed it."""
    responses: list[list[Exchange]] = []
    for each in chat:
        if each.ending == "missing" or not (each.status_code or each.error or each.reads):
            continue
        if not each.is_resume:
            responses.append([each])
        elif responses:
            responses[-1].append(each)
    return responses


def _is_continuation(request: ChatRequest | None) -> bool:
    last = request.messages[-1:] if request and request.trigger == "submit-message" else ()
    return any(message.role == "assistant" for message in last)


def _with_reply_id(exchange: Exchange, reply_id: str) -> Exchange:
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
