"""The figures worked out plainly from all batches at once. It imports nothing from fedgauge.

It handles batches with at most one grid and one hardware event, each about one round.
"""

from collections import Counter, defaultdict
from math import fsum, log
from statistics import fmean, pstdev

PHASES = ("training", "aggregation", "evaluation", "uplink", "downlink")
MARKS = {"Intel(R) Core(TM) i7-8650U CPU @ 1.90GHz": 423.89, "AMD FX-9590": 30.76}


def _events(batches, kind, rounds):
    distinct = {(batch["stream"], batch["seq"]): batch for batch in batches}.values()
    return [(b, e) for b in distinct for e in b["events"] if e["type"] == kind and e["round"] in rounds]


def uses(batches, rounds):
    for batch, event in _events(batches, "energy", rounds) + _events(batches, "transfer", rounds):
        grid = next((other for other in batch["events"] if other["type"] == "grid"), None)
        kwh = event["kwh"] if "kwh" in event else event["bytes"] * 2.24e-10
        yield {
            "node": batch["node"],
            "role": batch["role"],
            "round": event["round"],
            "phase": event.get("phase") or event["direction"],
            "region": grid["region"] if grid else "world",
            "kwh": kwh,
            "g": kwh * (grid["g_per_kwh"] if grid else 475),
        }


def amounts(batches, rounds, unit, **where):
    chosen = [use for use in uses(batches, rounds) if where.items() <= use.items()]
    by_phase = {phase: fsum(use[unit] for use in chosen if use["phase"] == phase) for phase in PHASES}
    return by_phase | {"total": fsum(use[unit] for use in chosen)}


def mean_intensity(batches, rounds, role):
    by_site = defaultdict(list)
    for use in uses(batches, rounds):
        if use["role"] == role and use["region"] != "world":
            by_site[use["node"], use["round"]].append(use)
    means = [fsum(use["g"] for use in own) / fsum(use["kwh"] for use in own) for own in by_site.values()]
    return fmean(means) if means else None


def mean_mark(batches, rounds, role):
    by_site = defaultdict(dict)
    for batch, event in _events(batches, "hardware", rounds):
        for processor in event["processors"]:
            if batch["role"] == role and processor.get("used", True):
                mark = processor.get("mark_per_watt") or MARKS.get(processor["name"])
                by_site[batch["node"], event["round"]][processor["name"]] = mark
    rated = [(mark, 1 / len(used)) for used in by_site.values() for mark in used.values() if mark]
    return fmean(*zip(*rated, strict=True)) if rated else None


def mean_samples(batches, rounds):
    most = {}
    for batch, event in _events(batches, "energy", rounds):
        if event["phase"] == "training" and "samples" in event:
            key = (batch["node"], event["round"])
            most[key] = max(event["samples"], most.get(key, 0))
    return fmean(most.values()) if most else None


def attendance(batches, round):
    """Participants and dropouts."""
    training = [(b["node"], e) for b, e in _events(batches, "energy", [round]) if e["phase"] == "training"]
    ends = [event for _, event in _events(batches, "round_end", [round])]
    failed = {node for node, event in training if event.get("failed")} | {n for end in ends for n in end["failed"]}
    done = {node for node, _ in training} - failed
    selected = {node for _, event in _events(batches, "round_start", [round]) for node in event["selected"]}
    return len(done), len(failed | (selected - done if ends else set()))


def clients(batches, rounds):
    heard = {use["node"] for use in uses(batches, rounds) if use["role"] == "client"}
    heard |= {batch["node"] for kind in ("evaluation", "dataset") for batch, _ in _events(batches, kind, rounds)}
    selected = {node for _, event in _events(batches, "round_start", rounds) for node in event["selected"]}
    return max(len(heard), len(selected))


def _variation(values):
    return min(1, pstdev(values) / fmean(values)) if any(values) else None


def _latest(batches, kind, rounds):
    in_order = sorted(_events(batches, kind, rounds), key=lambda pair: (pair[1]["round"], pair[1]["at"]))
    return list({batch["node"]: event for batch, event in in_order}.values())


def evidence(batches, rounds):
    """The FactSheet fields that describe the federation after the last of `rounds`."""
    times = Counter(node for _, event in _events(batches, "round_start", rounds) for node in event["selected"])
    accuracies = [event["accuracy"] for event in _latest(batches, "evaluation", rounds)]
    losses = [(event["round"], event["loss"]) for _, event in _events(batches, "evaluation", rounds)]
    datasets = [Counter(event["counts"]) for event in _latest(batches, "dataset", rounds)]
    fields = {
        "fairness/selection_cv": _variation([*times.values(), *[0] * (clients(batches, rounds) - len(times))]),
        "performance/test_acc_avg": fmean(accuracies) if accuracies else None,
        "performance/test_loss_avg": fmean(v for r, v in losses if r == max(losses)[0]) if losses else None,
        "fairness/test_acc_cv": _variation(accuracies) if len(accuracies) > 1 else None,
        "fairness/class_imbalance": None,
        "data/avg_entropy": None,
    }
    if datasets:
        samples = sum(datasets, Counter())
        classes = max(len(samples), *(len(event["counts"]) for _, event in _events(batches, "dataset", rounds)))
        shares = [[count / own.total() for count in own.values()] for own in datasets]
        fields["fairness/class_imbalance"] = _variation([*samples.values(), *[0] * (classes - len(samples))])
        fields["data/avg_entropy"] = fmean(-fsum(p * log(p) for p in own) / log(classes) for own in shares)
    return fields


def rounds_of(batches):
    return sorted({event["round"] for batch in batches for event in batch["events"]})
