"""What the importers share: identities, and the events that describe a machine and its grid."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from fedgauge.errors import InputError
from fedgauge.model.events import Invalid, parse_batch
from fedgauge.model.units import WORLD_G_PER_KWH
from fedgauge.model.values import MAX_G_PER_KWH, WIRE_VERSION
from fedgauge.transports.transport import Record

Document = dict[str, Any]

# A spreadsheet may keep only three digits of a small number: 1.17E-04.
SPREADSHEET_ERROR = 0.005

_MAX_GPU_MODELS = 8


def digest(*parts: object) -> str:
    """A hash of JSON values, for ids. Stored streams are named by it, so it must not change."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True, slots=True)
class Machine:
    """The processors that a row names. `gpus` is as CodeCarbon writes it."""

    cpu: str = ""
    gpus: str = ""
    cpu_used: bool = True
    gpu_used: bool = False

    def events(self) -> list[Document]:
        """The `hardware` event for these processors, if there are any."""
        cpus = [{"kind": "cpu", "name": self.cpu[:200], "count": 1, "used": self.cpu_used}] if self.cpu else []
        gpus = [
            {"kind": "gpu", "name": name[:200], "count": count, "used": self.gpu_used}
            for count, name in _gpu_models(self.gpus)
        ]
        return [{"type": "hardware", "source": "detected", "processors": cpus + gpus}] if cpus or gpus else []


def _gpu_models(text: str) -> list[tuple[int, str]]:
    """Split a list of GPUs, which has no separator, as in `1 x Tesla T42 x NVIDIA A10`. Apple's has no count."""
    if not (first := re.match(r"([1-9]\d{0,3}) x ", text)):
        return [(1, text)] if text else []
    pieces = [first[1], *re.split(r"([1-9]) x ", text[first.end() :])]
    models = [(int(count), name.strip()) for count, name in zip(pieces[::2], pieces[1::2], strict=True)]
    return [model for model in models if model[1]][:_MAX_GPU_MODELS]


def grid_events(region: str, g_per_kwh: float | None, *, is_fallback: bool = False) -> list[Document]:
    """The `grid` event for an intensity, if there is one. A fallback prices energy, and is no evidence for a score."""
    if g_per_kwh is None:
        return []
    # CodeCarbon uses the world average for a place that it has no figure for.
    source = "fallback" if is_fallback or abs(g_per_kwh - WORLD_G_PER_KWH) < 1e-3 else "declared"
    return [{"type": "grid", "region": region, "g_per_kwh": g_per_kwh, "source": source}]


def intensity(kwh: float, grams: float) -> float | None:
    """The g/kWh that give a row its own emissions back. None without energy."""
    return min(max(grams / kwh, 0.0), MAX_G_PER_KWH) if kwh else None


def checked_record(federation: str, batch: Document, origin: str) -> Record:
    """Serialise a batch, or raise InputError if the processor would reject it. `origin` is where it was read."""
    payload = json.dumps({"v": WIRE_VERSION, "federation": federation} | batch, separators=(",", ":")).encode()
    if isinstance(parsed := parse_batch(payload), Invalid):
        raise InputError(f"{origin}: {re.sub(r'events[.][0-9]+[.]', '', parsed.reason)}.")
    return Record(federation, payload)
