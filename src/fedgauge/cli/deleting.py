"""The `delete` command, which removes a run and frees its name."""

import sys
from contextlib import closing
from typing import Annotated, Any

import typer

from fedgauge.amounts import GRAMS, iso_time, scaled
from fedgauge.cli.console import AsJson, say, show
from fedgauge.cli.options import Federation
from fedgauge.collectors.delivery.leftovers import count_leftovers, discard_leftovers
from fedgauge.errors import FedgaugeError, InputError
from fedgauge.infra.pipeline import Pipeline, open_pipeline, reads_a_copy
from fedgauge.model.sums import by_phase
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import Settings, load_settings
from fedgauge.text import counted

_STILL_IN_KAFKA = "Kafka's topics keep its records until their retention ends. fedgauge passes over them."


def delete(
    federation: Federation,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove a run for good, with its scores, variants and alerts. Its name can be used again at once."""
    settings = load_settings()
    if settings.destination == "http":
        raise InputError(f"delete writes to the stores. Run it where {settings.url} runs, without FEDGAUGE_URL.")
    if reads_a_copy(settings):
        raise InputError(f"{settings.data_dir} is read-only, so nothing can be deleted from it.")
    with closing(open_pipeline(settings)) as pipeline:
        if not pipeline.holds(federation):
            _refuse(pipeline, federation)
        contents = _contents(pipeline, settings, federation)
        if not yes:
            say(f"This would delete {_described(contents)}.")
            if contents["rounds"] and not contents["finished"]:
                say("It is not marked as finished. What its sites record from now on will be a new run of this name.")
            _confirm()
        # First, so that a kill leaves the run to be found and deleted again.
        discard_leftovers(settings, federation)
        pipeline.delete(federation)
    if settings.destination == "kafka":
        say(_STILL_IN_KAFKA)
    show(contents, lambda _: f"Deleted {_described(contents)}.", as_json)


def _refuse(pipeline: Pipeline, name: str) -> None:
    """Raise the error for a name that is a variant's, or nobody's."""
    totals, variant = Scoreboard(pipeline.series, pipeline.scorer).resolve(name)
    if variant:
        raise InputError(f"{name} is a saved variant, which is deleted only with its run, {totals.federation!r}.")


def _contents(pipeline: Pipeline, settings: Settings, federation: str) -> dict[str, Any]:
    """What would go. It needs no report, which a run with lost rows may be unable to give."""
    series = pipeline.series
    totals = next((row for row in series.federations() if row.federation == federation), None)
    run = pipeline.scorer.latest(federation, series)
    return {
        "federation": federation,
        "rounds": round(run.cumulative.get("rounds", 0)) if run else 0,
        "sites": len(series.parts(federation, "site")),
        "emissions_g": by_phase(run.cumulative, "g")["total"] if run else 0.0,
        "last_event_at": iso_time(run.last_at) if run else None,
        "finished": bool(run and run.progress.finished),
        "batches": totals.batches if totals else 0,
        "rejected_batches": totals.rejected_batches if totals else 0,
        "spooled_batches": count_leftovers(settings, federation),
        "variants": [row.name for row in series.variants(federation)],
    }


def _described(contents: dict[str, Any]) -> str:
    if not (contents["batches"] or contents["rejected_batches"]):
        return f"what was left of {contents['federation']!r}"
    parts = [
        counted(contents["rounds"], "round"),
        counted(contents["sites"], "site"),
        f"{scaled(contents['emissions_g'], GRAMS)} CO2e",
        counted(contents["batches"], "batch", "batches"),
    ]
    if count := contents["rejected_batches"]:
        parts.append(counted(count, "dead letter"))
    if count := contents["spooled_batches"]:
        parts.append(f"{counted(count, 'batch', 'batches')} in this machine's spool")
    if names := contents["variants"]:
        parts.append(f"{counted(len(names), 'saved variant')} ({', '.join(names)})")
    if at := contents["last_event_at"]:
        parts.append(f"last event at {at}")
    return f"{contents['federation']!r}: {', '.join(parts)}"


def _confirm() -> None:
    """Ask on standard error, and raise unless the answer is yes."""
    print("It cannot be undone. Delete it? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        say("")
    if not answer:
        raise InputError("There was no answer, so nothing was deleted. Give --yes to delete without being asked.")
    if answer.strip().lower() not in ("y", "yes"):
        raise FedgaugeError("Nothing was deleted.")
