"""Warnings for a profile that goes by what is observed: where the run belies what was declared."""

import math
from collections.abc import Iterator
from typing import Any

from fedgauge.amounts import number
from fedgauge.model import conduct
from fedgauge.model.fields import FIELDS
from fedgauge.model.quantities import Evidence
from fedgauge.model.run_state import observed_clients
from fedgauge.model.sums import mean
from fedgauge.scoring.evidence import finding
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.timeline import Snapshot
from fedgauge.text import brief, counted

# A declared figure within this share of the observed one agrees with it, as a rounded one would.
_TOLERANCE = 0.1
_COMPARED = {
    "configuration/total_round_num": "rounds",
    "configuration/local_update_steps": "local_steps",
    "configuration/training_model": "model_type",
    "system/avg_model_size": "model_parameters",
}


def contradictions(run: Snapshot, profile: Profile) -> Iterator[str]:
    """A warning for each declaration that the run contradicts."""
    for name, declared, seen in (*_attendance(run), *_plan(run, profile)):
        yield f"{name} is declared as {_shown(declared)}, but the run shows {_shown(seen)}. The score goes by the run."
    yield from _accuracy(run)
    yield from _privacy(run)
    if rounds := round(run.cumulative.get("tally.exposed_rounds", 0)):
        yield (
            f"secure_aggregation is declared, but the server saw single updates in {counted(rounds, 'round')}. "
            "Those do not count as protected."
        )


def _attendance(run: Snapshot) -> Iterator[tuple[str, Any, Any]]:
    facts: Any = run.facts
    seen = observed_clients(run.cumulative)
    # While the first round is open, the other clients may just not have reported yet.
    is_early, clients = run.is_open and run.last_round <= 1, facts.get("clients", seen)
    if clients < seen or (clients > seen and not is_early and not _sampling_explains(run, clients, seen)):
        yield "clients", clients, seen
    if "selection_rate" in facts and not is_early and (engaged := mean(run.cumulative, "engaged")):
        whole = max(clients, seen, 1)
        if abs(facts["selection_rate"] * whole - engaged) >= max(1, _TOLERANCE * engaged):
            yield "selection_rate", facts["selection_rate"], engaged / whole


def _sampling_explains(run: Snapshot, declared: int, seen: int) -> bool:
    """Whether drawing each round's clients at random from the declared ones could have shown so few."""
    rounds, draws = run.cumulative.get("engaged.n", 0), run.cumulative.get("engaged.sum", 0)
    if rounds < 2:
        return bool(rounds) and not run.progress.finished
    unseen = declared * max(0.0, 1 - draws / rounds / declared) ** rounds
    # The number that are seen varies no more than the unseen ones do, or the repeated draws.
    deviation = math.sqrt(max(0.0, min(unseen, draws - (declared - unseen))))
    return bool(seen >= declared - unseen - 4 * deviation - 0.5)


def _plan(run: Snapshot, profile: Profile) -> Iterator[tuple[str, Any, Any]]:
    for path, name in _COMPARED.items():
        declared: Any = run.facts.get(name)
        found = finding(FIELDS[path].strict, run, run.cumulative)
        if declared is not None and isinstance(found, Evidence) and not _agrees(path, declared, found.value, profile):
            yield name, declared, found.value


def _agrees(path: str, declared: Any, seen: Any, profile: Profile) -> bool:
    if isinstance(declared, str):
        # One thing has many names, so two of them differ only where the profile knows both and ranks them apart.
        entries = [{one.entry(declared), one.entry(seen)} for one in profile.metrics.values() if one.inputs == [path]]
        return all(None in pair or len(pair) == 1 for pair in entries)
    return bool(abs(declared - seen) <= _TOLERANCE * seen)


def _accuracy(run: Snapshot) -> Iterator[str]:
    sites, server = (read(run, run.cumulative) for read in FIELDS["performance/test_acc_avg"].readers)
    if not (isinstance(sites, Evidence) and isinstance(server, Evidence)):
        return
    if run.facts.get("server_tested_last") and server.value > sites.value + _TOLERANCE:
        yield (
            f"The server's accuracy of {server.value:.2f} is scored, but the clients measure {sites.value:.2f}. "
            "Check that its test data are like theirs."
        )


def _privacy(run: Snapshot) -> Iterator[str]:
    facts: Any = run.facts
    if "lowest_noise" not in facts:
        return
    if rounds := round(run.cumulative.get("tally.noiseless_rounds", 0)):
        yield (
            f"{counted(rounds, 'round')} went without noise, so there is no differential privacy. If the noise was "
            "only stated late, give configure the round from which it held."
        )
    if rounds := round(run.cumulative.get("tally.uncounted_rounds", 0)):
        yield (
            f"A client states noise, but not how often it was added in {counted(rounds, 'round')}. So the epsilon is "
            "too low, and earns nothing. Give local_steps to `training`, or dp_steps to `configure`."
        )
    spent, details = conduct.privacy_spent(run, run.cumulative), conduct.privacy_details(run, run.cumulative)
    if isinstance(spent, Evidence):
        if facts.get("dp_epsilon", spent.value) < (1 - _TOLERANCE) * spent.value:
            yield (
                f"dp_epsilon is declared as {_shown(facts['dp_epsilon'])}, but the noise and the steps that were run "
                f"give {_shown(spent.value)}. The score goes by the run. Poisson sampling needs dp_sampling_rate."
            )
        if facts.get("dp_sampling_rate", 1) < 1 and details["sampling_rate"] is None:
            yield (
                "The epsilon spent takes no account of dp_sampling_rate, so it is too high. That needs the "
                "`accounting` extra, a noise multiplier of 0.3 or more, and a million steps at most."
            )


def _shown(value: Any) -> str:
    return brief(value) if isinstance(value, str) else number(value, 3)
