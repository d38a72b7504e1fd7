"""The warnings of a comparison: where its runs were measured or scored in different ways, or make a doubtful mean."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from fedgauge.model.phases import PHASES
from fedgauge.scoring.report import Report
from fedgauge.scoring.results.groups import Group, label
from fedgauge.text import counted

# Says how one run was in some respect, or None if that does not apply to it.
_Describe = Callable[[Report], str | None]

_NAMES_LISTED = 3
_WAYS_LISTED = 4


def _listed(words: Iterable[str]) -> str | None:
    return " and ".join(words) or None


def _sources(shares: Mapping[str, float]) -> str | None:
    return _listed(sorted(shares))


def _phases(entry: Report) -> str:
    missing = [phase for phase in PHASES if phase in entry["unmeasured"]]
    return "none" if len(missing) == len(PHASES) else f"all but {_listed(missing)}" if missing else "all"


_METHODS: dict[str, _Describe] = {
    "The scores come from different profiles.": lambda entry: f"{entry['profile']} ({entry['profile_version']})",
    "The scores rest on different amounts of evidence.": lambda entry: f"{entry['coverage']:.0%} coverage",
    "The energy of computing was found in different ways.": lambda entry: _sources(entry["energy_sources"]),
    "The grids' intensities come from different sources.": lambda entry: _sources(entry["intensity_sources"]),
    "The totals cover different phases.": _phases,
    "Communication was counted at different rates.": lambda entry: (
        None if entry["kwh_per_byte"] is None else f"{entry['kwh_per_byte']:.3g} kWh per byte"
    ),
    "The accuracies come from different tests.": lambda entry: (
        entry["accuracy_by"] and f"on the {entry['accuracy_by']}"
    ),
    "Different tools did the measuring.": lambda entry: "imported" if entry["imported"] else "fedgauge's own",
}
# These may be the very thing that a comparison is about, but repeats of one experiment should agree on them.
_SET_UP: dict[str, _Describe] = {
    "length": lambda entry: counted(entry["rounds"], "round"),
    "size": lambda entry: counted(entry["clients"], "client"),
    "places": lambda entry: _some(entry["regions"]),
    "hardware": lambda entry: _some(entry["processors"]),
    "state": lambda entry: "finished" if entry["finished"] else "not finished",
}


def between_runs(entries: Sequence[Report]) -> Iterator[str]:
    """The ways in which the runs' figures were not made alike."""
    for warning, describe in _METHODS.items():
        if ways := _ways(entries, describe):
            yield f"{warning} {ways}"


def within_groups(groups: Sequence[Group]) -> Iterator[str]:
    """The reasons why a group's runs may not be repeats of one experiment."""
    for tags, entries in groups:
        name = label(tags)
        if lacking := [tag for tag, value in tags.items() if value is None]:
            yield f"The runs without the tag {_listed(lacking)} are a group of their own: {_names(entries)}."
        for respect, describe in _SET_UP.items():
            if ways := _ways(entries, describe):
                yield f"The runs of {name} differ in {respect}. {ways}"
        others = sorted({tag for entry in entries for tag in entry["tags"]} - tags.keys())
        varied = [tag for tag in others if len({entry["tags"].get(tag) for entry in entries}) > 1]
        if len(varied) > 1:
            yield f"The mean of {name} is over {_listed(varied)} at once. To keep one apart, group by it too."
        rest = [tuple(map(entry["tags"].get, others)) for entry in entries]
        counts = Counter(rest)
        if others and (twins := [entry for entry, own in zip(entries, rest, strict=True) if counts[own] > 1]):
            yield f"Some runs of {name} have all the same tags, and each of them counts: {_names(twins)}."


def all_warnings(comparison: Report) -> list[str]:
    """A comparison's own warnings, and then each run's. One that several runs have is given once."""
    entries = {entry["federation"]: entry for entry in comparison["federations"]}
    is_sweep = len(entries) > _NAMES_LISTED
    runs_by_text: dict[str, list[Report]] = defaultdict(list)
    for entry in entries.values():
        dominant = entry["dominant_assumption"]
        for text in [*([dominant["summary"]] if dominant and not is_sweep else []), *entry["warnings"]]:
            runs_by_text[text].append(entry)
    own = [
        f"{'Every run' if 1 < len(runs) == len(entries) else _names(runs)}: {text}"
        for text, runs in runs_by_text.items()
    ]
    return [*comparison["warnings"], *(_dominated(list(entries.values())) if is_sweep else ()), *own]


def _dominated(entries: Sequence[Report]) -> Iterator[str]:
    """In place of a line for each run of a sweep, one for each assumption that makes most of some runs' totals."""
    runs_by_name: dict[str, list[Report]] = defaultdict(list)
    for entry in entries:
        if dominant := entry["dominant_assumption"]:
            runs_by_name[dominant["name"]].append(entry)
    for name, runs in runs_by_name.items():
        which = "every run" if len(runs) == len(entries) else _names(runs)
        yield f"Most of the emissions of {which} rest on one assumption, {name}."


def _ways(entries: Sequence[Report], describe: _Describe) -> str | None:
    """Which runs were in which way, if there are several ways."""
    runs_by_way: dict[str, list[Report]] = defaultdict(list)
    for entry in entries:
        if (way := describe(entry)) is not None:
            runs_by_way[way].append(entry)
    if len(runs_by_way) < 2:
        return None
    told = [f"{_names(runs)}: {way}" for way, runs in runs_by_way.items()]
    more = [f"and {counted(len(told) - _WAYS_LISTED, 'other way')}"] if told[_WAYS_LISTED:] else []
    return "; ".join([*told[:_WAYS_LISTED], *more]) + "."


def _names(entries: Sequence[Report]) -> str:
    return _some(list(dict.fromkeys(entry["federation"] for entry in entries))) or ""


def _some(words: Sequence[str]) -> str | None:
    more = f" and {len(words) - _NAMES_LISTED:,} more" if words[_NAMES_LISTED:] else ""
    return ", ".join(words[:_NAMES_LISTED]) + more or None
