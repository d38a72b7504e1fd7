"""Making a msgspec struct of each of the schema's pydantic models, with the same fields, defaults and limits.

A struct may refuse what its model takes, since the model is asked next. It must never take what the model refuses,
so a kind of rule that is not known here stops the import.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import UNSET, Meta, Struct, defstruct
from pydantic import AwareDatetime, BaseModel
from pydantic.fields import FieldInfo

from fedgauge.model import schema
from fedgauge.model.limits import Limits

_LIMITS = frozenset({"ge", "gt", "le", "lt", "min_length", "max_length", "pattern"})
# msgspec always behaves as these ask.
_MANNERS = frozenset({"strict", "fail_fast", "union_mode", "discriminator"})


@cache
def struct_of(model: type[BaseModel]) -> Any:
    """The struct for a model. An event's `type` is its tag, and an attribute of its class."""
    fields, namespace = dict(model.model_fields), {"__doc__": model.__doc__}
    options: dict[str, Any] = {"gc": False}  # a batch holds no cycle
    checks: list[Any] = []
    if model is not schema.UnknownEvent:
        checks = _checks(model)
        if "type" in fields:
            (namespace["type"],) = get_args(fields.pop("type").annotation)
            options |= {"tag_field": "type", "tag": namespace["type"]}
    defaults = {name: field.default for name, field in fields.items() if not field.is_required()}
    if model is schema.Config:  # the only one whose meaning depends on which fields were given
        checks.insert(0, _noting_given(defaults))
        defaults = dict.fromkeys(defaults, UNSET)
        options |= {"gc": True, "dict": True}
    if checks:
        options["namespace"] = {"__post_init__": lambda self: [check(self) for check in checks]}
    options["namespace"] = options.get("namespace", {}) | namespace
    typed = [(name, _limited(field.annotation, field.metadata)) for name, field in fields.items()]
    return defstruct(
        model.__name__,
        [(name, kind, defaults[name]) if name in defaults else (name, kind) for name, kind in typed],
        module="fedgauge.model.events",
        kw_only=True,
        omit_defaults=True,
        # msgspec would pass over a field's text unchecked, and pydantic refuses some, such as what is not UTF-8.
        forbid_unknown_fields=True,
        **options,
    )


def as_struct(value: Any) -> Any:
    """A value that pydantic has validated, with a struct in place of each model."""
    if type(value) is list:
        return [as_struct(item) for item in value]
    if not isinstance(value, BaseModel):
        return value
    kind: type[Struct] = struct_of(type(value))
    given = value.model_fields_set.intersection(kind.__struct_fields__)
    return kind(**{name: as_struct(getattr(value, name)) for name in given})


def _checks(model: type[BaseModel]) -> list[Callable[[Any], object]]:
    """A model's checks of its fields together. They only read attributes, so they work on a struct too."""
    declared = model.__pydantic_decorators__
    checks = list(declared.model_validators.values())
    if declared.field_validators or any(check.info.mode != "after" for check in checks):
        raise TypeError(f"A struct cannot follow the validators of {model.__name__}. Use one with mode='after'.")
    return [check.func for check in checks]


def _noting_given(defaults: dict[str, Any]) -> Callable[[Any], None]:
    """What gives a new struct its defaults, and `model_fields_set` as pydantic has it."""

    def note(struct: Any) -> None:
        absent = {name for name in defaults if getattr(struct, name) is UNSET}
        for name in absent:
            setattr(struct, name, defaults[name])
        struct.model_fields_set = {"type", *struct.__struct_fields__} - absent

    return note


def _limited(kind: Any, rules: Iterable[object]) -> Any:
    """A type with pydantic's rules for it, in msgspec's terms."""
    limits = dict(_limits(rules))
    if kind is AwareDatetime:
        if limits != {"ge": schema.EARLIEST, "lt": schema.END_OF_TIME}:
            raise TypeError("A struct's only time is an event's `at`, whose limits `decode_usual` checks.")
        return Annotated[datetime, Meta(tz=True)]
    if "pattern" in limits and limits["pattern"].endswith("$"):  # which in Python allows a line break before the end
        limits["pattern"] = limits["pattern"][:-1] + r"\Z"
    return Annotated[_translated(kind), Meta(**limits)] if limits else _translated(kind)


def _translated(kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _limited(parts[0], parts[1:])
    if origin in (Union, UnionType):
        return reduce(or_, (_translated(part) for part in parts if part is not schema.UnknownEvent))
    if origin in (list, tuple, dict):
        return origin[tuple(map(_translated, parts))]
    if origin is Literal or kind in (bool, int, float, str, type(None), ...):
        return kind
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return struct_of(kind)
    raise TypeError(f"A struct cannot follow the type {kind!r}.")


def _limits(rules: Iterable[object]) -> Iterator[tuple[str, Any]]:
    for rule in rules:
        if isinstance(rule, FieldInfo):
            yield from _limits(rule.metadata)
        elif isinstance(rule, Limits):
            yield from _limits(rule)
        elif names := [name for name in _LIMITS | _MANNERS if hasattr(rule, name)]:
            yield from ((name, getattr(rule, name)) for name in names if name in _LIMITS)
        else:
            raise TypeError(f"A struct cannot follow the rule {rule!r}.")
