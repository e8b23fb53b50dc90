"""Looking inside the annotations that users write."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs

_QUALIFIERS = ("Final", "NotRequired", "ReadOnly", "Required")


def bare(annotation: Any) -> Any:
    """`annotation` without what changes nothing in JSON: `Annotated`, `NewType`, a `type` alias."""
    origin = get_origin(annotation)
    # Compare by name, because `typing_extensions` has its own copy of each qualifier.
    if origin is Annotated or getattr(origin, "_name", None) in _QUALIFIERS:
        return bare(get_args(annotation)[0])
    if isinstance(annotation, TypeVar):
        return bare(annotation.__bound__ or Any)
    if type(annotation).__name__ == "TypeAliasType":
        return bare(annotation.__value__)
    if hasattr(annotation, "__supertype__"):
        return bare(annotation.__supertype__)
    return type(None) if annotation is None else annotation


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def is_literal(annotation: Any) -> bool:
    return get_origin(annotation) is Literal


def class_of(annotation: Any) -> type | None:
    """`list` for `list[int]` and for `list`. None for a union, `Any`, a literal and the like."""
    cls = get_origin(annotation) or annotation
    return cls if isinstance(cls, type) and cls not in (Any, UnionType, Annotated) else None


def is_model(cls: Any) -> bool:
    """Whether `cls` is a pydantic model. It is detected without importing pydantic."""
    return hasattr(cls, "model_validate_json")


def field_names(cls: Any) -> list[str] | None:
    """The `__init__` fields of an attrs class or a dataclass. None for any other class."""
    if attrs.has(cls):
        return [field.name for field in attrs.fields(cls) if field.init]
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.init]
    return None


def field_types(cls: Any) -> dict[str, Any]:
    """The annotation of each key in the JSON of `cls`. Empty if its keys are not fixed."""
    if is_model(cls):
        return {
            alias if isinstance(alias := field.validation_alias, str) else name: field.annotation
            for name, field in cls.model_fields.items()
        }
    names = field_names(cls)
    if names is None:
        is_record = hasattr(cls, "__required_keys__") or hasattr(cls, "_fields")
        return get_type_hints(cls) if is_record else {}
    given = {field.name: field.type for field in attrs.fields(cls)} if attrs.has(cls) else {}
    hints = given | get_type_hints(cls)
    return {name: hints.get(name) or Any for name in names}


def walk(annotation: Any, fields: Callable[[type], Iterable[Any]]) -> Iterator[Any]:
    """`annotation` and each one inside it, once, the innermost first.

    `fields(cls)` gives the annotations to follow in a class.
    """
    seen: list[Any] = []  # This is a list because a literal can hold unhashable values.

    def visit(current: Any) -> Iterator[Any]:
        current = bare(current)
        if current in seen or current is ... or isinstance(current, (list, tuple)):
            return
        seen.append(current)
        cls = class_of(current)
        # A pydantic model is not entered, because pydantic checks its fields itself.
        if not is_literal(current) and not is_model(cls):
            for inner in (*get_args(current), *(fields(cls) if cls else ())):
                yield from visit(inner)
        yield current

    return visit(annotation)


def name_of(annotation: Any) -> str:
    """`annotation` as it would be written in code, without module names."""
    if is_union(annotation):
        return " | ".join(map(name_of, get_args(annotation)))
    cls, arguments = class_of(annotation), get_args(annotation)
    if cls is None:
        return "..." if annotation is ... else str(annotation).replace("typing.", "")
    name = "None" if cls is type(None) else cls.__name__
    return f"{name}[{', '.join(map(name_of, arguments))}]" if arguments else name
