"""One call of `Collector.status`: the choice of a source, and the answer from what is known."""

import time
from operator import attrgetter
from typing import Any

from fedgauge.collectors.delivery.senders import process_sender
from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.published import Published
from fedgauge.collectors.publisher import Publisher
from fedgauge.collectors.status.estimate import status_of
from fedgauge.collectors.status.poller import Poller
from fedgauge.collectors.status.totals import Source
from fedgauge.settings import Settings

_NOT_YET = "The federation's totals have not been read yet."
_FROM_KAFKA = "Kafka gives no totals. Set status_url to the address of `fedgauge serve`, or set influx_url."
_RELAYED = "This site sends through its server, which has the totals. Ask there, or set status_url."

_reading_settings = attrgetter(
    *("kwh_per_byte", "token", "ca_file", "status_url", "status_token"),
    *("influx_url", "influx_database", "influx_token", "influx_user", "influx_password"),
)


def answer(publisher: Publisher) -> dict[str, Any]:
    """The status of a publisher's federation. It starts the reading in the background."""
    settings, own, known = publisher.settings, Published(), None
    try:
        contributor = publisher.contributor
        poller, reason = _poller(publisher)
        # In this order, so that the sums are no older than the read.
        known, own = poller.known if poller else None, contributor.account.now
        if contributor.undecided_at is own and not (known and known.asked_at > contributor.joined_at):
            own, known = Published(), None  # they may be those of a run that has been deleted
        if known and known.attempt != own.attempt:
            known = None
        if poller:
            reason = poller.trouble or (None if known else _NOT_YET)
            poller.ask(contributor)
    except Exception as error:  # as with no thread to be had. The process's own figures can still stop a loop.
        reason = f"The federation's totals cannot be read: {error!r}."
        warn_once("status", f"status() cannot read the federation's totals: {error!r}")
    return status_of(
        own,
        known,
        reason=reason,
        now=time.monotonic(),
        kwh_per_byte=settings.kwh_per_byte,
        budget_g=settings.budget_of(publisher.federation),
        first_round=publisher.first_round,
    )


def _poller(publisher: Publisher) -> tuple[Poller | None, str | None]:
    """The process's poller for this publisher, or the reason why it has none."""
    settings, federation, account = publisher.settings, publisher.federation, publisher.contributor.account
    # A framework's site may have a relay in place of a destination. Its data folder then holds no totals.
    is_relayed = getattr(publisher, "relay", None) is not None
    if not settings.status_url and (is_relayed or (settings.destination == "kafka" and not settings.influx_url)):
        reason = _RELAYED if is_relayed else _FROM_KAFKA
        warn_once("status", f"status() covers only this process. {reason}")
        return None, reason

    def is_delivered() -> bool:
        return not is_relayed and all(one.federation != federation for one in process_sender(settings).undelivered())

    if (key := _reading_settings(settings)) not in account.pollers:
        poller = Poller(_source(federation, settings), account, settings.kwh_per_byte, is_delivered)
        account.pollers.setdefault(key, poller)
    return account.pollers[key], None


def _source(federation: str, settings: Settings) -> Source:
    # Imported now, and not on the thread that reads: a fork during an import leaves the child unable to finish it.
    if settings.status_url or settings.destination == "http":
        from fedgauge.collectors.status.service import ServiceSource

        return ServiceSource(federation, settings)
    if settings.destination == "kafka":
        from fedgauge.collectors.status.influx import InfluxSource

        return InfluxSource(federation, settings)
    from fedgauge.collectors.status.folder import FolderSource

    return FolderSource(federation, settings)
