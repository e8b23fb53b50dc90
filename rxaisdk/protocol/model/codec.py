"""The wire form of values: camelCase keys, exact types, and nothing lost.

cattrs' stock hooks coerce, drop unknown keys and lose `null`, so one hook factory of our own
serves every wire class. It reads all that it needs from the fields' annotations.
"""

import functools
from collections.abc import Callable, Mapping
from enum import StrEnum
from types import UnionType
from typing import Any, ClassVar, Literal, NewType, TypeVar, get_args, get_origin

import attrs
import cattrs

from ..._util.text import excerpt
from .errors import ChatProtocolError
from .json_values import copy_json, freeze
from .tolerance import tolerate
from .user_types import exactly
from .value import NO_EXTRA, Value, holds_json, new, set_state, value, without_none

W = TypeVar("W", bound="WireValue")

ProviderMetadata = NewType("ProviderMetadata", dict[str, Any])

_SCALARS = (str, int, bool)

OFF_WIRE = {"off_wire": True}
"""Marks a field that has no key of its own in the JSON."""

KEEPS_NULL = {"keeps_null": True}
"""Marks an optional JSON field for which `null` and absence differ."""


@value
class WireValue(Value):
    """A value that has a JSON form."""

    extra: Mapping[str, Any] = attrs.field(default=NO_EXTRA, kw_only=True, metadata=OFF_WIRE)
    """Keys that have no field, and meaningful nulls. They go back out as they came."""

    _aliases: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        for field in attrs.fields(cls):
            if "off_wire" not in field.metadata and not _has_exact_hook(without_none(field.type)):
                raise TypeError(f"{cls.__name__}.{field.name}: {field.type} has no exact hook")

    def to_json(self) -> dict[str, Any]:
        """The wire form, as a new dict that shares nothing with this value."""
        wire: dict[str, Any] = copy_json(self._wire())
        return wire

    def _wire(self) -> dict[str, Any]:
        """One level of the wire form. Nested values are left as they are."""
        kind = getattr(self, "type", None)
        wire = {} if kind is None else {"type": kind}
        if extra := self.extra:
            wire.update(extra)
        keys = _keys(type(self))
        # Only what is set is in `__dict__`, apart from the lazy fields of a streaming part.
        state = self._set_fields() if "_buffer" in self.__dict__ else self.__dict__
        for name, item in state.items():
            if name in keys:
                key, is_required = keys[name]
                if item is not None or is_required:
                    wire[key] = item
        return wire


def _list_keys(cls: Any) -> dict[str, tuple[str, bool]]:
    """For each field on the wire: its key, and whether it is required."""
    return {
        field.name: (_camel(field.name), field.default is attrs.NOTHING)
        for field in attrs.fields(cls)
        if "off_wire" not in field.metadata
    }


_keys: Callable[[Any], dict[str, tuple[str, bool]]] = functools.cache(_list_keys)


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


Problems = tuple[tuple[str, str], ...]
"""Each is a path and what is wrong there."""

_UNKNOWN_KEY: tuple[Any, Any] = (None, None)
_ABSENT = object()


class FieldError(ValueError):
    """Carries the problems of nested fields up to `invalid`, which puts them into words."""

    def __init__(self, problems: Problems) -> None:
        self.problems = problems


def _problems_at(step: str, error: ValueError) -> Problems:
    inner = error.problems if isinstance(error, FieldError) else (("", str(error)),)
    return tuple((step + path, problem) for path, problem in inner)


def invalid(what: str, error: ValueError) -> ChatProtocolError:
    """The error to show for a failure in one of the hooks below."""
    problems = (
        f"`{path.lstrip('.')}`: {problem}" if path else problem
        for path, problem in _problems_at("", error)[:4]
    )
    return ChatProtocolError(
        f"invalid {what} ({'; '.join(problems)})",
        fix="Send each field that is named, with the type that is expected.",
    )


class _ClassReader:
    """Reads one wire class. It uses up `data`, which lacks the `type` that chose the class."""

    def __init__(self, cls: type[WireValue]) -> None:
        self._cls = cls
        self._fields = attrs.fields_dict(cls)
        self._required = {
            key: name for name, (key, is_required) in _keys(cls).items() if is_required
        }
        # For each key: the field's name and its type.
        self._table = {
            key: (name, without_none(self._fields[name].type))
            for name, (key, _) in _keys(cls).items()
        }
        self._usual = [(key, *self._table[key]) for key in self._required]

    def read(self, data: dict[str, Any]) -> Any:
        state: dict[str, Any] = {}
        problems: Problems = ()
        for key, name, annotation in self._usual:
            item = data.pop(key, _ABSENT)
            if type(item) is annotation:
                state[name] = item
            elif item is _ABSENT:
                problems += self._fill_in(state, key, data)
            elif annotation is Any and item is not None:
                state[name] = freeze(item)
            else:
                problems += self._convert(state, key, item)
        if data:
            for key, item in data.items():
                problems += self._convert(state, key, item)
            if "extra" in state:
                state["extra"] = freeze(state["extra"])
        if problems:
            raise FieldError(problems)
        instance = new(self._cls)
        set_state(instance, state)
        return instance

    def _convert(self, state: dict[str, Any], key: str, item: Any) -> Problems:
        name, annotation = self._table.get(key, _UNKNOWN_KEY)
        if type(item) is annotation:
            state[name] = item
        elif name is None or (item is None and "keeps_null" in self._fields[name].metadata):
            state.setdefault("extra", {})[key] = item
        elif annotation is Any:
            state[name] = freeze(item)
        elif item is None and key not in self._required:
            tolerate(f"`{key}` is null", "Leave the key out (in pydantic: exclude_none=True).")
        else:
            try:
                state[name] = converter.structure(item, annotation)
            except ValueError as error:
                return _problems_at(f".{key}", error)
        return ()

    def _fill_in(self, state: dict[str, Any], key: str, data: dict[str, Any]) -> Problems:
        name = self._required[key]
        aliases = self._cls._aliases.get(key, ())
        if alias := next((each for each in aliases if type(data.get(each)) is str), None):
            tolerate(f"`{alias}` stands in place of `{key}`", f"Rename it to `{key}`.")
            state[name] = data.pop(alias)
        elif self._fields[name].type is Any:
            tolerate(f"`{key}` is missing", f'Send `"{key}": null` when there is no value.')
            state[name] = None
        else:
            return ((f".{key}", "missing"),)
        return ()


_readers: Callable[[Any], _ClassReader] = functools.cache(_ClassReader)


def reader(cls: type[W]) -> Callable[[dict[str, Any]], W]:
    """The function that reads `cls` from a JSON object. It raises ValueError."""
    return _readers(cls).read


def _wire_hook(cls: type[W]) -> Callable[[Any, Any], W]:
    read = reader(cls)
    return lambda data, _: read(exactly(data, dict))


def _tuple_hook(annotation: Any) -> Callable[[Any, Any], tuple[Any, ...]]:
    member = get_args(annotation)[0]
    hook = converter.get_structure_hook(member)

    def structure(data: Any, _: Any) -> tuple[Any, ...]:
        items: list[Any] = []
        for item in exactly(data, list):
            try:
                items.append(hook(item, member))
            except ValueError as error:
                raise FieldError(_problems_at(f"[{len(items)}]", error)) from None
        return tuple(items)

    return structure


def _structure_literal(data: Any, annotation: Any) -> Any:
    # Servers add values faster than clients learn them, and a new one has a clear meaning.
    if exactly(data, str) not in get_args(annotation):
        known = ", ".join(get_args(annotation))
        tolerate(f'"{excerpt(data, 40)}" is not a known value', f"Send one of: {known}.")
    return data


def _structure_provider_metadata(data: Any, _: Any) -> Any:
    if any(type(item) is not dict for item in exactly(data, dict).values()):
        tolerate(
            "provider metadata has a value that is not an object",
            'Nest it under a provider\'s name: {"acme": {"key": 1}}.',
        )
    return freeze(data)


def _has_exact_hook(annotation: Any) -> bool:
    """Whether a hook below reads it. For any other, cattrs' own would take "1.5" for a number."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        return _has_exact_hook(members[0])
    if origin is UnionType:
        return all(isinstance(cls, type) and issubclass(cls, WireValue) for cls in members)
    if origin is None and isinstance(annotation, type) and annotation is not Any:
        return annotation in _SCALARS or issubclass(annotation, (WireValue, StrEnum))
    return origin is Literal or holds_json(annotation)


def _is_generic(origin: Any) -> Callable[[Any], bool]:
    return lambda annotation: get_origin(annotation) is origin


converter = cattrs.BaseConverter()
for _scalar in _SCALARS:
    converter.register_structure_hook(_scalar, exactly)
converter.register_structure_hook_func(
    _is_generic(dict), lambda data, _: freeze(exactly(data, dict))
)
converter.register_structure_hook_func(_is_generic(Literal), _structure_literal)
converter.register_structure_hook(ProviderMetadata, _structure_provider_metadata)
converter.register_structure_hook_factory(_is_generic(tuple), _tuple_hook)
converter.register_structure_hook_factory(
    lambda cls: isinstance(cls, type) and issubclass(cls, WireValue), _wire_hook
)
