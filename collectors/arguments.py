"""Turning what training code passes into plain values. Nothing else of it can leave the machine."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from enum import Enum
from numbers import Real
from typing import Any, get_args

from fedgauge.collectors.notices import doubt, logged_only
from fedgauge.model.fields import QUANTITIES
from fedgauge.model.quantities import EventType
from fedgauge.model.values import (
    LARGEST,
    MAX_CLASSES,
    MAX_TAG_CHARS,
    MAX_TAGS,
    MAX_TEXT_CHARS,
    Amount,
    Count,
    Number,
    Positive,
    RobustRule,
    Share,
    Text,
)

Fields = dict[str, Any]


def number(value: Any) -> int | float | None:
    """A numpy or torch scalar as a plain number, and anything else as None."""
    try:
        plain = float(value.item() if hasattr(value, "item") else value)
    except Exception:
        return None
    if not math.isfinite(plain):
        return None
    return int(plain) if plain.is_integer() else plain


def positive(value: Any) -> float | None:
    """A number from above 0 up to the largest amount, and anything else as None."""
    return plain if (plain := number(value)) is not None and 0 < plain <= LARGEST else None


def quantities(event: EventType, **values: Any) -> Fields:
    """Those of an event's `values` that are usable. The table of FactSheet fields gives the kind of each.

    An evaluation also names the others, so that no earlier result stands in for them.
    """
    kinds = {quantity.key: quantity.kind for quantity in QUANTITIES if quantity.event == event}
    if event != "evaluation":
        return _usable(values, kinds)
    # The report warns of these for as long as they are the latest, so they need no lasting caveat.
    with logged_only():
        usable = _usable(values, kinds)
    unusable = [name for name, value in values.items() if value is not None and name not in usable]
    return usable | ({"unusable": unusable} if unusable else {})


def counts(**values: Any) -> Fields:
    """Those of `values` that are whole numbers, 0 or more."""
    return _usable(values, dict.fromkeys(values, Count))


def tags(given: object) -> Fields:
    """A run's usable tags, as the field of an event. A number or a flag becomes text, and None is left out."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        doubt('tags must be a mapping, such as {"seed": 3}, and were left out.')
        return {}
    pairs = [(_tag_text(name), _tag_text(value)) for name, value in given.items() if value is not None]
    usable = {name: value for name, value in pairs if name and value}
    if len(usable) < len(pairs):
        doubt(f"a tag was left out: its name and value must each be a number, or 1 to {MAX_TAG_CHARS} characters.")
    if len(usable) > MAX_TAGS:
        doubt(f"a run keeps {MAX_TAGS} tags, the first by the alphabet. The others were left out.")
    return {"tags": dict(sorted(usable.items())[:MAX_TAGS])} if usable else {}


def _tag_text(value: Any) -> str | None:
    """Too long a text is refused and not cut, since that could make two values the same."""
    if isinstance(value, Enum):
        value = value.value
    elif getattr(value, "ndim", None) == 0:
        # A 32-bit 0.1 prints as that, and its `item` as 0.10000000149011612.
        value = str(value) if isinstance(value, Real) else value.item()
    text = _text(str(value)) if isinstance(value, str | int | float) else None
    return text if text and len(text) <= MAX_TAG_CHARS else None


def _usable(values: Fields, kinds: Mapping[str, Any]) -> Fields:
    """One bad optional value must not take the rest of its event down with it."""
    usable = {}
    for name, value in values.items():
        convert, rule = _NARROWER.get(name) or _CONVERSIONS[kinds[name]]
        if value is not None and (plain := convert(value)) is not None:
            usable[name] = plain
        elif value is not None:
            doubt(f"{name} must be {rule}, and was left out.")
    return usable


def _between(low: float, high: float, *, whole: bool = False) -> Callable[[Any], float | None]:
    def convert(value: Any) -> float | None:
        plain = number(value)
        return plain if plain is not None and low <= plain <= high and (isinstance(plain, int) or not whole) else None

    return convert


def _flag(value: Any) -> bool | None:
    return bool(plain) if (plain := number(value)) in (0, 1) else None


def _text(value: Any) -> str | None:
    return value.encode(errors="replace").decode().strip()[:MAX_TEXT_CHARS] or None if isinstance(value, str) else None


def _robust_rule(value: Any) -> str | None:
    name = re.sub(r"[\s_-]+", "_", value.strip().lower()) if isinstance(value, str) else None
    return name if name in get_args(RobustRule) else None


# For each kind of value: what makes it plain, giving None if it cannot, and the rule that a warning then states.
_CONVERSIONS: dict[Any, tuple[Callable[[Any], object], str]] = {
    Count: (_between(0, LARGEST, whole=True), "a whole number, 0 or more"),
    Positive: (_between(1, LARGEST, whole=True), "a whole number, 1 or more"),
    Amount: (_between(0, LARGEST), "a number, 0 or more"),
    Number: (_between(-LARGEST, LARGEST), "a finite number"),
    Share: (_between(0, 1), "a share from 0 to 1"),
    bool: (_flag, "True or False"),
    Text: (_text, "text"),
}
# The same for the arguments that take fewer values than their kind allows.
_NARROWER: dict[str, tuple[Callable[[Any], object], str]] = {
    "dp_delta": (_between(math.nextafter(0, 1), math.nextafter(1, 0)), "above 0 and below 1"),
    "dp_sampling_rate": (_between(math.nextafter(0, 1), 1), "above 0 and at most 1"),
    "dp_steps": (_between(1, LARGEST), "a number, 1 or more"),
    "robust_rule": (_robust_rule, f"one of {', '.join(get_args(RobustRule))}"),
}


def class_counts(labels: Any) -> dict[str, int]:
    """Samples per class, from one label per sample or from a mapping. 3, 3.0 and "3" are one class."""
    found: Counter[str] = Counter()
    if isinstance(labels, Mapping):
        for label, count in labels.items():
            if not isinstance(plain := number(count), int) or plain < 0:
                raise ValueError("a mapping must give each class a whole number of samples")
            found[_class_name(label)] += plain
    elif isinstance(labels, str) or iter(labels) is labels:
        # Reading an iterator would leave the training code an empty one.
        raise TypeError("labels must be a list, an array or a mapping")
    else:
        found.update(map(_class_name, labels.tolist() if hasattr(labels, "tolist") else labels))
    if not 1 <= len(found) <= MAX_CLASSES:
        raise ValueError(f"there must be from 1 to {MAX_CLASSES:,} classes")
    return found


def _class_name(label: Any) -> str:
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list | tuple):
        if len(label) == 1:
            return _class_name(label[0])
        if label.count(1) != 1 or label.count(0) != len(label) - 1:
            raise ValueError("each sample needs one label, or a one-hot row")
        return str(label.index(1))
    if isinstance(label, float) and not label.is_integer():
        raise ValueError("labels must be classes, not measurements or NaN")
    return str(int(label) if isinstance(label, bool | float) else label)
