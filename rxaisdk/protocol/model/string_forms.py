"""The types that JSON lacks, and the strings that stand for them."""

import base64
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

_UNITS = ("weeks", "days", "hours", "minutes", "seconds")
_DURATION = r"([-+]?)P(?=.)(?:#W)?(?:#D)?(?:T(?=.)(?:#H)?(?:#M)?(?:#S)?)?".replace(
    "#", r"(\d+(?:\.\d+)?)"
)


class StringForm(NamedTuple):
    name: str
    """What an error says was expected."""
    read: Callable[[Any, str], Any]
    """It takes the class, which may be a subclass, and the string."""
    write: Callable[[Any], str]


def _read_decimal(cls: type[Decimal], text: str) -> Decimal:
    if not (number := cls(text)).is_finite():
        raise ValueError(text)
    return number


def _read_duration(cls: type[timedelta], text: str) -> timedelta:
    if not (match := re.fullmatch(_DURATION, text)):
        raise ValueError(text)
    sign, *amounts = match.groups("0")
    duration = cls(**dict(zip(_UNITS, map(float, amounts), strict=True)))
    return -duration if sign == "-" else duration


def _write_duration(duration: timedelta) -> str:
    sign, size = "-" * (duration.days < 0), abs(duration)
    seconds = f"{size.seconds}.{size.microseconds:06}".rstrip("0").rstrip(".")
    return f"{sign}P{f'{size.days}D' if size.days else ''}T{seconds}S"


def _iso(name: str) -> StringForm:
    return StringForm(
        f"an ISO 8601 {name}", lambda cls, text: cls.fromisoformat(text), lambda it: it.isoformat()
    )


_BASE64 = StringForm(
    "base64",
    lambda cls, text: cls(base64.b64decode(text, validate=True)),
    lambda content: base64.b64encode(content).decode(),
)

STRING_FORMS: dict[type, StringForm] = {
    bytes: _BASE64,
    bytearray: _BASE64,
    UUID: StringForm("a UUID", lambda cls, text: cls(text), str),
    Decimal: StringForm("a decimal number", _read_decimal, str),
    datetime: _iso("date and time"),
    date: _iso("date"),
    time: _iso("time"),
    timedelta: StringForm("an ISO 8601 duration", _read_duration, _write_duration),
    PurePath: StringForm("a path", lambda cls, text: cls(text), str),
}


def string_form(cls: type) -> StringForm | None:
    return next((STRING_FORMS[base] for base in cls.__mro__ if base in STRING_FORMS), None)
