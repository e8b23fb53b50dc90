"""The base of all immutable values: events, parts and messages."""

import reprlib
from collections.abc import Callable, Mapping
from operator import attrgetter, is_
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, Union, get_args, get_origin

import attrs

from .json_values import FrozenDict, copy_json, freeze

V = TypeVar("V", bound="Value")

NO_EXTRA: Mapping[str, Any] = FrozenDict()

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxother, _brief.maxlevel, _brief.maxtuple = 60, 160, 2, 4
vars(_brief).update(repr_FrozenDict=_brief.repr_dict, repr_FrozenList=_brief.repr_list)


def without_none(annotation: Any) -> Any:
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()
    return options[0] if options[1:] == (NoneType,) else annotation


def holds_json(annotation: Any) -> bool:
    kind = without_none(annotation)
    return kind is Any or get_origin(getattr(kind, "__supertype__", kind)) in (dict, Mapping)


def _freeze_json_fields(cls: type, fields: list[Any]) -> list[Any]:
    return [field.evolve(converter=freeze) if holds_json(field.type) else field for field in fields]


def _value(cls: Any) -> Any:
    """Make `cls` a frozen attrs class whose fields live in its instances' `__dict__`.

    Defaults stay on the class, so an instance stores only what was set. That is what makes
    decoding an event and copying a part cheap enough to do for every token.
    """
    cls = attrs.frozen(
        cls, slots=False, eq=False, repr=False, field_transformer=_freeze_json_fields
    )
    for field in attrs.fields(cls):
        if field.default is not attrs.NOTHING:
            setattr(cls, field.name, field.default)
    names = [field.name for field in attrs.fields(cls) if field.type in (str, str | None)]
    cls._strings = staticmethod(attrgetter("__class__", *names))
    return cls


if TYPE_CHECKING:
    from attrs import frozen as value  # Type checkers know what attrs' own does.

    __all__ = ["value"]
else:
    value = _value


class Value:
    """Equality, hashing, repr and pickling. Shared, since generating them slows the import."""

    __attrs_attrs__: ClassVar[Any]
    _strings: ClassVar[Callable[[Any], Any]]

    def _field(self, name: str) -> Any:
        """As `getattr`, but never a copy."""
        state = self.__dict__
        return state[name] if name in state else getattr(self, name)

    def _set_fields(self) -> dict[str, Any]:
        """The compared fields that differ from their defaults."""
        pairs = ((field, self._field(field.name)) for field in self.__attrs_attrs__ if field.eq)
        return {field.name: item for field, item in pairs if item != field.default}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value) or type(other) is not type(self):
            return NotImplemented
        return self is other or all(
            self._field(field.name) == other._field(field.name)
            for field in self.__attrs_attrs__
            if field.eq
        )

    def __hash__(self) -> int:
        # JSON cannot be hashed, and the strings tell values apart well enough.
        return hash(type(self)._strings(self))

    def __repr__(self) -> str:
        fields = attrs.fields_dict(type(self))
        shown = (f"{k}={_brief.repr(v)}" for k, v in self._set_fields().items() if fields[k].repr)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        return self._set_fields()


new = object.__new__
set_state = vars(Value)["__dict__"].__set__


def build(cls: type[V], state: dict[str, Any]) -> V:
    """An instance that takes `state` as its `__dict__`. Any JSON in it must be frozen."""
    instance = new(cls)
    set_state(instance, state)
    return instance


def fast_evolve(original: V, **fields: Any) -> V:
    """`attrs.evolve`, several times faster, and without reading lazy fields or freezing."""
    return build(type(original), original.__dict__ | fields)


def deep_freeze(item: Any) -> Any:
    """`item` with all its JSON read-only. A value from `copy.deepcopy` has plain JSON in it."""
    if isinstance(item, Value):
        state = item.__dict__
        kept = {name: v if type(v) is str else deep_freeze(v) for name, v in state.items()}
        return item if all(map(is_, state.values(), kept.values())) else build(type(item), kept)
    if type(item) is tuple or (type(item) is list and item and isinstance(item[0], Value)):
        members = tuple(map(deep_freeze, item))
        return item if type(item) is tuple and all(map(is_, item, members)) else members
    return freeze(item) if type(item) in (dict, list) else item


def copied_on_read(
    cls: type[Value], *fields: str, otherwise: Callable[[Any], Any] | None = None
) -> None:
    """Hand each reader a plain copy of `fields`: a tool's input is there to be worked on."""

    def reader(field: str, default: Any) -> property:
        def read(instance: Value) -> Any:
            if field in instance.__dict__:
                return copy_json(instance.__dict__[field])
            return otherwise(instance) if otherwise else default

        return property(read)

    for field in fields:
        setattr(cls, field, reader(field, getattr(cls, field, None)))
