"""The first stage: deciding whether a record counts, and counting what arrived."""

import hashlib
from dataclasses import dataclass

import msgspec

from fedgauge.model.events import MAX_NODES_PER_BATCH, MAX_NODES_PER_FEDERATION, Batch, Invalid, nodes_named
from fedgauge.model.rows import IMPORTED, RejectedRow, site_key
from fedgauge.stream_processor.adding import OWN_WORK
from fedgauge.stream_processor.deduplication import record_arrival, record_rejection
from fedgauge.stream_processor.deleted_runs import screen
from fedgauge.stream_processor.open_federation import OpenFederation
from fedgauge.stream_processor.records import stamp
from fedgauge.stream_processor.sites import SiteState

_DEAD_LETTER_WEIGHT = 5  # and 1 for each kB


@dataclass(slots=True)
class _Seen:
    """Marks a dead letter as counted."""


def admit(federation: OpenFederation, record: Batch | Invalid, received_at: float) -> Batch | None:
    """The batch, unless it is invalid, was counted before or is a deleted run's. An invalid one is a dead letter."""
    totals = federation.totals
    if federation.follows_a_deleted_run or (isinstance(record, Batch) and record.deleted_seq):
        federation.follows_a_deleted_run = True
        is_present, correction = screen(federation.state, record)
        totals.missing += correction
        if not is_present:
            return None
        if totals.is_empty:
            totals.second = int(received_at)  # and not that of a leftover in the same commit
    else:
        correction = 0
    if isinstance(record, Invalid):
        _reject(federation, record, received_at)
        return None
    if totals.sites >= MAX_NODES_PER_FEDERATION - MAX_NODES_PER_BATCH and _overfills(federation, record):
        reason = f"the federation would have over {MAX_NODES_PER_FEDERATION:,} nodes: give each one a lasting name"
        payload = msgspec.json.encode(record)
        _reject(federation, Invalid(payload, reason, record.federation, (record.stream, record.seq)), received_at)
        return None
    if (missing := record_arrival(federation.state, record.stream, record.seq)) is None:
        totals.repeated += 1
        return None

    totals.batches += 1
    totals.imported += record.stream.startswith(IMPORTED)
    totals.missing += missing
    if received_at > totals.last_received_at:
        totals.last_received_at = received_at
    if missing + correction > 0:
        totals.last_loss_at = received_at
    return record


def _overfills(federation: OpenFederation, batch: Batch) -> bool:
    keys = {site_key("client", node) for node in nodes_named(batch)}
    if batch.role != "server" or any(type(event) in OWN_WORK for event in batch.events):
        keys.add(site_key(batch.role, batch.node))
    new = sum(federation.state.read(f"site/{key}", SiteState) is None for key in keys)
    return federation.totals.sites + new > MAX_NODES_PER_FEDERATION


def _reject(federation: OpenFederation, record: Invalid, received_at: float) -> None:
    if record.place:
        federation.totals.missing += record_rejection(federation.state, *record.place)
    digest = hashlib.sha256(record.payload).hexdigest()[:32]
    if federation.state.read(f"rejected/{digest}", _Seen) is None:
        federation.state.edit(f"rejected/{digest}", _Seen, _Seen)
        federation.totals.rejected += 1
        federation.totals.last_loss_at = received_at
        federation.state.weight += _DEAD_LETTER_WEIGHT + len(record.payload) // 1000
        stamp_ns = stamp(int(received_at), int(digest, 16))
        federation.rejected.append(RejectedRow(federation.name, digest, record.reason, record.payload, stamp_ns))
