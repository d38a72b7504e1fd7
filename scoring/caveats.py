"""What a reader must know before quoting a report's figures."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fedgauge.errors import suggestion
from fedgauge.model.fields import QUANTITIES
from fedgauge.model.progress import STRAYS_NAMED, Progress
from fedgauge.model.quantities import UNUSABLE, SiteMean
from fedgauge.model.rows import CAVEATS_LISTED, SENDERS_LISTED, FederationRow, PartRow, StoredCaveat
from fedgauge.model.sums import Sums, source_shares, unmeasured
from fedgauge.model.units import WORLD_G_PER_KWH
from fedgauge.model.values import MAX_CAVEAT_CHARS, Share
from fedgauge.scoring.contradictions import contradictions
from fedgauge.scoring.engine import Scores
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.reruns import rerun_warnings
from fedgauge.scoring.timeline import Snapshot
from fedgauge.text import brief, counted, printable


def caveats(
    totals: FederationRow, snapshot: Snapshot, sites: Sequence[PartRow], profile: Profile, *, ratings: bool = True
) -> Iterator[str]:
    """The warnings about a federation's data: what is missing, estimated or assumed.

    Those on the hardware's efficiency `ratings` bear on the score alone, and on no figure in grams.
    """
    sums, is_strict = snapshot.cumulative, profile.evidence == "observed"
    yield from rerun_warnings(totals, sites)
    yield from _of_delivery(totals)
    yield from _of_grids(totals, sums, is_strict)
    if ratings:
        yield from _of_ratings(sums, is_strict)
    unheard = sum("selected" in site.sums and "client_rounds" not in site.sums for site in sites)
    if unheard and not snapshot.is_open:
        yield (
            f"The server selected {counted(unheard, 'site')} that never reported. If they did train, give "
            "every node the same FEDGAUGE_KEY, and select them by their `node` names."
        )
    if sums.get("client_rounds") and "training" in unmeasured(sums):
        scored = "It earns nothing towards sustainability" if is_strict else "Sustainability goes by the rest"
        yield f"Nobody measured the training, so the totals leave it out. {scored}."
    if is_strict:
        yield from contradictions(snapshot, profile)
    yield from _unusable_results(snapshot)
    yield from _strays(snapshot.progress, snapshot.row.round, is_strict)
    yield from _sent_with_the_run(totals.caveats)


def site_caveats(totals: FederationRow, site: PartRow, others: Iterable[str], profile: Profile) -> Iterator[str]:
    """The warnings that bear on one site's figures. None has one of the `others`, which are other sites' names."""
    # Only the other sites could tell whether a later first round of its own was the run's.
    yield from rerun_warnings(totals, [site] if site.site and site.site.began and site.site.began.round == 1 else [])
    if totals.missing_batches or totals.rejected_batches:
        yield "Some of the run's batches are missing or were rejected. If any was this site's, its totals are too low."
    yield from _of_grids(totals, site.sums, profile.evidence == "observed")
    own = {site.site.name, site.site.node} if site.site else set()
    foreign, kept = set(others) - own, []
    for caveat in totals.caveats:
        if any(name in caveat.text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", caveat.text) for name in foreign):
            continue
        if not caveat.sites or not own.isdisjoint(caveat.sites):
            kept.append(replace(caveat, sites=caveat.sites and ("this site",)))
        elif caveat.sites[SENDERS_LISTED:]:  # only its first few senders are stored
            kept.append(replace(caveat, sites=("several sites, perhaps this one too",)))
    yield from _sent_with_the_run(kept)
    if left_out := len(totals.caveats) - len(kept):
        yield f"The whole run's statement has {counted(left_out, 'further caveat')}, from or about other sites."


def without_senders(warning: str) -> str:
    """A warning without the names of the sites that sent it."""
    return re.sub(r"^At .*, (first in round \d+: )", r"At one site or more, \1", warning)


def _of_delivery(totals: FederationRow) -> Iterator[str]:
    if totals.missing_batches:
        yield f"Totals are too low: {counted(totals.missing_batches, 'batch', 'batches')} missing so far."
    if totals.rejected_batches:
        yield f"{counted(totals.rejected_batches, 'batch', 'batches')} rejected; `fedgauge rejected` says why."
    if totals.left_out_batches:
        yield (
            f"{counted(totals.left_out_batches, 'batch', 'batches')} left out, for being dated before an earlier run "
            "of this name was removed. Totals are too low only if a site's clock is behind."
        )
    if totals.ignored_events:
        yield f"{counted(totals.ignored_events, 'event')} skipped, of a type that this release does not know."


def _of_grids(totals: FederationRow, sums: Sums, is_strict: bool) -> Iterator[str]:
    locate = "Set `location` on each collector."
    if totals.is_imported:
        locate = "`fedgauge rescore --move` prices it at another place."
    if share := source_shares(sums, "priced_kwh").get("fallback"):
        scored = "scored as if on the dirtiest" if is_strict else "left out of the score"
        yield (
            f"{_percent(share)} of the energy has no known grid. It is priced at a fallback (the world average "
            f"is {WORLD_G_PER_KWH:.0f} g/kWh), and {scored}. {locate}"
        )
    if share := source_shares(sums, "priced_kwh").get("inferred"):
        yield f"{_percent(share)} of the energy is priced in a country that was inferred, and not declared. {locate}"


def _of_ratings(sums: Sums, is_strict: bool) -> Iterator[str]:
    for side in ("client", "server"):
        if share := source_shares(sums, f"{side}_cpu", f"{side}_gpu").get("estimated"):
            yield f"{_percent(share)} of the rated {side} hardware has an estimated efficiency, not a benchmark's."
        if unrated := sums.get(f"{side}_unrated"):
            rated = sums.get(f"{side}_cpu.n", 0.0) + sums.get(f"{side}_gpu.n", 0.0)
            yield (
                f"{_percent(unrated / (unrated + rated))} of the {side} hardware has no efficiency figure, "
                f"and {'earns nothing' if is_strict else 'is left out of the score'}."
            )


def _unusable_results(run: Snapshot) -> Iterator[str]:
    for result in (quantity for quantity in QUANTITIES if quantity.event == "evaluation"):
        if isinstance(result, SiteMean):
            count = round(run.cumulative.get(result.unusable_sum, 0))
            whose = counted(count, "site") if count else None
        elif run.facts.get(result.name) == UNUSABLE:
            whose = "the server" if result.sender == "server" else "a site"
        else:
            whose = None
        if whose:
            hint = f", or its {result.key} be in per cent and not from 0 to 1" if result.kind is Share else ""
            yield (
                f"The latest {result.key} of {whose} is {UNUSABLE}, so it is no evidence, and no earlier one "
                f"stands in. The model may have diverged{hint}."
            )


def _strays(progress: Progress, current_round: int, totals_are_scored: bool) -> Iterator[str]:
    if strays := progress.strays:
        named = ", ".join(map(str, strays[:STRAYS_NAMED])) + (" and more" if strays[STRAYS_NAMED:] else "")
        others = "other scores" if totals_are_scored else "scores"
        yield (
            f"Stray events name round{'s' * (len(strays) > 1)} {named}, far beyond round {current_round}, where the "
            f"run is. Their energy and traffic are in the totals, but {others}, windows and alerts leave them out."
        )
    if progress.left_behind:
        yield (
            f"Work was reported up to round {progress.left_behind}, far below the rest of the run, after that had "
            "begun. It is counted. Check that every site numbers its rounds alike."
        )


def _sent_with_the_run(stored: Sequence[StoredCaveat]) -> Iterator[str]:
    for caveat in stored[:CAVEATS_LISTED]:
        text = printable(caveat.text, MAX_CAVEAT_CHARS)
        senders = ", ".join(caveat.sites[:SENDERS_LISTED]) + (" and others" if caveat.sites[SENDERS_LISTED:] else "")
        yield f"At {senders}, first in round {caveat.first_round}: {text}" if senders else text
    if stored[CAVEATS_LISTED:]:
        yield f"Only {CAVEATS_LISTED} of the caveats that were sent are listed. `fedgauge export` has them all."


def score_caveats(scores: Scores, profile: Profile) -> Iterator[str]:
    """A warning for each value that the profile has no entry for."""
    for key, result in scores.results.items():
        if result.score is None and result.value is not None and result.shown and key in profile.counted:
            metric, name = profile.metrics[key], key[2]
            hint = suggestion(str(result.value), [*(metric.table or {}), *metric.aliases])
            yield f"{name}: the profile has no entry for {brief(result.value)}, so there is no evidence.{hint}"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "Under 1%"
