"""Compares what a deployment serves with what was sent to it. It imports nothing from fedgauge.

`served` is plain data: the `rounds` and `report` routes' documents, and the `site` and `region` rows of every round.
"""

from collections import defaultdict
from fractions import Fraction
from math import fsum, isclose

from support import recompute

_UNITS = {"kwh": "energy_kwh", "g": "emissions_g"}
_WINDOW = 10


def discrepancies(sent, served):
    """In words. A float may differ by what another order of addition explains."""
    return [
        f"{what}: {found!r} is served, and {true!r} is true"
        for what, found, true in _comparisons(sent, served)
        if not (
            found == true or (isinstance(true, float) and found is not None and isclose(found, true, rel_tol=1e-12))
        )
    ]


def _comparisons(sent, served):
    by_round = defaultdict(list)
    for batch in sent:
        by_round[batch["events"][0]["round"]].append(batch)
    truth = {n: {unit: recompute.amounts(own, [n], unit) for unit in _UNITS} for n, own in by_round.items()}

    measures = [(unit, phase) for unit in _UNITS for phase in (*recompute.PHASES, "total")]
    up_to = [dict.fromkeys(measures, Fraction())]
    for number in range(1, max(truth, default=0) + 1):
        own = truth.get(number)
        up_to.append({(u, p): up_to[-1][u, p] + Fraction(own[u][p] if own else 0) for u, p in measures})

    def amounts(what, figures, first, last):
        before, after = (up_to[min(max(number, 0), len(up_to) - 1)] for number in (first - 1, last))
        for unit, phase in measures:
            true = float(after[unit, phase] - before[unit, phase])
            yield f"{what}, {phase} {unit}", figures[_UNITS[unit]][phase], true

    yield "the scored rounds", [row["round"] for row in served["rounds"]], sorted(truth)
    for row in served["rounds"]:
        number = row["round"]
        window = range(number - _WINDOW + 1, number + 1)
        yield from amounts(f"round {number}", row, number, number)
        yield from amounts(f"the window of round {number}", row["window"], window[0], number)
        yield from amounts(f"the rounds up to {number}", row["cumulative"], 1, number)
        attendance = recompute.attendance(by_round[number], number)
        yield f"round {number}, participants and dropouts", (row["participants"], row["dropouts"]), attendance
        intensity = recompute.mean_intensity([batch for n in window for batch in by_round[n]], window, "client")
        yield f"the window of round {number}, client g/kWh", row["window"]["client_g_per_kwh"], intensity

    report = served["report"]
    yield from amounts("the report", report, 1, len(up_to))
    yield "clients", report["clients"], recompute.clients(sent, truth)
    counts = {"batches": len({(b["stream"], b["seq"]) for b in sent}), "missing_batches": 0, "rejected_batches": 0}
    for name, count in counts.items():
        yield name, report["telemetry"][name], count

    totals = {"site": {site["node"]: site for site in report["sites"]}, "region": report["regions"]}
    for dimension, field in (("site", "node"), ("region", "region")):
        true, stored = defaultdict(list), defaultdict(list)
        for use in recompute.uses(sent, truth):
            for unit in _UNITS:
                true[use[field], use["round"], use["phase"], unit].append(use[unit])
                true[use[field], None, use["phase"], unit].append(use[unit])
        for unit, key in _UNITS.items():
            for phase in recompute.PHASES:
                for name, number, sums in served[dimension]:
                    stored[name, number, phase, unit].append(sums.get(f"{phase}_{unit}", 0.0))
                for name, total in totals[dimension].items():
                    stored[name, None, phase, unit].append(total[key][phase])
        for key in sorted(true.keys() | stored.keys(), key=str):
            name, number, phase, unit = key
            when = f"round {number}" if number else "all rounds"
            yield f"{dimension} {name} in {when}, {phase} {unit}", fsum(stored[key]), fsum(true[key])


def collected(journal, g_per_kwh, served):
    """The batches that a collector's journal stands for. A call that a kill cut short may count once, or not at all."""
    notes = [line.split() for line in journal.splitlines()]
    returned = {number for what, number, _ in notes if what == "returned"}
    counted = {str(row["round"]) for row in served["rounds"]}
    # The node's name is a keyed hash.
    node = next((site["node"] for site in served["report"]["sites"]), None)
    return [
        {
            "node": node,
            "role": "client",
            "stream": "journal",
            "seq": number,
            "events": [
                {"type": "grid", "round": int(number), "region": "CH", "g_per_kwh": g_per_kwh},
                {"type": "transfer", "round": int(number), "direction": "uplink", "bytes": int(size)},
            ],
        }
        for what, number, size in notes
        if what == "calling" and (number in returned or number in counted)
    ]
