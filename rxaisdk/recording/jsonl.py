"""The stored format: JSON Lines under a versioned header. docs/recording.md specifies it."""

import base64
import json
from typing import Any

from ..protocol import AiStreamError, ChatConnectionError, ChatError, ChatHttpError
from ..protocol.model.json_values import dumps
from ..protocol.model.text import excerpt
from ..protocol.model.user_types import exactly
from .exchange import ERROR_TYPES, Exchange, RecordingError, read_request

FORMAT = "rxaisdk-recording"
VERSION = 1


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
    return {"error": str(error), "errorType": name, **status}


def read(content: bytes) -> list[Exchange]:
    lines = [(n, text) for n, text in enumerate(content.splitlines(), 1) if text.strip()]
    exchanges: dict[int, Exchange] = {}
    decode = json.JSONDecoder().decode
    for number, text in lines:
        try:
            record = decode(text.decode())
            if number == lines[0][0]:
                _check_header(record)
            else:
                _add(exchanges, exactly(record, dict))
        except (ValueError, KeyError, TypeError, RecursionError, ChatError) as error:
            is_torn = isinstance(error, json.JSONDecodeError) and number == lines[-1][0] > 1
            if is_torn:  # The process died in the middle of its last write.
                break
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise RecordingError(f"line {number}: {excerpt(cause, 200)}") from None
    return list(exchanges.values())


def _check_header(header: Any) -> None:
    if exactly(header["version"], int) != VERSION:
        raise ValueError(
            f"this is format version {header['version']}, and this rxaisdk reads only {VERSION}:"
            " upgrade rxaisdk"
        )


def _add(exchanges: dict[int, Exchange], record: dict[str, Any]) -> None:
    if "format" in record:
        raise ValueError("a second recording starts here; keep each in a file of its own")
    kind, number, time = record["kind"], record["exchange"], exactly(record["time"], float)
    if kind in ("send", "resume"):
        request = read_request(exactly(record["body"], dict))
        unfinished = "the recording stops in the middle of this response"
        exchanges[number] = Exchange(
            request, kind == "resume", time, is_timed=True, ending="broken", error=unfinished
        )
        exchanges[number].notes = exactly(record.get("chat", {}), dict)
        return
    if number not in exchanges:
        raise ValueError(f"exchange {number} has no request before it")
    exchange = exchanges[number]
    if kind == "data":
        text = record.get("text")
        data = base64.b64decode(record["base64"]) if text is None else exactly(text, str).encode()
        exchange.reads.append((time, data))
    elif kind == "response":
        exchange.status_code = exactly(record["status"], int)
        exchange.headers = exactly(record["headers"], dict)
    elif kind == "end":
        exchange.ending, exchange.error = record["how"], record.get("error")
        exchange.error_type = ERROR_TYPES.get(record.get("errorType", ""), ChatConnectionError)
        exchange.error_status = exactly(record.get("errorStatus", 0), int)
        exchange.notes |= exactly(record.get("chat", {}), dict)
    else:
        raise ValueError(f"{kind!r} is not a kind of record")
