"""JSON to and from the user's own types. Nothing is coerced, and errors name the path."""

import functools
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, get_origin, is_typeddict

import attrs
import cattrs

from .errors import ChatValueError
from .text import excerpt

T = TypeVar("T")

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
    if type(found) is expected:
        return found
    # JSON has one kind of number: 2 is a fine float, and 2.0 a fine int.
    if (type(found), expected) == (int, float):
        return float(found)
    if (type(found), expected) == (float, int) and found.is_integer():
        return int(found)
    raise mismatch(expected, found)


def _structure_scalar(found: Any, cls: type) -> Any:
    base = next(scalar for scalar in (bool, int, float, str) if issubclass(cls, scalar))
    return cls(exactly(found, base))  # `cls` can be a subclass, such as an enum.


def _container(annotation: Any) -> type | None:
    """The kind of JSON value that `annotation` is read from, if it is an array or an object."""
    cls = get_origin(annotation) or annotation
    if not isinstance(cls, type) or issubclass(cls, (str, bytes)):
        return None
    if attrs.has(cls) or hasattr(cls, "__dataclass_fields__") or is_typeddict(cls):
        return dict
    return dict if issubclass(cls, Mapping) else list if issubclass(cls, Collection) else None


def _is_model(annotation: Any) -> bool:
    return hasattr(annotation, "model_validate_json")


def _structure_model(data: Any, model: Any) -> Any:
    # From text, since strict mode takes a date or an enum as a string only there.
    return model.model_validate_json(json.dumps(data), strict=True)


@functools.cache
def _converter() -> cattrs.Converter:
    from cattrs.preconf.json import make_converter

    converter = make_converter()
    for scalar in (str, int, float, bool):  # By class, to displace cattrs' own hooks for them.
        converter.register_structure_hook(scalar, _structure_scalar)
    converter.register_structure_hook_func(_is_model, _structure_model)
    converter.register_unstructure_hook_func(
        _is_model, lambda model: model.model_dump(mode="json", by_alias=True)
    )
    building: set[Any] = set()

    def guarded(annotation: Any) -> Callable[[Any, Any], Any]:
        # cattrs would read "ab" as ["a", "b"], so check the kind before its own hook runs.
        building.add(annotation)
        try:
            hook = converter.get_structure_hook(annotation, cache_result=False)
        finally:
            building.discard(annotation)
        kind = _container(annotation) or object
        return lambda data, _: hook(exactly(data, kind), annotation)

    converter.register_structure_hook_factory(
        lambda cls: _container(cls) is not None and cls not in building, guarded
    )
    return converter


def _describe(error: BaseException, _: Any) -> str:
    if isinstance(error, KeyError):
        return "a required field is missing"
    if callable(details := getattr(error, "errors", None)):  # pydantic
        return ", ".join(f"{e['msg']} at {'.'.join(map(str, e['loc']))}" for e in details())
    return str(error)


def structure(data: Any, cls: type[T], what: str) -> T:
    """Read JSON `data` as `cls`. `what` names the data in the error."""
    try:
        return _converter().structure(data, cls)
    except Exception as error:
        problems = "; ".join(cattrs.transform_error(error, format_exception=_describe))
        name = cls.__name__ if isinstance(cls, type) else cls
        raise ChatValueError(f"{what} does not fit {name}: {excerpt(problems, 300)}") from None


def unstructure(item: Any) -> Any:
    """Turn a dataclass, model, enum, date or the like into something nearer to JSON."""
    plain = _converter().unstructure(item)
    if type(plain) is type(item):
        raise TypeError(f"a value of type {type(item).__name__} cannot be sent as JSON")
    return plain
