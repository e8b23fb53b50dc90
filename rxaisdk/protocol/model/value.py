"""The base of all immutable values: events, parts and messages."""

import reprlib
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import attrs

V = TypeVar("V", bound="Value")

NO_EXTRA: Mapping[str, Any] = MappingProxyType({})

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxother, _brief.maxlevel, _brief.maxtuple = 60, 160, 2, 4


def _value(cls: Any) -> Any:
    """Make `cls` a frozen attrs class whose fields live in its instances' `__dict__`.

    Defaults stay on the class, so an instance stores only what was set. That is what makes
    decoding an event and copying a part cheap enough to do for every token.
    """
    cls = attrs.frozen(cls, slots=False, eq=False, repr=False)
    for field in attrs.fields(cls):
        if field.default is not attrs.NOTHING:
            setattr(cls, field.name, field.default)
    cls._string_fields = [f.name for f in attrs.fields(cls) if f.type in (str, str | None)]
    return cls


if TYPE_CHECKING:
    from attrs import frozen as value
else:
    value = _value

__all__ = ["NO_EXTRA", "V", "Value", "build", "changed", "new", "set_state", "value"]


class Value:
    """Equality, hashing, repr and pickling. Shared, since generating them slows the import."""

    __attrs_attrs__: ClassVar[Any]
    _string_fields: ClassVar[list[str]]

    def _set_fields(self) -> dict[str, Any]:
        pairs = ((field, getattr(self, field.name)) for field in self.__attrs_attrs__)
        return {field.name: item for field, item in pairs if item != field.default}

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or all(
            getattr(self, field.name) == getattr(other, field.name)
            for field in self.__attrs_attrs__
        )

    def __hash__(self) -> int:
        # JSON cannot be hashed, and the strings tell values apart well enough.
        return hash((type(self), *[getattr(self, name) for name in self._string_fields]))

    def __repr__(self) -> str:
        shown = ", ".join(f"{k}={_brief.repr(item)}" for k, item in self._set_fields().items())
        return f"{type(self).__name__}({shown})"

    def __getstate__(self) -> dict[str, Any]:
        return self._set_fields()


new = object.__new__
set_state = vars(Value)["__dict__"].__set__


def build(cls: type[V], state: dict[str, Any]) -> V:
    """An instance that takes `state` as its `__dict__`."""
    instance = new(cls)
    set_state(instance, state)
    return instance


def changed(original: V, **fields: Any) -> V:
    """`attrs.evolve`, several times faster, and without reading lazy fields."""
    return build(type(original), original.__dict__ | fields)
