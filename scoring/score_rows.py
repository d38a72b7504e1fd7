"""The row of scores that is stored for a round."""

from collections.abc import Mapping
from typing import Any

from fedgauge.model.rows import ScopeScore, ScoreRow
from fedgauge.model.run_state import RunState
from fedgauge.model.sums import Sums, by_phase, mean
from fedgauge.scoring.engine import Scores, score
from fedgauge.scoring.evidence import factsheet
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.timeline import Snapshot

# Raise it with any correction to the scores, or a new stored field, so that the stored ones are made again.
REVISION = 4


def score_row(snapshot: Snapshot, profile: Profile, window_rounds: int, *, is_last: bool) -> ScoreRow:
    """A round's own figures, with its cumulative and its window score."""
    run = snapshot.present() if is_last else snapshot
    cumulative, window = (scope_score(run, scope, profile) for scope in (run.cumulative, run.window))
    return row_of_scores(snapshot, cumulative, window, profile, window_rounds, is_last=is_last)


def row_of_scores(
    snapshot: Snapshot,
    cumulative: ScopeScore,
    window: ScopeScore,
    profile: Profile,
    window_rounds: int,
    *,
    is_last: bool,
) -> ScoreRow:
    """The same row, from scores that have been worked out."""
    row, run = snapshot.row, snapshot.present() if is_last else snapshot
    return ScoreRow(
        federation=row.federation,
        round=row.round,
        profile=profile.name,
        profile_version=profile.version,
        window_rounds=window_rounds,
        at=row.last_at,
        **(present_state(run) if is_last else {"open": False, "finished": row.finished}),
        **round_figures(row.sums, run.facts),
        cumulative=cumulative,
        window=window,
        stamp_ns=row.stamp_ns,
        revision=REVISION,
    )


def present_state(run: Snapshot) -> dict[str, Any]:
    """The fields of the highest round's ScoreRow that are about the run as it stands."""
    current_round = run.row.round if run.progress.strays else None
    return {"open": run.is_open, "finished": run.progress.finished, "current_round": current_round}


def round_figures(sums: Sums, facts: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a ScoreRow that are about its round alone."""
    return {
        "planned_rounds": round(facts.get("rounds", 0)) or None,
        "participants": round(sums.get("participants", 0)),
        "dropouts": round(sums.get("dropouts", 0)),
        "energy_kwh": by_phase(sums, "kwh"),
        "emissions_g": by_phase(sums, "g"),
    }


def scope_score(run: RunState, scope: Sums, profile: Profile) -> ScopeScore:
    """The scores and figures of one scope, which is the run's cumulative or its window sums."""
    scores = score(factsheet(run, scope, profile, profile.fields), profile)
    return ScopeScore(
        rounds=round(scope.get("rounds", 0)),
        trust_score=scores.trust.value,
        without_sustainability=scores.without_sustainability,
        coverage=scores.trust.coverage,
        bounds=(scores.trust.low, scores.trust.high),
        provisional=scores.provisional,
        pillars={name: pillar.value for name, pillar in scores.pillars.items()},
        notions={".".join(key): notion.value for key, notion in scores.notions.items()},
        energy_kwh=by_phase(scope, "kwh"),
        emissions_g=by_phase(scope, "g"),
        client_g_per_kwh=mean(scope, "client_intensity"),
        ceilings=_ceilings(scores, profile) if profile.missing == "unearned" else {},
    )


def _ceilings(scores: Scores, profile: Profile) -> dict[str, float]:
    counted = dict.fromkeys(key[:2] for key in profile.counted)
    return {name: scores.pillars[name].high for name, _ in counted} | {
        ".".join(key): scores.notions[key].high for key in counted
    }
