"""Which sums a site's round has. Site-rounds of one kind share a layout, so that thousands add up quickly."""

from dataclasses import dataclass
from functools import lru_cache

from fedgauge.model.exact import ONE, ExactSums, add, add_all, exact
from fedgauge.model.values import ProcessorKind, Role

# The bits of `SiteRound.flags`.
REPORTED, SELECTED, TRAINED, FAILED, FINISHED = 1, 2, 4, 8, 16

# A processor with its rating: the fields of a UsedProcessor.
Rated = tuple[ProcessorKind, str, str, float]

_COUNTS = ("samples", "local_steps", "update_bytes")


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """What site-rounds of one kind have in common: the sums that are the same for all, and the keys of the others."""

    fixed: ExactSums
    keys: tuple[str, ...]


# The varying amounts of several site-rounds, each in the order of its layout's keys.
FiguresByLayout = dict[Layout, list[tuple[int, ...]]]


def add_figures(sums: ExactSums, figures: FiguresByLayout, sign: int = 1) -> None:
    """Add site-rounds to a set of sums, or with a `sign` of -1, take them out."""
    for layout, rows in figures.items():
        totals = rows[0] if len(rows) == 1 else map(sum, zip(*rows, strict=True))
        add_all(sums, dict(zip(layout.keys, totals, strict=True)), sign)
        add_all(sums, layout.fixed, sign * len(rows))


@lru_cache(maxsize=4096)
def layout_of(
    role: Role,
    flags: int,
    processors: tuple[Rated, ...],
    intensity_sources: tuple[str, ...] | None,
    no_samples: bool,
    no_steps: bool,
    no_update: bool,
    *amounts: str,
) -> Layout:
    """The layout of the site-rounds that agree in these respects. `amounts` are the keys of their own amounts."""
    side = "server" if role == "server" else "client"
    counted = {
        f"{side}_rounds": flags & REPORTED,
        "peer_rounds": flags & REPORTED and role == "peer",
        "peers_finished": flags & FINISHED,
        "selected": flags & SELECTED,
        "trained": flags & TRAINED,
        "failed": flags & FAILED,
        "participants": flags & (TRAINED | FAILED) == TRAINED,
        f"{side}_intensity.n": intensity_sources,
        "samples.n": not no_samples,
        "local_steps.n": not no_steps,
        "update_bytes.n": not no_update,
    }
    fixed = {key: ONE for key, holds in counted.items() if holds}
    if intensity_sources:
        fixed |= {f"{side}_intensity.from.{source}": ONE // len(intensity_sources) for source in intensity_sources}
    for kind, _, source, mark_per_watt in processors:
        weight = ONE // len(processors)
        if source == "unknown":
            add(fixed, f"{side}_unrated", weight)
        else:
            add(fixed, f"{side}_{kind}.sum", exact(mark_per_watt) * weight // ONE)
            add(fixed, f"{side}_{kind}.n", weight)
            add(fixed, f"{side}_{kind}.from.{source}", weight)
    means = (f"{name}.sum" for name in (f"{side}_intensity", *_COUNTS))
    return Layout(fixed, (*amounts, *means, *(("wasted_kwh", "wasted_g") if flags & FAILED else ())))
