"""The stored format: JSON Lines under a versioned header. See docs/reference/recording.md."""

import base64
import json
import math
import re
from itertools import islice
from typing import Any

from ..._util.jsonl import numbered_lines
from ...chat import ChatRequest
from ...protocol import AiStreamError, ChatConnectionError, ChatError, ChatHttpError, UIMessage
from ...protocol.internal import dumps, exactly, without_address
from ..exchange import ERROR_TYPES, Exchange, RecordingError
from .rebuild_history import SharedMessages
from .source import LEAST_READ, MALFORMED, Budget, Source, describe_damage

FORMAT = "rxaisdk-recording"
VERSION = 1

_RECORD_START = re.compile(r'\{"kind": ?"\w+", ?"exchange": ?(\d{1,15}), ?"time"')
_MAX_TEARS = 100
# About how many bytes of memory a read and an exchange take, besides their data.
_READ_COST, _EXCHANGE_COST = 120, 1000

_decoder = json.JSONDecoder()


def header_line() -> bytes:
    return line({"format": FORMAT, "version": VERSION})


def line(record: dict[str, Any]) -> bytes:
    return dumps(record).encode() + b"\n"


def data_fields(data: bytes) -> dict[str, str]:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:  # A read can end inside a character.
        return {"base64": base64.b64encode(data).decode()}


def error_fields(error: ChatError) -> dict[str, Any]:
    names = {cls: name for name, cls in ERROR_TYPES.items()}
    name = next(names[cls] for cls in type(error).__mro__ if cls in names)
    if isinstance(error, AiStreamError):
        return {"error": error.error_text, "errorType": name}
    status = {"errorStatus": error.status_code} if isinstance(error, ChatHttpError) else {}
    return {"error": without_address(str(error)), "errorType": name, **status}


def read(source: Source) -> list[Exchange]:
    reader, budget = _RecordReader(source.budget), source.budget
    pending_error: RecordingError | None = None
    with source.text() as text:
        for number, line in numbered_lines(text, budget.max_value):
            budget.check_value(len(line), "one line of the file")
            if line.isspace():
                budget.read(LEAST_READ)
                continue
            if pending_error:
                raise pending_error
            try:
                reader.read_line(line)
            except RecordingError:
                raise
            except (*MALFORMED, ChatError) as error:
                pending_error = RecordingError(f"line {number}: {describe_damage(error, 200)}")
                # A line that is not JSON is forgiven if it turns out to be the last, because the
                # process may have died in the middle of a write.
                if not (isinstance(error, json.JSONDecodeError) and reader.has_header):
                    raise pending_error from None
    return reader.exchanges


class _RecordReader:
    """Builds exchanges from the lines of a recording, in which their records are interleaved."""

    def __init__(self, budget: Budget) -> None:
        self.exchanges: list[Exchange] = []
        self.has_header = False
        self._budget = budget
        self._messages = SharedMessages(budget)
        self._by_number: dict[int, Exchange] = {}
        self._torn: set[int] = set()

    def read_line(self, line: str) -> None:
        if not self.has_header:
            _check_header(_decoder.decode(line))
            self.has_header = True
            return
        try:
            record = _decoder.decode(line)
        except json.JSONDecodeError:
            if not self._read_torn(line.rstrip()):
                raise
        else:
            self._add(exactly(record, dict))

    def _read_torn(self, line: str) -> bool:
        """Read the records that follow a half-written one. Return whether the last is whole."""
        end = 0
        for start in islice(_RECORD_START.finditer(line), _MAX_TEARS):
            if start.start() >= end:
                try:
                    record, end = _decoder.raw_decode(line, start.start())
                except json.JSONDecodeError:
                    self._torn.add(int(start[1]))
                else:
                    self._add(record)
        return end == len(line)

    def _add(self, record: dict[str, Any]) -> None:
        if "format" in record:
            raise ValueError("a second recording starts here; keep each in a file of its own")
        kind, number, time = record["kind"], record["exchange"], exactly(record["time"], float)
        if not math.isfinite(time):
            raise ValueError(f"`time` is {time}")
        # After a failed write, the writer only ends the exchange. Any other record means that the
        # line was damaged later.
        if number in self._torn and kind not in ("end", "cut-short"):
            raise ValueError(f"an earlier line of exchange {number} is damaged")
        if kind in ("send", "resume"):
            self._by_number[number] = self._begin(record, time)
            return
        if number not in self._by_number:
            if kind == "cut-short":  # Its request is in a file that was moved away.
                return
            raise ValueError(f"exchange {number} has no request before it")
        exchange = self._by_number[number]
        if kind == "data":
            text = record.get("text")
            data = (
                base64.b64decode(record["base64"]) if text is None else exactly(text, str).encode()
            )
            self._budget.keep(_READ_COST + len(data))
            exchange.reads.append((time, data))
        elif kind == "response":
            exchange.status_code = exactly(record["status"], int)
            headers = exactly(record["headers"], dict)
            exchange.headers = {name: exactly(text, str) for name, text in headers.items()}
        elif kind == "cut-short":
            failed = Exchange()
            _end(failed, record | {"how": "broken" if "error" in record else "stopped"})
            exchange.cut_short = failed.breakage() or True
        elif kind == "end":
            _end(exchange, record)
            exchange.ended_at = time
        else:
            raise ValueError(f"{kind!r} is not a kind of record")

    def _begin(self, record: dict[str, Any], time: float) -> Exchange:
        self._budget.keep(_EXCHANGE_COST)
        body = exactly(record["body"], dict)
        chat, trigger = str(body.get("id", "")), body.get("trigger", "submit-message")
        messages = self._messages.read(chat, exactly(body["messages"], list), UIMessage.from_json)
        is_alone = len(messages) <= 1 and record.get("lastMessageOnly") is True
        exchange = Exchange(
            ChatRequest(chat, messages, trigger, body.get("messageId"), lacks_history=is_alone),
            record["kind"] == "resume",
            time,
            is_timed=True,
            ending="broken",
            error="the recording stops in the middle of this response",
            notes=exactly(record.get("chat", {}), dict),
            posted=body,
        )
        self.exchanges.append(exchange)
        return exchange


def _check_header(header: Any) -> None:
    if exactly(header["version"], int) != VERSION:
        raise ValueError(
            f"this is format version {header['version']}, and this rxaisdk reads only {VERSION}:"
            " upgrade rxaisdk"
        )


def _end(exchange: Exchange, record: dict[str, Any]) -> None:
    if record["how"] not in ("closed", "stopped", "broken"):
        raise ValueError(f"{record['how']!r} is not closed, stopped or broken")
    exchange.ending, exchange.error = record["how"], exactly(record.get("error") or "", str) or None
    exchange.error_type = ERROR_TYPES.get(record.get("errorType", ""), ChatConnectionError)
    exchange.error_status = exactly(record.get("errorStatus", 0), int)
    exchange.notes |= exactly(record.get("chat", {}), dict)
