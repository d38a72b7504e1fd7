"""Noticing that a new run has taken a used name, so that its figures are added to those of an earlier one.

A run is new if it begins again from the first round after it had finished or gone further. One that repeats its
present round, or goes back to a later checkpoint, is not.
"""

import shlex
from collections.abc import Sequence

from fedgauge.amounts import iso_time
from fedgauge.model.beginnings import Beginning, ServerCourse
from fedgauge.model.rows import FederationRow, PartRow, Site


def rerun_warnings(totals: FederationRow, sites: Sequence[PartRow]) -> list[str]:
    """The warning that several runs share this name, if they do."""
    if (again := _begun_again(totals.server, [part.site for part in sites if part.site])) is None:
        return []
    return [
        f"This name holds more than one run: round {again.round:,} was begun again, last at {iso_time(again.last_at)}, "
        "after the run had finished or gone further. All figures add the runs together. To separate them, give each "
        f"run a name of its own, or remove these with `fedgauge delete {shlex.quote(totals.federation)}` and run again."
    ]


def _begun_again(server: ServerCourse, sites: Sequence[Site]) -> Beginning | None:
    """The latest beginning that shows a second run, if any does."""
    # A server that aggregates as updates come may do so for round 1 at any time, so its starts go first.
    led = server.started or server.aggregated
    if led and (led.spans(led.went_on_at) or led.spans(server.finished_at)):
        return led

    trained = [(site.began, site.finished_at) for site in sites if site.began]
    first_round = min((one.round for one in (led, *(began for began, _ in trained)) if one), default=0)
    repeated, went_back = [], []
    for began, finished_at in trained:
        if began.round != first_round or _is_within(began, led, server.last_at):
            continue
        # A server that only states the plan may close at any time, so its finish counts only in a run of one round.
        is_ended_by_server = led is None and began.went_on_at is None and began.spans(server.finished_at)
        if began.spans(began.went_on_at) or began.spans(finished_at) or is_ended_by_server:
            repeated.append(began)
        elif began.round == 1 and began.went_on_at is not None and began.went_on_at < began.last_at:
            went_back.append(began)
    # The first run may have chosen other sites for round 1. But one such site alone may have had its clock set back.
    return max(repeated or (went_back if len(went_back) > 1 else ()), key=lambda one: one.last_at, default=None)


def _is_within(began: Beginning, led: Beginning | None, led_until: float) -> bool:
    """Whether a site went back while one server led the run on, as a client does that restarts and counts from 1."""
    return led is not None and led.first_at <= (began.went_on_at or began.last_at) and began.last_at <= led_until
