"""Stricter readers of FederatedTrust's fields, for a profile that goes by what is observed.

They put an observation before a declaration, and take whatever a site has not reported at its worst.
"""

from collections import ChainMap
from typing import Any

from fedgauge.model import observed
from fedgauge.model.conduct import NOT_APPLICABLE, metered_share
from fedgauge.model.observed import SiteRoundMean
from fedgauge.model.phases import PHASE_KEYS
from fedgauge.model.pointwise import pointwise
from fedgauge.model.quantities import Evidence, Finding, Quantity, Reader, SiteMean
from fedgauge.model.run_state import RunState, observed_clients, of_clients
from fedgauge.model.sums import Sums, mean, source_shares
from fedgauge.model.values import MAX_G_PER_KWH

# No usual encoding takes more for a parameter, with an optimiser's state; nor more for the rest of a message.
_MOST_BYTES_PER_PARAMETER, _MOST_OVERHEAD_BYTES = 32, 10_000
_ALL_BUT_ROUNDING = 1 - 1e-12
_SIDE_OF_PHASE = {"training": "client", "uplink": "client", "aggregation": "server", "downlink": "server"}


def unproven(read: Reader) -> Reader:
    """A reader whose value is shown, and earns nothing."""
    return lambda run, scope: _covering(read(run, scope), 0.0)


def undeclared(read: Reader) -> Reader:
    """A reader that does not see the declared numbers of clients and classes."""

    def read_observed(run: RunState, scope: Sums) -> Finding:
        facts: Any = run.facts
        facts = ChainMap({"clients": observed_clients(run.cumulative), "classes": 0}, facts)
        return read(
            RunState(run.cumulative, run.window, facts, run.classes, run.first_at, run.last_at, run.last_round), scope
        )

    return read_observed


def of_all_datasets(read: Reader) -> Reader:
    """A reader of a figure on the classes, which earns its score once every client has counted its own."""
    return lambda run, scope: _covering(
        undeclared(read)(run, scope), float(of_clients(run, run.cumulative.get("entropy.n", 0.0)) == 1)
    )


def rounds_beyond_plan(run: RunState, scope: Sums) -> Finding:
    """The highest round so far, once it has passed the planned number."""
    planned: Any = run.facts.get("rounds", 0)
    return observed.rounds(run, scope) if run.last_round > planned else None


def size_beyond(declared: Quantity) -> Reader:
    """A reader of the model's size from its updates, where they are too large for the declared size."""

    def read(run: RunState, scope: Sums) -> Finding:
        stated, sent = declared(run, scope), mean(scope, "update_bytes")
        if not (isinstance(stated, Evidence) and sent):
            return None
        fits = sent <= _MOST_BYTES_PER_PARAMETER * stated.value + _MOST_OVERHEAD_BYTES
        return None if fits else observed.model_size(run, scope)

    return read


def accuracy(of_sites: SiteMean, of_server: Quantity) -> Reader:
    """A reader of the clients' mean accuracy. The server's own counts instead if it is as recent, and better."""

    def read(run: RunState, scope: Sums) -> Finding:
        sites, server = of_sites(run, scope), of_server(run, scope)
        has_server = isinstance(server, Evidence) and run.facts.get("server_tested_last")
        if not isinstance(sites, Evidence):
            return server if has_server or sites is None else sites
        if not (isinstance(server, Evidence) and has_server):
            return sites
        worst = sites.shown * sites.value
        low, high = (pointwise(max, server.value, end) for end in (worst, worst + (1 - sites.shown)))
        return sites._replace(shown=1.0, counts_as=(low, high))

    return read


def rated(side: str) -> Reader:
    """A reader of one side's mark per watt, which covers only the rounds of sites whose hardware has a figure."""

    def read(run: RunState, scope: Sums) -> Finding:
        if (found := SiteRoundMean(f"{side}_cpu", f"{side}_gpu")(run, scope)) is None:
            return None
        share = (scope.get(f"{side}_cpu.n", 0.0) + scope.get(f"{side}_gpu.n", 0.0)) / scope[f"{side}_rounds"]
        return _covering(found, share if share < _ALL_BUT_ROUNDING else 1.0)

    return read


def training_energy(run: RunState, scope: Sums) -> Finding:
    """The energy of all training."""
    if not (kwh := scope.get("training_kwh", 0.0)):
        return None
    shares = source_shares(scope, "compute_kwh")
    found = Evidence(kwh, "mixed", shares) if len(shares) > 1 else Evidence(kwh, next(iter(shares)))
    return _over_the_run(found._replace(shown=metered_share(run, scope)), run, scope)


def training_intensity(run: RunState, scope: Sums) -> Finding:
    """The clients' grids, each weighed by the energy of the training on it."""
    stated, kwh = SiteRoundMean("client_intensity")(run, scope), scope.get("training_kwh", 0.0)
    if not (isinstance(stated, Evidence) and kwh):
        return unproven(SiteRoundMean("client_intensity"))(run, scope)
    found = stated._replace(shown=metered_share(run, scope))
    if ends := _grams_at_any_grid(scope, "training"):
        # A fallback's price is in the grams, so the value is the plain mean of the grids that are known.
        return found._replace(counts_as=(ends[0] / kwh, ends[1] / kwh))
    return found._replace(value=scope.get("training_g", 0.0) / kwh)


def emissions(phase: str, grams_per_unit: int) -> Reader:
    """A reader of what one phase emitted, with the least and the most that energy on unknown grids could make it."""

    def read(run: RunState, scope: Sums) -> Finding:
        if not isinstance(found := observed.emissions(phase, grams_per_unit)(run, scope), Evidence):
            is_servers = _SIDE_OF_PHASE.get(phase) == "server"
            return Evidence(None, NOT_APPLICABLE) if is_servers and observed.has_only_peers(run) else found
        if phase == "uplink" and not scope.get("peer_rounds", 0.0):
            senders, delivered = scope.get("update_bytes.n", 0.0), scope.get("tally.delivered", 0.0)
            found = found._replace(shown=senders / delivered if senders < delivered else 1.0)
        if ends := _grams_at_any_grid(scope, phase):
            found = found._replace(counts_as=(ends[0] / grams_per_unit, ends[1] / grams_per_unit))
        return _over_the_run(found, run, scope)

    return read


def _over_the_run(total: Evidence, run: RunState, scope: Sums) -> Evidence:
    """A window's total counts as what the whole run would have used at that pace, so that the two scores compare."""
    if scope is run.cumulative:
        return total
    times = run.cumulative["rounds"] / scope["rounds"]
    low, high = total.counts_as or (total.value, total.value)
    return total._replace(counts_as=(low * times, high * times))


def _grams_at_any_grid(scope: Sums, phase: str) -> tuple[float, float] | None:
    """The least and the most that a phase can have emitted, if some of its energy may have no known grid."""
    if not (unknown := scope.get("priced_kwh.from.fallback", 0.0)):
        return None
    # The sums do not say which phases that energy is in, but they do say which side has a site without a grid.
    sides = [one for one in ("client", "server") if scope.get(f"{one}_intensity.n", 0) < scope.get(f"{one}_rounds", 0)]
    if sides and _SIDE_OF_PHASE.get(phase, sides[0]) not in sides:
        return None
    grams, unknown = scope.get(PHASE_KEYS[phase].g, 0.0), pointwise(min, unknown, scope[PHASE_KEYS[phase].kwh])
    return pointwise(max, 0.0, grams - unknown * MAX_G_PER_KWH), grams + unknown * MAX_G_PER_KWH


def _covering(found: Finding, shown: float) -> Finding:
    return found._replace(shown=shown) if isinstance(found, Evidence) else found
