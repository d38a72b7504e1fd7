"""Compared runs in groups by their tags, with the mean, the spread and the count of each figure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean, stdev
from typing import NamedTuple

from fedgauge.errors import InputError, suggestion
from fedgauge.model.phases import PHASES
from fedgauge.scoring.listing import natural
from fedgauge.scoring.report import Report

_FLAGS = ("True", "False")


class Group(NamedTuple):
    """The entries of a comparison that share these values of some tags. None is a tag that they lack."""

    tags: dict[str, str | None]
    entries: list[Report]


def figures(entry: Report) -> dict[str, float | None]:
    """A compared run's numbers, one under each name. What nobody measured is None, and so joins no mean."""
    reached = entry["to_accuracy"] or {}
    measured = {
        "emissions_g": entry["emissions_g"]["total"],
        "energy_kwh": entry["energy_kwh"]["total"],
        "emissions_g_per_round": entry["emissions_g_per_round"],
        "to_accuracy_g": reached.get("emissions_g"),
    }
    return {
        **{name: entry[name] for name in ("rounds", "clients", "accuracy", "best_accuracy", "loss")},
        **(dict.fromkeys(measured) if len(entry["unmeasured"]) == len(PHASES) else measured),
        **{name: entry[name] for name in ("computing_g", "communication_g")},
        **{f"{way}_bytes": None if way in entry["unmeasured"] else size for way, size in entry["bytes"].items()},
        "to_accuracy_round": reached.get("round"),
        **{name: entry[name] for name in ("trust_score", "coverage")},
        **{f"pillar_{name}": score for name, score in entry["pillars"].items()},
    }


def grouped(entries: Sequence[Report], by: Sequence[str]) -> list[Group]:
    """The groups, in the order of their tags' values. Raises InputError for a tag that no run has."""
    known = sorted({name for entry in entries for name in entry["tags"]})
    for name in by:
        if name not in known:
            there = f"Their tags are {', '.join(known)}." if known else "They have no tags."
            hint = suggestion(name, known) or f" Set it with `server.configure(tags={{{name!r}: ...}})`."
            raise InputError(f"None of these runs has the tag {name!r}. {there}{hint}")
    members: dict[tuple[str | None, ...], list[Report]] = defaultdict(list)
    for entry in entries if by else ():
        members[tuple(map(entry["tags"].get, by))].append(entry)
    keys = sorted(members, key=lambda values: [_order(value) for value in values])
    return [Group(dict(zip(by, key, strict=True)), members[key]) for key in keys]


def statistics(group: Group) -> Report:
    """A group as JSON: for each figure, the mean, the sample standard deviation and the count of runs that have it."""
    values: dict[str, list[float]] = defaultdict(list)
    for entry in group.entries:
        for name, value in figures(entry).items():
            values[name] += [] if value is None else [float(value)]
    return {
        "tags": group.tags,
        "federations": [entry["federation"] for entry in group.entries],
        "figures": {
            name: {"mean": mean(own) if own else None, "std": stdev(own) if own[1:] else None, "count": len(own)}
            for name, own in values.items()
        },
    }


def label(tags: Mapping[str, str | None]) -> str:
    """What a group is called in a legend or a warning. A bare number would say nothing, so it gets its tag's name."""
    return ", ".join(
        f"no {name}" if value is None else value if value[0].isalpha() and value not in _FLAGS else f"{name} {value}"
        for name, value in tags.items()
    )


def _order(value: str | None) -> tuple[int, object]:
    """Numbers by their size, then text, then the runs without the tag."""
    if value is None:
        return 2, 0
    try:
        return (1, natural(value)) if value[0].isalpha() else (0, float(value))
    except ValueError:
        return 1, natural(value)
