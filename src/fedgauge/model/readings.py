"""The few figures of a site's round that incidents and the footprint are found from.

Every stored site-round is read this way once, so it takes them straight from the packed row, at half the cost of
unpacking a `SiteRound`.
"""

from functools import lru_cache
from typing import NamedTuple

from fedgauge.model.codec import decode_plain
from fedgauge.model.exact import SCALE
from fedgauge.model.layouts import Rated
from fedgauge.model.machines import MachineUse
from fedgauge.model.phases import DIRECTIONS, PHASE_KEYS
from fedgauge.model.remarks import Remarks
from fedgauge.model.rows import site_key
from fedgauge.model.sharing import shared
from fedgauge.model.site_round import SiteRound

# Where each stored amount goes among a reading's six, from `work_kwh` to `seconds`.
_SLOTS = {keys.kwh: 1 if phase == "evaluation" else 0 for phase, keys in PHASE_KEYS.items()}
_SLOTS |= {PHASE_KEYS[way].kwh: 2 for way in DIRECTIONS} | {PHASE_KEYS[way].bytes: 3 for way in DIRECTIONS}
_SLOTS |= {keys.g: 4 for keys in PHASE_KEYS.values()} | {"compute_seconds": 5}
_TRAFFIC = slice(2, 4)


class Reading(NamedTuple):
    """What one site used in one round, on which grid, and what else is known of it."""

    key: str
    round: int
    flags: int  # as in a SiteRound
    work_kwh: float  # of all computing but evaluation, which often comes only every so many rounds
    evaluation_kwh: float
    traffic_kwh: float
    sent_bytes: float
    grams: float
    seconds: float  # of its computing
    g_per_kwh: float | None  # None without evidence
    grid_sources: tuple[str, ...]
    region: str | None
    remarks: Remarks | None
    processors: tuple[Rated, ...] | None  # None if it reported no hardware
    machine: MachineUse | None

    @property
    def kwh(self) -> float:
        """All its energy."""
        return self.work_kwh + self.evaluation_kwh + self.traffic_kwh

    @classmethod
    def unpack(cls, doc: bytes | str) -> "Reading":
        """Read the `doc` of a site's packed row."""
        stored = decode_plain(doc)
        node, _, role, round, _, flags, packed, region, _, intensity, _, processors, place, hardware = stored[:14]
        digits, amounts = packed[1].split(), [0.0] * 6
        for position, slot in _positions(packed[0]):
            amounts[slot] += float.fromhex(digits[position]) / SCALE
        g_per_kwh, highest, sources = intensity or (None, None, [])
        if g_per_kwh != highest:
            g_per_kwh = SiteRound.unpack(doc).consumption.mean_intensity()
        remarks = Remarks(*stored[17:]) if len(stored) > 17 else None
        key, region = site_key(role, node), place[1] if place else region
        machine = MachineUse.unpack(hardware[2]) if hardware and len(hardware) > 2 else None
        # A whole round's readings are held at once, and most sites have these in common with others.
        g_per_kwh, sources, region = shared((g_per_kwh, tuple(sources), region))
        amounts[_TRAFFIC] = shared(tuple(amounts[_TRAFFIC]))
        used = shared(tuple(map(tuple, processors))) if hardware else None
        return cls._make((key, round, flags, *amounts, g_per_kwh, sources, region, remarks, used, machine))


@lru_cache(maxsize=1024)
def _positions(keys: str) -> list[tuple[int, int]]:
    # By key, since the stored order is that of arrival, and the last digit of a sum would depend on it.
    positions = {key: position for position, key in enumerate(keys.split())}
    return [(positions[key], slot) for key, slot in _SLOTS.items() if key in positions]
