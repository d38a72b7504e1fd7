"""Readers for the FactSheet fields on how a run went: who delivered, what they sent, and how it was protected."""

import math
from typing import Any, cast

from fedgauge.model import accounting
from fedgauge.model.pointwise import pointwise
from fedgauge.model.quantities import Details, Evidence, Finding, Unusable
from fedgauge.model.run_state import RunState, observed_clients, of_clients
from fedgauge.model.sums import Sums

# The source of a field that this kind of federation cannot have. Its value is None.
NOT_APPLICABLE = "not_applicable"

_HIDDEN = Unusable("secure aggregation hides the updates")
_Z_95 = 1.959963984540054


def completed_updates(run: RunState, scope: Sums) -> Finding:
    """The updates that clients have completed in the whole run. A 0 is shown only if all are known to have failed."""
    sums = run.cumulative
    delivered = sums.get("tally.delivered", 0.0)
    is_known = bool(delivered) or sums.get("failed", 0.0) >= sums.get("tally.settled", 0.0) > 0
    return Evidence(delivered, "measured", shown=float(bool(is_known)))


def participation(run: RunState, scope: Sums) -> Finding:
    """The share of the clients that were asked for an update, and delivered it.

    Where no selection was reported, any client may have been asked.
    """
    if not (settled := scope.get("tally.settled", 0.0)):
        return None
    asked = scope.get("selected", 0.0) - _in_open_round(run, "selected")
    asked += (scope["tally.unannounced"] - _in_open_round(run, "unannounced")) * observed_clients(run.cumulative)
    shown = _share(settled - _in_open_round(run, "settled"), asked)
    return Evidence(scope["tally.settled_delivered"] / settled, "measured", shown=shown)


def metered_share(run: RunState, scope: Sums) -> float:
    """The share of the clients' turns for which their training was reported."""
    return _share(scope.get("trained", 0.0), scope.get("tally.expected", 0.0) - _in_open_round(run, "expected"))


def benefit(run: RunState, scope: Sums) -> Finding:
    """The share of the sites for which the shared model is no worse than their own."""
    if not (sites := run.cumulative.get("benefit.n", 0.0)):
        return None
    return Evidence(run.cumulative.get("benefit.sum", 0.0) / sites, "measured", shown=of_clients(run, sites))


def update_integrity(run: RunState, scope: Sums) -> Finding:
    """The share of the checked updates that had no flag."""
    if not (checked := scope.get("updates.checked", 0.0)):
        return _HIDDEN if scope.get("tally.hidden_rounds", 0.0) else None
    shown = _share(checked, scope["tally.delivered"])
    return Evidence(1 - scope.get("updates.flagged", 0.0) / checked, "measured", shown=shown)


def sound_rounds(run: RunState, scope: Sums) -> Finding:
    """The share of the rounds with no more harmful updates than the rule of aggregation withstands."""
    if not (rounds := scope.get("tally.checked_rounds", 0.0)):
        return _HIDDEN if scope.get("tally.hidden_rounds", 0.0) else None
    sound, whole = scope["tally.sound_rounds"], scope["tally.rounds"]
    ends = (sound / whole, (sound + whole - rounds) / whole) if rounds < whole else None
    return Evidence(sound / rounds, "measured", counts_as=ends)


def tolerated_share(run: RunState, scope: Sums) -> Finding:
    """The mean share of a round's updates that may be bad, under the stated rule and with the updates that came."""
    if rounds := scope.get("tally.ruled_rounds", 0.0):
        return Evidence(scope["tally.tolerated_share"] / rounds, "derived", shown=rounds / scope["tally.rounds"])
    hidden = scope.get("tally.hidden_rounds", 0.0)
    if hidden and hidden == scope["tally.rounds"]:
        return Evidence(None, NOT_APPLICABLE)
    return Unusable("a rule counts only where server.updates checks them all") if "robust_rule" in run.facts else None


def secure_rounds(run: RunState, scope: Sums) -> Finding:
    """The share of all the run's rounds in which single updates were hidden. What was seen once stays seen."""
    sums = run.cumulative
    if "tally.protected_rounds" not in sums:
        return None
    return Evidence(sums["tally.protected_rounds"] / sums["tally.rounds"], "derived")


def noise_in_every_round(run: RunState, scope: Sums) -> Finding:
    """Whether differential privacy held, for a run that states its noise: no round may have gone without."""
    if "dp_noise_multiplier" not in run.facts or run.facts.get("differential_privacy") is False:
        return None
    return (
        Evidence(False, "derived") if run.cumulative.get("tally.noiseless_rounds", 0.0) else Evidence(True, "derived")
    )


def privacy_spent(run: RunState, scope: Sums) -> Finding:
    """The epsilon that the stated noise gives over the rounds that were really run, for a site that was in them all.

    It counts as the epsilon that, at the usual delta, leaves an attacker the same advantage. So a large delta gains
    nothing.
    """
    sums, facts = run.cumulative, run.facts
    if "lowest_noise" not in facts or sums.get("tally.noiseless_rounds", 0.0):
        return None
    delta = facts.get("dp_delta") or accounting.USUAL_DELTA
    mechanism = (sums["tally.squared_shift"], facts["lowest_noise"], facts.get("dp_sampling_rate") or 1.0)
    figures = (*mechanism, sums["tally.noisy_steps"], delta)
    epsilon = pointwise(lambda *one: _spent(*one).epsilon, *figures)
    if sums.get("tally.uncounted_rounds", 0.0):
        return Evidence(epsilon, "derived", shown=0.0)
    if delta == accounting.USUAL_DELTA and "dp_sampling_rate" not in facts:
        return Evidence(epsilon, "derived")
    equivalent = pointwise(lambda *one: accounting.epsilon_at(_spent(*one).advantage), *figures)
    return Evidence(epsilon, "derived", counts_as=(equivalent, equivalent))


def privacy_details(run: RunState, scope: Sums) -> dict[str, Any]:
    """What `privacy_spent` rests on."""
    if "lowest_noise" not in run.facts:
        return {}
    facts: Any = run.facts
    noise, rate, steps = facts["lowest_noise"], facts.get("dp_sampling_rate"), run.cumulative["tally.noisy_steps"]
    amplified = bool(rate) and rate < 1 and accounting.can_amplify(noise, rate, steps)
    delta = facts.get("dp_delta") or accounting.USUAL_DELTA
    return {"delta": delta, "noise_multiplier": noise, "steps": steps, "sampling_rate": rate if amplified else None}


def rule_details(run: RunState, scope: Sums) -> dict[str, Any]:
    """The rule behind `tolerated_share`, and the mean numbers of updates that it had and withstood."""
    if not (rounds := scope.get("tally.ruled_rounds")):
        return {}
    means = {"updates": scope["tally.ruled_updates"] / rounds, "tolerated": scope["tally.tolerated"] / rounds}
    return {"rule": run.facts["robust_rule"], **means}


def rate_details(part: str, whole: str, *, cumulative: bool = False, complement: bool = False) -> Details:
    """A reader of the size of a rate's sample, and of Wilson's 95% interval. `complement` gives it for the rest."""

    def read(run: RunState, scope: Sums) -> dict[str, Any]:
        sums = run.cumulative if cumulative else scope
        if not (n := sums.get(whole)):
            return {}
        hits = n - sums.get(part, 0.0) if complement else sums.get(part, 0.0)
        middle, reach = hits + _Z_95**2 / 2, _Z_95 * math.sqrt(hits * (n - hits) / n + _Z_95**2 / 4)
        ends = (min(1.0, max(0.0, end / (n + _Z_95**2))) for end in (middle - reach, middle + reach))
        return {"n": round(n), "interval": list(ends)}

    return read


def _spent(squared_shift: float, noise: float, rate: float, steps: float, delta: float) -> accounting.Spent:
    if rate < 1 and accounting.can_amplify(noise, rate, steps):
        return accounting.sampled(noise, rate, steps, delta)
    return accounting.unsampled(math.sqrt(squared_shift), delta)


def _in_open_round(run: RunState, name: str) -> float:
    return cast(float, run.facts[f"open.{name}"])


def _share(part: float, whole: float) -> float:
    return pointwise(min, 1.0, part / whole) if whole > 0 else 1.0
