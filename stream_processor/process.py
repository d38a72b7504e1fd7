"""The stream processor's one routine. Both runtimes call it, and nothing else turns batches into rows."""

from collections.abc import Callable, Iterable

from fedgauge.hardware_refs.processors import BUILT_IN, Catalogue
from fedgauge.model.events import Batch, Invalid
from fedgauge.model.pricing import price_batch
from fedgauge.model.rows import AggregateRow
from fedgauge.stream_processor.adding import add
from fedgauge.stream_processor.admission import admit
from fedgauge.stream_processor.commit import Rewrite, commit, reopen_rows
from fedgauge.stream_processor.open_federation import OpenFederation
from fedgauge.stream_processor.state import Store

# Bounds a commit's memory and work, in site-rounds. A larger one would be a little cheaper, since a site's totals are
# written once in each. One record can name 50,000 sites or revise a long history, so their number is no bound.
_FULL_WEIGHT = 30_000

# A record from the log, the log's Unix time for it, and the store that holds its federation's state.
# That time dates only what has none of its own, and is the same on a replay.
Arrival = tuple[Batch | Invalid | Rewrite, float, Store]


def process(
    arrivals: Iterable[Arrival],
    kwh_per_byte: float,
    catalogue: Callable[[], Catalogue] = lambda: BUILT_IN,
    give_way: Callable[[], None] = lambda: None,
) -> list[AggregateRow]:
    """Admit, price and add each batch; then commit, and return the rows that changed.

    It stops taking arrivals once it holds enough in memory, or has done enough work. The caller stores the rows, and
    then makes the state durable together with its position in the log. Nothing is written to a store until the
    arrivals have ended, so an exception from them leaves every store as it was. `give_way` is called wherever a large
    commit would go long without using a store, so that the caller can serve other federations meanwhile.
    """
    federations: dict[str | None, OpenFederation] = {}
    weight = 0
    for record, received_at, store in arrivals:
        name = record.federation
        if (federation := federations.get(name)) is None:
            federation = federations[name] = OpenFederation(name, store, received_at, catalogue())
        weight -= federation.state.weight

        if isinstance(record, Rewrite):
            reopen_rows(federation, record.rows)
        elif batch := admit(federation, record, received_at):  # not if it is invalid, or a duplicate
            charges = price_batch(batch, kwh_per_byte)
            add(federation, batch, charges)

        weight += federation.state.weight
        if weight >= _FULL_WEIGHT:
            break
    return [row for federation in federations.values() for row in commit(federation, give_way)]
