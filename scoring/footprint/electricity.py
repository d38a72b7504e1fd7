"""The terms of the three parts that are electricity: computing, communication and idle.

Sites whose figures were obtained alike share a term. Each mean in it is weighted so that the product of its factors is
the sum of the sites' grams, in every scenario. That is why the sites' own statements add up to the whole.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.model.rows import PartRow
from fedgauge.model.sums import Sums, mean, source_shares
from fedgauge.model.units import WORLD_G_PER_KWH, WORLD_REGION
from fedgauge.scoring.footprint.assumptions import IDLE_SHARE, Origin, amount_origin, grid_origin
from fedgauge.scoring.footprint.factors import Factor, Term
from fedgauge.scoring.footprint.network import NETWORK_MODELS, NetworkModel, model_at
from fedgauge.scoring.footprint.timesheet import Timesheet

PER_BYTE = "the energy per byte"
_REGIONS_LISTED = 12
_INTENSITY = "g CO2e/kWh"

_Key = TypeVar("_Key")
_Amounts = Sequence[float]


def electricity_terms(sites: Sequence[PartRow], timesheet: Timesheet, network: NetworkModel | None) -> Iterator[Term]:
    """The terms of some sites. `network` replaces the energy per byte that they were counted with."""
    computing: dict[tuple[str, Origin, Origin], _Amounts] = {}
    traffic: dict[str, _Amounts] = {}
    idle: dict[tuple[str, Origin | None, Origin], _Amounts] = {}
    for site, region in zip(sites, _regions(sites, timesheet.regions), strict=True):
        sums = site.sums
        grids = [(grid_origin(source), share) for source, share in source_shares(sums, "priced_kwh").items()]
        kwh, grams = _total(sums, COMPUTE_PHASES, "kwh"), _total(sums, COMPUTE_PHASES, "g")
        for source, of_energy in source_shares(sums, "compute_kwh").items():
            for grid, of_grid in grids:
                _add(computing, (region, amount_origin(source), grid), (kwh, grams), of_energy * of_grid)
        if size := _total(sums, DIRECTIONS, "bytes"):
            kwh, grams = _total(sums, DIRECTIONS, "kwh"), _total(sums, DIRECTIONS, "g")
            intensity = grams / kwh if kwh else _stated_intensity(sums)
            _add(traffic, region, (size, size * intensity, kwh, grams), 1)
        if (time := timesheet.times.get(site.key)) and time.waited_seconds:
            meter = None if time.idle_watts is None else amount_origin(time.idle_source)
            hours, kw = time.waited_seconds / 3600, time.idle_kw if meter else time.working_kw
            for grid, of_grid in grids or [(grid_origin("fallback"), 1)]:
                _add(idle, (region, meter, grid), (hours, hours * kw, time.waited_g_per_kw * kw), of_grid)
    yield from (_computing(*key, *amounts) for key, amounts in sorted(computing.items()))
    yield from (_communication(region, network, amounts) for region, amounts in sorted(traffic.items()))
    yield from (_idle(*key, *idle[key]) for key in sorted(idle, key=repr))


def _computing(region: str, meter: Origin, grid: Origin, kwh: float, grams: float) -> Term:
    name = f"{region}, {meter.name} energy, {grid.name} grid"
    energy = Factor.spread(f"computing energy: {name}", kwh, "kWh", meter.source, meter.spread)
    return Term("computing", name, (energy, _intensity(f"computing: {name}", grams, kwh, grid)))


def _communication(region: str, chosen: NetworkModel | None, amounts: _Amounts) -> Term:
    size, weighted, kwh, grams = amounts  # the second is the sum of each site's bytes times its intensity
    model = chosen or model_at(_tidy(grams / weighted if weighted else kwh / size))
    lowest, highest = NETWORK_MODELS[0], NETWORK_MODELS[-1]
    per_byte = Factor(
        f"energy per byte: {model.name}" + (f", {region}" if model.name == "own" else ""),
        min(model.kwh_per_byte, lowest.kwh_per_byte),
        model.kwh_per_byte,
        max(model.kwh_per_byte, highest.kwh_per_byte),
        "kWh/byte",
        f"{model.source}; the scenarios are the network models {lowest.name} and {highest.name}",
    )
    sent = Factor.spread(f"bytes sent: {region}", size, "bytes", "counted by the senders")
    grid = Factor.spread(
        f"grid intensity of sending: {region}", _tidy(weighted / size), _INTENSITY, "the senders' grids"
    )
    return Term("communication", region, (sent, per_byte, grid), assumption=PER_BYTE)


def _idle(region: str, meter: Origin | None, grid: Origin, hours: float, kwh: float, grams: float) -> Term:
    """Without a `meter`, the kWh and grams are those of waiting at working power."""
    name = f"{region}, {f'{meter.name} idle power' if meter else 'share of working power'}, {grid.name} grid"
    time = Factor.spread(f"waiting time: {name}", hours, "h", "the rounds' lengths, less each machine's reported work")
    intensity = _intensity(f"waiting: {name}", grams, kwh, grid)
    if meter:
        power = Factor.spread(f"idle power: {name}", _tidy(kwh / hours), "kW", meter.source, meter.spread)
        return Term("idle", name, (time, power, intensity))
    power = Factor.spread(f"working power: {name}", _tidy(kwh / hours), "kW", "computing energy over working time")
    return Term("idle", name, (time, power, IDLE_SHARE, intensity), assumption="the estimate of idle power")


def _intensity(name: str, grams: float, kwh: float, grid: Origin) -> Factor:
    value = _tidy(grams / kwh) if kwh else 0.0
    return Factor.spread(f"grid intensity of {name}", value, _INTENSITY, grid.source, grid.spread)


def _tidy(ratio: float) -> float:
    """A ratio without the noise of division, so that a grid of 400 g/kWh is printed as that."""
    return float(f"{ratio:.14g}")


def _stated_intensity(sums: Sums) -> float:
    stated = mean(sums, "client_intensity", "server_intensity")
    return WORLD_G_PER_KWH if stated is None else stated


def _regions(sites: Sequence[PartRow], known: Mapping[str, str]) -> list[str]:
    """Each site's region. All but those with the most sites go under one name."""
    regions = [known.get(site.key) or (site.site and site.site.region) or WORLD_REGION for site in sites]
    counts = Counter(regions)
    listed = set(sorted(counts, key=lambda region: (-counts[region], region))[:_REGIONS_LISTED])
    return [region if region in listed else "other regions" for region in regions]


def _total(sums: Sums, phases: Sequence[str], unit: str) -> float:
    return sum([sums.get(f"{phase}_{unit}", 0.0) for phase in phases])


def _add(totals: dict[_Key, _Amounts], key: _Key, amounts: _Amounts, share: float) -> None:
    before = totals.get(key) or [0.0] * len(amounts)
    totals[key] = [total + share * amount for total, amount in zip(before, amounts, strict=True)]
