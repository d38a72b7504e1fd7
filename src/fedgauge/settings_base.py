"""The base class of the settings, which validates ordinary values without importing pydantic.

A setting's annotation is its schema, and pydantic has the last word on it. But importing pydantic would double the
start of a training process. So values that it would surely accept are converted here, and if any value is unusual or
wrong, all of them go to pydantic. Nothing is refused here.
"""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, Union, dataclass_transform, get_args, get_origin

from fedgauge.model.limits import Limits
from fedgauge.secret_text import SecretStr

_WHOLE_NUMBER = r"[0-9]{1,15}"
_DECIMAL_NUMBER = r"[0-9]{1,15}(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?"
_TRUE_WORDS, _FALSE_WORDS = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_MEETS: dict[str, Callable[[Any, Any], object]] = {
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "min_length": lambda value, least: len(value) >= least,
    "max_length": lambda value, most: len(value) <= most,
    "pattern": lambda value, pattern: re.fullmatch(pattern, value),
}


class Check:
    """A rule for a setting, written last in its `Annotated`. It runs once the value has its type, also on a default.

    `rule` gets the value, and then those of the `earlier` settings. It returns what to keep, or raises ValueError.
    """

    def __init__(self, rule: Callable[..., object], *earlier: str) -> None:
        self._rule, self._earlier = rule, earlier

    def __call__(self, value: object, valid_so_far: Mapping[str, object]) -> object:
        return self._rule(value, *map(valid_so_far.get, self._earlier))


class _MadeBy(NamedTuple):
    factory: Callable[[], object]


def made_by(factory: Callable[[], object]) -> Any:
    """A default that is made anew each time it is needed."""
    return _MadeBy(factory)


class Setting(NamedTuple):
    """One setting: its type with any limits, its checks, and what makes its default."""

    annotation: Any
    checks: tuple[Check, ...]
    make_default: Callable[[], object]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class BaseSettings:
    """Frozen, validated values: one for each annotated attribute of a subclass. It is used as a pydantic model is.

    Wrong values raise pydantic's ValidationError.
    """

    model_fields: ClassVar[dict[str, Setting]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: _setting(annotation, getattr(cls, name)) for name, annotation in cls.__annotations__.items()}
        cls.model_fields = cls.model_fields | own

    def __init__(self, /, **given: Any) -> None:
        if (values := ordinary_values(self.model_fields, given)) is None:
            from fedgauge.settings_schema import MODELS

            values = vars(MODELS[type(self)].model_validate(given))
        vars(self).update(values)

    def model_copy(self, *, update: Mapping[str, object]) -> Self:
        """A copy with some values replaced. They are not validated."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **update)
        return copy

    def model_dump_json(self) -> str:
        """The values as JSON, with asterisks for secrets."""
        from fedgauge.settings_schema import MODELS

        return MODELS[type(self)].model_construct(**vars(self)).model_dump_json()

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(vars(self).items())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release dd86378 pickled a pydantic model. A setting that is newer than the pickle takes its default.
        stored = state.get("__dict__", state)
        for name, setting in self.model_fields.items():
            vars(self)[name] = stored[name] if name in stored else setting.make_default()

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Settings are frozen: use model_copy to change {name}.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self)})"


def _setting(annotation: Any, default: object) -> Setting:
    kind, *marks = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    others = [mark for mark in marks if not isinstance(mark, Check)]
    return Setting(
        Annotated[kind, *others] if others else kind,
        tuple(mark for mark in marks if isinstance(mark, Check)),
        default.factory if isinstance(default, _MadeBy) else lambda: default,
    )


def ordinary_values(settings: Mapping[str, Setting], given: Mapping[str, object]) -> dict[str, object] | None:
    """Every setting's value, exactly as pydantic would give it. None if that is not certain, or anything is wrong."""
    if not given.keys() <= settings.keys():
        return None
    values: dict[str, object] = {}
    try:
        for name, setting in settings.items():
            value = _converted(setting.annotation, given[name]) if name in given else setting.make_default()
            for check in setting.checks:
                value = check(value, values)
            values[name] = value
    except ValueError:
        return None
    return values


def _converted(annotation: Any, value: object) -> object:
    """A value as the annotation's type. Raises ValueError unless it is ordinary, and within the limits."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is None:
        return _scalar(annotation, value)
    if origin in (Union, UnionType) and parts[1:] == (type(None),):
        return None if value is None else _converted(parts[0], value)
    if origin is Annotated:
        converted = _converted(parts[0], value)
        if all(_is_within(converted, mark) for mark in parts[1:]):
            return converted
    if origin is Literal and type(value) is str and value in parts:
        return value
    if origin is list and type(value) is list:
        return [_converted(parts[0], item) for item in value]
    if origin is dict and type(value) is dict:
        return {_converted(parts[0], key): _converted(parts[1], item) for key, item in value.items()}
    raise ValueError("not an ordinary value")


def _scalar(kind: Any, value: object) -> object:
    """The types must be exact, since pydantic has rules of its own for a subclass, such as a NumPy number or a flag."""
    if type(value) is str and value.isprintable():
        if kind in (str, Path, SecretStr):
            return kind(value)
        if kind is bool and value.lower() in _TRUE_WORDS + _FALSE_WORDS:
            return value.lower() in _TRUE_WORDS
        if kind in (int, float) and re.fullmatch(_WHOLE_NUMBER if kind is int else _DECIMAL_NUMBER, value):
            return kind(value)
    elif type(value) is int and kind in (int, float) and abs(value) < 2**53:
        return kind(value)
    elif (
        (kind is float and type(value) is float and math.isfinite(value))
        or (kind is bool and type(value) is bool)
        or (kind is Path and type(value) is type(Path()))
    ):
        return value
    raise ValueError("not an ordinary value")


def _is_within(value: object, mark: object) -> bool:
    return isinstance(mark, Limits) and all(
        name in _MEETS and _MEETS[name](value, limit) for name, limit in mark.constraints.items()
    )
