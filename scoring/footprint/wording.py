"""The prose that every format of a statement shares: its boundary, its gaps, and the methods paragraph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedgauge.amounts import BYTES, GRAMS, KWH, number, scaled
from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.model.rows import PartRow
from fedgauge.scoring.footprint.assumptions import IDLE_SHARE
from fedgauge.scoring.footprint.factors import PARTS, Term
from fedgauge.scoring.footprint.network import NETWORK_MODELS
from fedgauge.scoring.footprint.timesheet import Timesheet
from fedgauge.scoring.timeline import Snapshot
from fedgauge.text import counted

_OUTSIDE = (
    "Time between rounds and in rounds that a site sat out, collecting and preparing data, other runs such as tuning, "
    "inference, storage, making the network's equipment, and cooling where a site gave no PUE."
)


def boundary(*, is_one_site: bool) -> dict[str, str]:
    """What a statement counts, and what it leaves out."""
    whose = "this site" if is_one_site else "the sites and the server that reported"
    return {
        "inside": (
            f"One training run, at {whose}: the electricity of computing, of sending bytes, and of waiting within a "
            "round, each priced at the grid of the site that worked or sent; and the share of making the hardware "
            "that falls on that time. It is a partial account of the model's life."
        ),
        "outside": _OUTSIDE,
    }


def not_measured(
    reasons: Mapping[str, str], phases: Sequence[str], sites: Sequence[PartRow], timesheet: Timesheet
) -> Iterator[str]:
    """What is inside the boundary, and is missing or only assumed. `phases` are those without any report."""
    yield from (f"{part.capitalize()} is not in the total. {reason}" for part, reason in reasons.items())
    for part, own in (("computing", COMPUTE_PHASES), ("communication", DIRECTIONS)):
        if part not in reasons and (lacking := [phase for phase in own if phase in phases]):
            yield f"{part.capitalize()} leaves out {' and '.join(lacking)}, of which nothing was reported."
    if "communication" not in reasons:
        yield "The network's energy is modelled from the bytes, and never measured."
    times = [time for site in sites if (time := timesheet.times.get(site.key))]
    if not times:
        return

    def at(count: int) -> str:
        return "this site" if len(sites) == 1 else f"{count:,} of {counted(len(sites), 'site')}"

    if untimed := len(sites) - len(times):
        yield f"No working time came from {at(untimed)}, so idle and embodied carbon leave that out."
    equipped = {key for key, _, _ in timesheet.held()}
    if "embodied" not in reasons and (bare := sum(s.key in timesheet.times and s.key not in equipped for s in sites)):
        yield f"No hardware was reported by {at(bare)}, so embodied carbon leaves that out."
    if unmetered := sum(time.idle_watts is None and time.waited_seconds > 0 for time in times):
        yield f"Idle power was not measured at {at(unmetered)}. It is estimated from the power while working."
    if unplaced := sum(not time.is_identified for time in times):
        yield (
            f"The machine is not known for {at(unplaced)}. Such a site counts as having one of its own, and as waiting "
            "only for as long as the slowest site worked. If sites shared one, idle and embodied carbon are too high."
        )


def unfinished(snapshot: Snapshot) -> Iterator[str]:
    """The caveat of a run that may go on."""
    if not snapshot.progress.finished:
        yield f"The run is not marked as finished. These are its figures up to round {snapshot.last_round:,}."


def methods(statement: Mapping[str, Any], terms: Sequence[Term]) -> str:
    """A paragraph for a paper's methods section. It names no site and no place."""
    whose = "one site's share of federated training" if statement["site"] else "federated training"
    extent = counted(statement["rounds"], "round")
    if not statement["site"]:
        extent += f" on {counted(statement['site_count'], 'node')}"
    sentences = [f"We estimated the greenhouse-gas emissions of {whose} ({extent}) with {statement['made_by']}."]
    describe = {"computing": _computing, "communication": _communication, "idle": _idle, "embodied": _embodied}
    for part in PARTS:
        own = [term for term in terms if term.part == part]
        if (grams := statement[f"{part}_g"]) is None:
            sentences.append(f"{part.capitalize()} emissions were not measured, and are not in the total.")
        else:
            sentences.append(describe[part](statement, own, co2e(grams["value"])))
    low, value, high = (co2e(statement["total_g"][scenario]) for scenario in ("low", "value", "high"))
    sentences.append(
        f"The total is {value}, with a low scenario of {low} and a high one of {high}. The scenarios take every "
        "uncertain factor at its low or its high value together, and have no statistical meaning."
    )
    sentences += [one["summary"] for one in statement["dominant_assumptions"]]
    if lacking := statement["unmeasured"]:
        sentences.append(f"Nothing was reported of {' or '.join(lacking)}.")
    if not statement["is_complete"]:
        sentences.append("Some of the run's reports were lost or rejected, so the figures may be too low.")
    return " ".join([*sentences, "Time between rounds, data preparation, tuning and inference are not included."])


def co2e(grams: float) -> str:
    """Grams as text, in the unit that suits them."""
    return f"{scaled(grams, GRAMS) if grams else '0 g'} CO2e"


def _computing(statement: Mapping[str, Any], terms: Sequence[Term], emitted: str) -> str:
    kwh = sum(statement["energy_kwh"][phase] for phase in COMPUTE_PHASES)
    sources = ", ".join(f"{number(100 * share, 3)}% {source}" for source, share in statement["energy_sources"].items())
    return (
        f"Computing used {scaled(kwh, KWH)} ({sources}). Priced at each site's grid, at a mean of "
        f"{number(statement['computing_g']['value'] / kwh)} g CO2e/kWh, it emitted {emitted}."
    )


def _communication(statement: Mapping[str, Any], terms: Sequence[Term], emitted: str) -> str:
    per_byte = sum(size.value * own.value for size, own, _ in (term.factors for term in terms)) / statement["bytes"]
    lowest, highest = (number(NETWORK_MODELS[end].kwh_per_byte * 1e9) for end in (0, -1))
    return (
        f"The {scaled(statement['bytes'], BYTES)} sent were counted at {number(per_byte * 1e9)} kWh/GB on the sender's "
        f"grid, which gives {emitted}; published figures run from {lowest} to {highest} kWh/GB."
    )


def _idle(statement: Mapping[str, Any], terms: Sequence[Term], emitted: str) -> str:
    if not terms:
        return f"{'Its machine never' if statement['site'] else 'No machine'} stood idle within a round."
    estimate = f"estimated as {IDLE_SHARE.value:.0%} of working power"
    how = {estimate if term.assumption else "as the sites reported it" for term in terms}
    return f"Machines that waited within a round emitted {emitted}, with idle power {', or else '.join(sorted(how))}."


def _embodied(_: Mapping[str, Any], terms: Sequence[Term], emitted: str) -> str:
    whose = {"typical" if term.assumption else "the sites' own" for term in terms}
    return (
        f"Making the hardware adds {emitted} for the time that it was reserved, by the formula of the Software Carbon "
        f"Intensity specification (ISO/IEC 21031) with {' and '.join(sorted(whose))} figures for the machines."
    )
