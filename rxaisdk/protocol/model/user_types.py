"""JSON to and from the user's own types. Nothing is coerced, and errors name the path."""

import functools
import json
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar, get_args

import attrs
import cattrs
from cattrs.cols import mapping_structure_factory

from ..._util.text import excerpt
from .annotations import (
    bare,
    class_of,
    field_names,
    field_types,
    is_literal,
    is_model,
    is_union,
    name_of,
    walk,
)
from .errors import ChatValueError
from .string_forms import STRING_FORMS, string_form

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]

_SCALARS = (bool, int, float, str)
_ADVICE = "Use JSON's own types, a dataclass, an attrs class, a TypedDict or a pydantic model."
_JSON_NAMES: dict[Any, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


def mismatch(expected: type, found: Any) -> ValueError:
    name = _JSON_NAMES.get(type(found), type(found).__name__)
    return ValueError(f"expected {_JSON_NAMES[expected]}, found {name}")


def exactly(found: Any, expected: type) -> Any:
    """`found`, if it is a JSON value of the type `expected`. Otherwise raise a ValueError."""
    if type(found) is expected:
        return found
    # JSON has one kind of number: 2 is a fine float, and 2.0 a fine int.
    if (type(found), expected) == (int, float):
        return float(found)
    if (type(found), expected) == (float, int) and found.is_integer():
        return int(found)
    raise mismatch(expected, found)


# Reading


def structure(data: Any, cls: type[T], what: str) -> T:
    """Read JSON `data` as `cls`. `what` names the data in the error."""
    try:
        return _converter().structure(data, cls)
    except Exception as error:
        problems = "; ".join(cattrs.transform_error(error, format_exception=_describe))
        raise ChatValueError(
            f"{what} does not fit {name_of(cls)}: {excerpt(problems, 300)}"
        ) from None


def require_readable(annotation: Any, what: str) -> None:
    """Raise a TypeError that names `what`, unless `structure` can read JSON as `annotation`."""
    inner = annotation
    try:
        for inner in walk(annotation, _fields_to_read):
            _converter().get_structure_hook(inner)
    except NameError as error:
        raise TypeError(f"{what} cannot be read from JSON: {error}") from None
    except (cattrs.StructureHandlerNotFoundError, TypeError):
        raise TypeError(
            f"{what} cannot be read from JSON, which has no form for {name_of(inner)}. {_ADVICE}"
        ) from None


def _fields_to_read(cls: type) -> Iterable[Any]:
    # Skip the attrs fields that have a converter, since it builds their type from the JSON.
    own = {field.name for field in attrs.fields(cls) if field.converter} if attrs.has(cls) else ()
    return [annotation for name, annotation in field_types(cls).items() if name not in own]


def _describe(error: BaseException, _: Any) -> str:
    if isinstance(error, KeyError):
        return "a required field is missing"
    if callable(details := getattr(error, "errors", None)):  # pydantic
        return ", ".join(f"{e['msg']} at {'.'.join(map(str, e['loc']))}" for e in details())
    return str(error)


def _read_scalar(found: Any, cls: type) -> Any:
    if type(found) is cls:
        return found
    base = next(scalar for scalar in _SCALARS if issubclass(cls, scalar))
    return cls(exactly(found, base))  # `cls` can be a subclass, such as an enum.


def _read_string_form(found: Any, cls: type) -> Any:
    form = string_form(cls)
    assert form
    is_number = type(found) in (int, float) and issubclass(cls, Decimal)
    text = repr(found) if is_number else exactly(found, str)
    try:
        return form.read(cls, text)
    except (ValueError, ArithmeticError):
        raise ValueError(f"expected {form.name}, found {excerpt(text, 40)!r}") from None


def _read_model(data: Any, model: Any) -> Any:
    # Pass JSON text, because only then does strict mode accept a string for a date or an enum.
    return model.model_validate_json(json.dumps(data), strict=True)


def _matches_literal(found: Any, choice: Any) -> bool:
    plain = choice.value if isinstance(choice, Enum) else choice
    return found == plain and isinstance(found, bool) == isinstance(plain, bool)


def _read_literal(found: Any, literal: Any) -> Any:
    for choice in get_args(literal):
        if _matches_literal(found, choice):
            return choice
    raise ValueError(f"expected {' or '.join(map(repr, get_args(literal)))}")


def _read_enum(found: Any, cls: type[Enum]) -> Enum:
    member = cls(tuple(found) if type(found) is list else found)
    if isinstance(found, bool) != isinstance(member.value, bool):
        raise ValueError(f"{found!r} is not a valid {cls.__name__}")
    return member


def _union_hook(union: Any) -> Hook:
    members = [bare(member) for member in get_args(union)]
    scalars = {member for member in members if member in (*_SCALARS, type(None))}
    members = [member for member in members if member is not type(None)]
    shapes = [(member, _container(member), field_types(class_of(member))) for member in members]

    def read(data: Any, _: Any) -> Any:
        if type(data) in scalars:
            return data
        failures = []
        for member in _candidates(data, shapes) or members:
            try:
                return _converter().structure(data, member)
            except Exception as error:
                failures.append(error)
        if type(data) in (dict, list) or len(members) == 1:
            raise failures[0]  # This is the error of the likeliest member, and names the path.
        raise ValueError(f"expected {name_of(union)}, found {excerpt(json.dumps(data), 40)}")

    return read


def _candidates(data: Any, shapes: list[tuple[Any, type | None, dict[str, Any]]]) -> list[Any]:
    """The members of a union that may fit `data`. Those that know most of its keys come first."""
    ranked, wanted = [], type(data) if type(data) in (dict, list) else None
    for member, kind, fields in shapes:
        if member in (Any, object) or getattr(member, "__pydantic_root_model__", False):
            ranked.append((0, member))
        elif kind is wanted is dict and fields:
            tags = (key for key in fields if key in data and is_literal(fields[key]))
            if all(
                any(_matches_literal(data[key], tag) for tag in get_args(fields[key]))
                for key in tags
            ):
                ranked.append((len(data.keys() - fields), member))
        elif kind is wanted:
            ranked.append((0, member))
    return [member for _, member in sorted(ranked, key=lambda pair: pair[0])]


def _container(annotation: Any) -> type | None:
    """The kind of JSON value that `annotation` is read from, if it is an array or an object."""
    cls = class_of(annotation)
    if cls is None or issubclass(cls, (str, Enum)) or string_form(cls):
        return None
    if field_names(cls) is not None or issubclass(cls, Mapping) or is_model(cls):
        return dict
    return list if issubclass(cls, Collection) else None


def _has_number_keys(annotation: Any) -> bool:
    cls, arguments = class_of(annotation), get_args(annotation)
    key = class_of(bare(arguments[0])) if cls in (dict, Mapping) and arguments else None
    return key is not None and issubclass(key, (int, float))


def _number_keys_hook(annotation: Any) -> Hook:
    # An object's keys are strings, also where they stand for numbers.
    hook = mapping_structure_factory(annotation, _converter())
    return lambda data, _: hook(
        {json.loads(key): item for key, item in exactly(data, dict).items()}, annotation
    )


@functools.cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter()
    # These are registered by class, because only that overrides the hooks of cattrs itself.
    hooks: dict[type, Hook] = {
        **dict.fromkeys(_SCALARS, _read_scalar),
        **dict.fromkeys(STRING_FORMS, _read_string_form),
        Path: _read_string_form,
        Enum: _read_enum,
        type(None): exactly,
    }
    for cls, hook in hooks.items():
        converter.register_structure_hook(cls, hook)
    building: set[Any] = set()

    def checking_container(annotation: Any) -> Hook:
        # cattrs would read "ab" as ["a", "b"], so check the kind before its own hook runs.
        building.add(annotation)
        try:
            hook = converter.get_structure_hook(annotation, cache_result=False)
        finally:
            building.discard(annotation)
        kind = _container(annotation) or object
        return lambda data, _: hook(exactly(data, kind), annotation)

    converter.register_structure_hook_factory(
        lambda cls: _container(cls) is not None and cls not in building, checking_container
    )
    converter.register_structure_hook_factory(_has_number_keys, _number_keys_hook)
    converter.register_structure_hook_factory(is_union, _union_hook)
    converter.register_structure_hook_func(is_literal, _read_literal)
    converter.register_structure_hook_func(lambda it: it is object, lambda data, _: data)
    converter.register_structure_hook_func(is_model, _read_model)
    converter.register_structure_hook_func(
        lambda it: bare(it) is not it, lambda data, it: converter.structure(data, bare(it))
    )
    return converter


# Writing


def unstructure(item: Any) -> Any:
    """Turn a dataclass, model, enum, date or the like into something nearer to JSON.

    It goes by what `item` is, whatever its annotations say, and leaves what it holds to the caller.
    """
    write = _writer(item.__class__)
    if write is None:
        raise TypeError(f"a value of type {type(item).__name__} cannot be sent as JSON")
    return write(item)


def require_writable(annotation: Any, what: str) -> None:
    """Raise a TypeError that names `what`, if a value of `annotation` can never become JSON."""
    for inner in walk(annotation, _fields_to_write):
        if (cls := class_of(inner)) and not _may_be_written(cls):
            raise TypeError(
                f"{what} cannot be sent as JSON, which has no form for {name_of(inner)}. {_ADVICE}"
            )


def _fields_to_write(cls: type) -> Iterable[Any]:
    # An annotation that only type checkers can resolve is no error, since writing ignores it.
    with suppress(NameError):
        return () if hasattr(cls, "_wire") else field_types(cls).values()
    return ()


def _may_be_written(cls: type) -> bool:
    """Whether some value that is annotated as `cls`, such as a subclass's, can become JSON."""
    if cls is type(None) or hasattr(cls, "_wire") or _writer(cls):
        return True
    if cls.__module__ == "collections.abc":
        return issubclass(list, cls)
    subclasses: list[type] = type.__subclasses__(cls)
    is_open = cls is object or getattr(cls, "_is_protocol", False) or cls.__module__ == "numpy"
    return is_open or any(map(_may_be_written, subclasses))


@functools.lru_cache(256)
def _writer(cls: type) -> Callable[[Any], Any] | None:
    if issubclass(cls, Enum):
        return lambda member: member.value
    if is_model(cls):
        return lambda model: model.model_dump(mode="json", by_alias=True)
    if (names := field_names(cls)) is not None:
        return lambda item: {name: getattr(item, name) for name in names}
    if form := string_form(cls):
        return form.write
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(cls, (numpy.generic, numpy.ndarray)):
        return _write_numpy
    if issubclass(cls, Mapping):
        return dict
    base = next((scalar for scalar in _SCALARS if issubclass(cls, scalar)), None)
    return base or (list if issubclass(cls, (Sequence, Set)) else None)


def _write_numpy(item: Any) -> Any:
    # Convert first: `tolist` turns nanosecond times into integers, and keeps long floats NumPy's.
    nearest = {"M": "datetime64[us]", "m": "timedelta64[us]", "f": float, "c": complex}
    is_day = item.dtype == "datetime64[D]"
    return (item if is_day else item.astype(nearest.get(item.dtype.kind, item.dtype))).tolist()
