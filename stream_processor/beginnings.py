"""Keeping the times by which a report tells a second run of a name from a restarted or resumed one."""

from dataclasses import dataclass, replace

from fedgauge.model.beginnings import ServerCourse, after_work, earliest
from fedgauge.model.events import Batch, Energy, Finish, RoundStart
from fedgauge.model.rows import IMPORTED, site_key
from fedgauge.stream_processor.open_federation import OpenFederation
from fedgauge.stream_processor.records import RoundState
from fedgauge.stream_processor.sites import SiteState


@dataclass(slots=True)
class _Finished:
    """The time of a site's first finish. It has a key of its own, since a finish alone makes no site."""

    at: float | None = None


def recall_beginning(federation: OpenFederation) -> None:
    """Before a server's batch is added, learn from its first two rounds how an earlier release saw it begin."""
    totals = federation.totals
    if totals.server.started or totals.imported:
        return
    started = None
    for number in (1, 2):
        if (round := federation.state.read(f"round/{number}", RoundState)) and round.started_at:
            started = after_work(started, number, round.started_at)
    totals.server = replace(totals.server, started=started)


def record_beginnings(federation: OpenFederation, batch: Batch) -> None:
    """Note the training, the aggregations, the starts and the finishes of a batch that has been added.

    An importer numbers rounds in the order of its files, which says nothing of the order of the work.
    """
    if batch.stream.startswith(IMPORTED):
        return
    totals, state, is_server = federation.totals, federation.state, batch.role == "server"
    for event in batch.events:
        if type(event) is Energy and event.phase == "training":
            site = federation.sites[batch.role][batch.node].state
            if site.began is None and (finished := state.read(_finished_key(batch), _Finished)):
                site.finished_at = finished.at
            site.began = after_work(site.began, event.round, event.at.timestamp())
        elif is_server:
            if isinstance(event, Energy | RoundStart | Finish):
                totals.server = _after(totals.server, event)
        elif type(event) is Finish:
            finished = state.edit(_finished_key(batch), _Finished, _Finished)
            finished.at = earliest(finished.at, event.at.timestamp())
            if (known := state.keep(f"site/{site_key(batch.role, batch.node)}", SiteState)) and known.began:
                known.finished_at = finished.at


def _finished_key(batch: Batch) -> str:
    return f"finished/{site_key(batch.role, batch.node)}"


def _after(course: ServerCourse, event: Energy | RoundStart | Finish) -> ServerCourse:
    at = event.at.timestamp()
    if isinstance(event, Finish):
        return replace(course, finished_at=earliest(course.finished_at, at))
    if isinstance(event, RoundStart):
        return replace(course, started=after_work(course.started, event.round, at), last_at=max(course.last_at, at))
    if event.phase != "aggregation":
        return course
    return replace(course, aggregated=after_work(course.aggregated, event.round, at), last_at=max(course.last_at, at))
