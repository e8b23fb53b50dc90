"""The user's own types, to JSON and back, and the media types of attachments."""

import enum
import mimetypes
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NoReturn,
    NotRequired,
    Optional,
    TypedDict,
    TypeVar,
)
from uuid import UUID

import attrs
import numpy as np
import pydantic
import pytest
import typing_extensions as backported

from rxaisdk import ChatRequest, ChatValueError, DataUIPart, FileUIPart
from rxaisdk.protocol.model.user_types import require_readable, require_writable

T = TypeVar("T")
ID = "6f1c2b1e-8a54-4c0d-9d5b-0e6f3a7b9c21"


class Colour(enum.Enum):
    RED = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class ByName(TypedDict):
    name: str


class ByPlace(TypedDict):
    name: str
    since: date
    floor: NotRequired[int]


class Fixed(backported.TypedDict):
    day: NotRequired[backported.ReadOnly[date]]


class Cat(pydantic.BaseModel):
    name: str


class Dog(pydantic.BaseModel):
    name: str
    good_boy: bool = pydantic.Field(alias="goodBoy")


@dataclass
class Both:
    op: Literal["and"]
    terms: "list[Both | Either]"


@dataclass
class Either:
    op: Literal["or"]
    terms: "list[Both | Either]"


@dataclass
class Box(Generic[T]):
    item: T


class Point(NamedTuple):
    x: int
    when: date


class Opaque:
    def __init__(self, text=""):
        self.text = text


@dataclass
class Holder:
    inside: set[Opaque] | None


@dataclass
class Unresolved:
    inside: "Nowhere"  # noqa: F821


def read(data, annotation):
    return DataUIPart("a", data).data_as(annotation)


def written(item):
    return ChatRequest("c", extra_body={"it": item}).to_json()["it"]


FORMS = [
    (bytes, b"\xff\x00hi", "/wBoaQ=="),
    (UUID, UUID(ID), ID),
    (Decimal, Decimal("19.90"), "19.90"),
    (date, date(2026, 1, 2), "2026-01-02"),
    (time, time(9, 40), "09:40:00"),
    (datetime, datetime(2026, 1, 2, 3, tzinfo=UTC), "2026-01-02T03:00:00+00:00"),
    (timedelta, -timedelta(days=1, seconds=1.5), "-P1DT1.5S"),
    (timedelta, timedelta(0), "PT0S"),
    (Path, Path("a.txt"), "a.txt"),
    (Colour, Colour.RED, 1),
    (Access, Access.READ | Access.WRITE, 3),
    (Literal[Colour.RED, "a"], Colour.RED, 1),
    (Annotated[UUID, "note"], UUID(ID), ID),
    (NewType("Key", UUID), UUID(ID), ID),
    (ByName | ByPlace, {"name": "a"}, {"name": "a"}),
    (ByName | ByPlace, {"name": "a", "since": date.min}, {"name": "a", "since": "0001-01-01"}),
    (Cat | Dog, Dog(name="a", goodBoy=True), {"name": "a", "goodBoy": True}),
    (Dog | Cat | None, Cat(name="a"), {"name": "a"}),
    (Optional[date], None, None),  # noqa: UP045
    (date | UUID | int, UUID(ID), ID),
    (list[int] | str, "ab", "ab"),
    (list[int] | list[str], ["a"], ["a"]),
    (float | None, 2.5, 2.5),
    (Box[bytes], Box(b"hi"), {"item": "aGk="}),
    (Point, Point(1, date.min), [1, "0001-01-01"]),
    (dict[int, UUID], {1: UUID(ID)}, {"1": ID}),
    (Mapping[date, int], {date.min: 1}, {"0001-01-01": 1}),
    (Counter[str], Counter("aa"), {"a": 2}),
    (tuple[bytes, ...], (b"hi",), ["aGk="]),
    (frozenset[Colour], frozenset([Colour.RED]), [1]),
    (deque[int], deque([1]), [1]),
    (Fixed, {"day": date.min}, {"day": "0001-01-01"}),
    (backported.TypeAliasType("Days", list[date]), [date.min], ["0001-01-01"]),
    (list[T], [1], [1]),
    (dict, {"a": [1]}, {"a": [1]}),
    (object, [1], [1]),
    (Any, [1], [1]),
    (type(None), None, None),
]


@pytest.mark.parametrize(("annotation", "item", "data"), FORMS, ids=lambda it: str(it)[:40])
def test_a_type_goes_out_and_comes_back(annotation, item, data):
    require_readable(annotation, "it")
    require_writable(annotation, "it")
    holder = attrs.make_class("Holder", {"field": attrs.field(type=annotation)})
    assert (written(item), written(holder(item))) == (data, {"field": data})
    assert repr(read(data, annotation)) == repr(item)
    assert read([{"field": data}], list[holder]) == [holder(item)]


def test_what_javascript_and_pydantic_write_is_read():
    assert read("2026-01-02T03:00:00.000Z", datetime) == datetime(2026, 1, 2, 3, tzinfo=UTC)
    assert read(0.1, Decimal) == Decimal("0.1")
    assert repr(read(2, float | None)) == "2.0"
    durations, duration = pydantic.TypeAdapter(timedelta), timedelta(days=3, minutes=61)
    assert read(durations.dump_python(duration, mode="json"), timedelta) == duration
    assert durations.validate_python(written(duration)) == duration


@pytest.mark.parametrize(
    ("annotation", "data", "problem"),
    [
        (bytes, "not base64!", "expected base64"),
        (bytes, 3, "expected a string"),
        (UUID, "7", "expected a UUID"),
        (Decimal, "NaN", "expected a decimal"),
        (Decimal, True, "found a boolean"),
        (date, "tomorrow", "expected an ISO 8601 date"),
        (timedelta, "P1M", "expected an ISO 8601 duration"),
        (Colour, True, "not a valid Colour"),
        (Literal[1], True, "expected 1"),
        (int | None, "1", "expected an integer"),
        (int | date, [], "found an array"),
        (int | date, "x", r"expected int \| date"),
        (Cat | Dog, {"name": 1}, "name"),
        (Both | Either, {"op": "or", "terms": [{"op": "or"}]}, r"missing @ \$.terms\[0\].terms"),
        (Both | Either, {"op": "not", "terms": []}, r"\$.op"),
    ],
    ids=str,
)
def test_a_mismatch_says_what_was_expected(annotation, data, problem):
    with pytest.raises(ChatValueError, match=problem):
        read(data, annotation)


def test_a_deep_tagged_union_tries_one_member_at_each_level():
    data, expected = {"op": "and", "terms": []}, Both("and", [])
    for _ in range(60):
        data, expected = {"op": "or", "terms": [data]}, Either("or", [expected])
    assert read(data, Both | Either) == expected


def test_numpy_values_go_out():
    values = [np.int64(1), np.float32(0.5), np.bool_(True), np.float32("nan"), np.longdouble(2)]
    assert repr(written(values)) == "[1, 0.5, True, None, 2.0]"
    assert written(Box(np.arange(2))) == {"item": [0, 1]}
    times = [np.datetime64("2026-01-02"), np.datetime64("2026-01-02T03", "ns")]
    assert written(times) == ["2026-01-02", "2026-01-02T03:00:00"]


@pytest.mark.parametrize("require", [require_readable, require_writable])
@pytest.mark.parametrize(
    "annotation",
    [Opaque, list[Opaque], Holder, Box[Opaque], Callable[[], int], Iterator[str]],
    ids=str,
)
def test_an_annotation_that_cannot_work_is_refused(require, annotation):
    with pytest.raises(TypeError, match=r"^the tool 't'.* (Opaque|Callable|Iterator)"):
        require(annotation, "the tool 't'")


def test_an_annotation_that_may_work_is_let_through():
    class Base:
        pass

    @dataclass
    class Derived(Base):
        pass

    for annotation in None, NoReturn, Base, Iterable[int], Unresolved, np.int64, np.ndarray, T:
        require_writable(annotation, "it")
    with pytest.raises(TypeError, match="Nowhere"):
        require_readable(Unresolved, "it")
    converted = attrs.make_class("Converted", {"it": attrs.field(type=Opaque, converter=Opaque)})
    require_readable(Sequence[converted], "it")
    assert read({"it": "a"}, converted).it.text == "a"


@pytest.mark.parametrize(
    ("name", "media_type"),
    [
        ("a.WEBP", "image/webp"),
        ("a.md", "text/markdown"),
        ("a.docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
        ("data: 2026.pdf", "application/pdf"),
        ("a.txt.gz", "application/octet-stream"),
        ("a", "application/octet-stream"),
    ],
)
def test_an_attachment_gets_its_type_with_no_table_on_the_system(monkeypatch, name, media_type):
    monkeypatch.setattr(mimetypes, "guess_type", mimetypes.MimeTypes().guess_type)
    assert FileUIPart.from_bytes(b"", filename=name).media_type == media_type
