"""CodeCarbon's offline tracker as a meter. Importing this module imports CodeCarbon."""

import logging
import re
from collections.abc import Callable
from typing import Any

from codecarbon import OfflineEmissionsTracker
from codecarbon.output_methods.base_output import BaseOutput

from fedgauge.collectors.meters.cpu_time import CpuClock, host_busy_seconds, host_share
from fedgauge.collectors.meters.meter import Device, Draw
from fedgauge.collectors.meters.processes import has_open, tree_pids
from fedgauge.collectors.meters.time_share import TimeShare
from fedgauge.hardware_refs.codecarbon_data import reads_cpu_sensor, stop_sampling


class _Totals(BaseOutput):
    latest: Any = None

    def out(self, total: Any, delta: Any) -> None:
        self.latest = total


class Tracker:
    """A running CodeCarbon tracker. Its guess at the memory's power is left out: it charges every process 10 W."""

    def __init__(self) -> None:
        self._totals = _Totals()
        logging.getLogger("codecarbon").setLevel(logging.ERROR)  # it logs before it reads `log_level`
        # Each of these would otherwise come from the user's CodeCarbon config, which may write files or go online.
        self._tracker = OfflineEmissionsTracker(
            output_methods=[],
            output_handlers=[self._totals],
            emissions_endpoint=None,
            live_output_file=None,
            output_dir=".",
            electricitymaps_api_token="",
            use_national_grid_eso_api=False,
            force_carbon_intensity_g_co2e_kwh=0,
            country_iso_code="CHE",  # any will do, since only energy is read
            region=None,
            cloud_provider=None,
            cloud_region=None,
            tracking_mode="process",
            force_cpu_power=None,
            force_mode_constant=False,
            force_mode_cpu_load=False,
            pue=1.0,
            measure_power_secs=5,
            api_call_interval=-1,
            allow_multiple_runs=True,
            log_level="error",
        )
        self._tracker.start()
        self.has_cpu_sensor = reads_cpu_sensor(self._tracker)
        # Estimating from its own threads, it overstated a busy Python loop by 40%. Read on demand, it does not.
        stop_sampling(self._tracker, keep_readings=self.has_cpu_sensor)

    def totals(self) -> Any:
        """CodeCarbon's EmissionsData since the start."""
        self._totals.latest = None
        self._tracker.flush()
        if self._totals.latest is None:  # it logs its errors, and raises none
            raise OSError("CodeCarbon's tracker gave no reading")
        return self._totals.latest


class TrackerCpuMeter:
    """A meter of the CPU, through CodeCarbon.

    A sensor's reading is the host's, and is shared out by CPU time. Without one, CodeCarbon estimates our own.
    """

    poll_seconds = 30.0

    def __init__(
        self, cpu_name: str, tracker: Tracker, own: CpuClock, host_seconds: Callable[[], float] = host_busy_seconds
    ) -> None:
        self.devices = [Device("cpu", cpu_name, "codecarbon", "measured" if tracker.has_cpu_sensor else "estimated")]
        self._tracker, self._own, self._host = tracker, own, CpuClock(host_seconds)
        self._last_kwh = tracker.totals().cpu_energy

    def read(self) -> list[Draw]:
        before, self._last_kwh = self._last_kwh, self._tracker.totals().cpu_energy
        share = host_share(self._own, self._host) if self._tracker.has_cpu_sensor else 1.0
        return [Draw(self.devices[0], max(0.0, self._last_kwh - before) * share)]


def _uses_rocm() -> bool:
    return any(has_open(pid, "kfd") for pid in tree_pids())


class TrackerGpuMeter:
    """A meter of AMD GPUs, through CodeCarbon.

    CodeCarbon gives one sum for the visible ones, so they count together, once ROCm is in use.
    """

    poll_seconds = 10.0

    def __init__(self, tracker: Tracker, time_share: TimeShare, in_use: Callable[[], bool] = _uses_rocm) -> None:
        totals = tracker.totals()
        model = re.match(r"\d+ x (.+?)(?=\d x |$)", totals.gpu_model or "")
        if not model:
            raise OSError("CodeCarbon finds no GPU")
        self.devices = [Device("gpu", model[1], "codecarbon", "measured")]
        self._tracker, self._time_share, self._in_use, self._last_kwh = tracker, time_share, in_use, totals.gpu_energy

    def read(self) -> list[Draw]:
        before, self._last_kwh = self._last_kwh, self._tracker.totals().gpu_energy
        share = self._time_share.lap()
        return [Draw(self.devices[0], max(0.0, self._last_kwh - before) * share)] if self._in_use() else []
