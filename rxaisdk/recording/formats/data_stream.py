"""Captured responses of AI SDK 4, which are translated as `DataStreamChatTransport` would."""

from collections.abc import Sequence

from ...protocol import UIMessage
from ...protocol.internal import DATA_STREAM_LINE, DEFAULT_LIMITS, DataStreamTranslator, is_success
from ..exchange import ERROR_TYPES, Exchange
from .source import Budget


def translate_data_stream(exchange: Exchange, posted: Sequence[UIMessage], budget: Budget) -> None:
    """If the body of `exchange` is a data stream, put a UI message stream in its place."""
    reads = exchange.reads
    opening = reads[0][1][:400].decode(errors="replace").lstrip() if reads else ""
    if not (DATA_STREAM_LINE.match(opening) and is_success(exchange.status_code or 200)):
        return
    translator = DataStreamTranslator(posted, DEFAULT_LIMITS)
    for index, (time, data) in enumerate(reads):
        reads[index] = time, translator.feed(data if index else data.lstrip())
        budget.keep(max(len(reads[index][1]) - len(data), 0))
    reads.append((reads[-1][0], translator.close(is_cut=exchange.ending != "closed")))
    exchange.was_data_stream = True
    if (error := translator.error) and exchange.ending == "closed":
        exchange.ending, exchange.error = "broken", str(error)
        exchange.error_type = next(k for k in type(error).__mro__ if k in ERROR_TYPES.values())
